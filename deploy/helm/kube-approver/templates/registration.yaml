{{- /* `doctor` and the gauge registration_open compare these with their own copy, in the core's gate/registration.rs. */}}
{{- define "approver.registration" -}}
{{- $ignored := include "approver.ignoredNodes" . | fromJsonArray }}
{{- /* The four go together: with the policy alone, no node could register. */}}
{{- $confirm := dict "argocd.argoproj.io/sync-options" "Prune=confirm,Delete=confirm" }}
{{- $meta := dict "root" . "component" "gate" "annotations" $confirm }}
{{- $policy := include "approver.metadata" (merge (dict "name" "kube-approver-registration" "clusterWide" true) $meta) }}
{{- $role := include "approver.metadata" (merge (dict "name" "kube-approver-tickets" "namespace" "kube-system") $meta) -}}
# The approver writes its rules. They are left out here, so that an upgrade keeps them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver-tickets}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $policy }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [nodes]
        scope: "*"
  matchConditions:
    # A node that signs in through IAM has one of these two, and no kubelet's certificate can have either.
    - name: by-a-node-with-a-certificate
      expression: >-
        request.userInfo.username.startsWith('system:node:') &&
        !('arn' in request.userInfo.?extra.orValue({})) &&
        !('system:bootstrappers' in request.userInfo.?groups.orValue([]))
  {{- with $ignored }}
  variables:
    - {name: ignoreNodes, expression: {{ toJson . | quote }}}
  {{- end }}
  validations:
    - expression: >-
        authorizer.group('kube-approver.io').resource('registrations').namespace('kube-system')
        .name(request.userInfo.username.substring(12)).check('use').allowed()
        {{- if $ignored }} ||
        {{ include "approver.isIgnored" "request.userInfo.username" }}
        {{- end }}
      messageExpression: >-
        'this node has no ticket to register; if its machine belongs in this cluster, run `kube-approver adopt ' +
        request.userInfo.username.substring(12) + '`'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $policy }}
spec:
  policyName: kube-approver-registration
  validationActions: [Deny]
{{- end -}}

{{- if and (include "approver.judgesHere" .) (include "approver.givesTickets" .) -}}
{{ include "approver.registration" . }}
{{- end }}
