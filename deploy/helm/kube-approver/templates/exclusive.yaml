{{- /* `doctor` and the gauge gate_open compare the policy with their own copy, in the core's gate/exclusive.rs. */}}
{{- define "approver.exclusive" -}}
{{- $ignored := include "approver.ignoredNodes" . | fromJsonArray }}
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
  {{- with $ignored }}
  variables:
    - {name: ignoreNodes, expression: {{ toJson . | quote }}}
  {{- end }}
  validations:
    - expression: >-
        oldObject.spec.signerName != 'kubernetes.io/kube-apiserver-client-kubelet'
        {{- if $ignored }} ||
        object.status.conditions.exists(it, it.?message.orValue('') ==
        'Auto approving self kubelet client certificate after SubjectAccessReview.') &&
        !oldObject.spec.?groups.orValue([]).exists(it, it.startsWith('system:bootstrappers')) &&
        {{ include "approver.isIgnored" "oldObject.spec.username" }}
        {{- end }}
      message: kube-approver decides the kubelets' client certificates in this cluster
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "approver.metadata" $meta }}
spec:
  policyName: kube-approver-exclusive
  validationActions: [Deny]
{{- end -}}

{{- $against := include "approver.againstExclusive" . }}
{{- if and .Values.exclusive $against }}
{{- fail (print "exclusive leaves no node a way to join or renew unless this approver serves their client requests, so it cannot go with " $against) }}
{{- end }}
{{- if and (include "approver.isExclusive" .) (include "approver.judgesHere" .) -}}
{{ include "approver.exclusive" . }}
{{- else if and .Release.IsUpgrade (ne (toString .Values.exclusive) "false") (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- if include "approver.owns" (list . (lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" "kube-approver-exclusive")) }}
{{- fail (print "this upgrade would open the gate, and the built-in approver would issue every held request: exclusive cannot go with " ($against | default (print "the profile " .Values.profile)) ". If that is meant, delete the held client requests and set exclusive: false") }}
{{- end }}
{{- end }}
