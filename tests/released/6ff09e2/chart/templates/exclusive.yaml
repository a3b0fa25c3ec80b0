{{- /* `doctor` and the gauge gate_open compare the policy with their own copy, in the core's gate/exclusive.rs. */}}
{{- if .Values.exclusive }}
{{- $config := include "approver.config" . | fromYaml }}
{{- $refuse := "exclusive leaves no node a way to join or renew unless this approver serves their client requests, so it cannot go with %s" }}
{{- if .Values.dryRun }}{{ fail (printf $refuse "dryRun") }}{{ end }}
{{- if eq ($config.signers | default "") "serving" }}{{ fail (printf $refuse "signers: serving") }}{{ end }}
{{- if eq ($config.cloud | default "") "none" }}{{ fail (printf $refuse "cloud: none") }}{{ end }}
{{- range .Values.extraArgs }}
{{- if regexMatch "^--(dry-run|signers|cloud|kubeconfig|context)(=|$)" . }}{{ fail (printf $refuse (print . " in extraArgs")) }}{{ end }}
{{- end }}
{{- range .Values.extraEnv }}
{{- if regexMatch "^(KUBECONFIG|KUBE_APPROVER_(DRY_RUN|SIGNERS|CLOUD|KUBECONFIG|CONTEXT))$" .name }}{{ fail (printf $refuse (print .name " in extraEnv")) }}{{ end }}
{{- end }}
{{- if ne .Values.profile "management" }}
{{- if semverCompare "<1.30-0" .Capabilities.KubeVersion.Version }}
{{- fail (print "exclusive needs Kubernetes 1.30, and this is " .Capabilities.KubeVersion.Version "; delete kubeadm's bindings instead") }}
{{- end }}
{{- /* The built-in approver issues every held request as soon as this is gone. */}}
{{- $confirm := dict "argocd.argoproj.io/sync-options" "Prune=confirm,Delete=confirm" }}
{{- $meta := dict "root" . "component" "gate" "name" "kube-approver-exclusive" "clusterWide" true "annotations" $confirm -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "approver.metadata" $meta }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [certificatesigningrequests/approval]
        scope: "*"
  matchConditions:
    # By its usual users, or else by its words, as kube-controller-manager can be given any credential.
    - name: by-the-built-in-approver
      expression: >-
        request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:certificate-controller'] ||
        object.?status.?conditions.orValue([]).exists(it, it.?message.orValue('') in
        ['Auto approving kubelet client certificate after SubjectAccessReview.',
        'Auto approving self kubelet client certificate after SubjectAccessReview.'])
  validations:
    - expression: oldObject.spec.signerName != 'kubernetes.io/kube-apiserver-client-kubelet'
      message: kube-approver decides the kubelets' client certificates in this cluster
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "approver.metadata" $meta }}
spec:
  policyName: kube-approver-exclusive
  validationActions: [Deny]
{{- end }}
{{- end }}
