{{- /*
An uninstall keeps all of these. The records and the list are data, and an API server that loses its last binding with
a ConfigMap for a parameter stops following ConfigMaps until it restarts.
*/}}
{{- if .Values.config.recordIdentities }}
{{- $meta := dict "root" . "component" "identities" "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $crd := .Files.Get "files/nodeidentities.yaml" | fromYaml -}}
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
{{ include "approver.metadata" (merge (dict "name" $crd.metadata.name "clusterWide" true) $meta) }}
spec:
  {{- toYaml $crd.spec | nindent 2 }}
{{- $name := "kube-approver-revoked" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "approver.metadata" (merge (dict "name" $name "namespace" "kube-system") $meta) }}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $cluster := merge (dict "name" $name "clusterWide" true) $meta }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "approver.metadata" $cluster }}
spec:
  # Only a fingerprint that is on the list refuses anything. A missing or damaged list locks nobody out.
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"]}
  matchConditions:
    - name: by-a-nodes-certificate
      expression: >-
        request.userInfo.username.startsWith('system:node:') && has(request.userInfo.extra)
        && 'authentication.kubernetes.io/credential-id' in request.userInfo.extra
  validations:
    - reason: Forbidden
      message: this node's certificate is revoked
      expression: >-
        !has(params.data) || !request.userInfo.extra['authentication.kubernetes.io/credential-id'].exists(
        id, id.startsWith('X509SHA256=') && id.substring(11) in params.data)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "approver.metadata" $cluster }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  paramRef: {name: {{ $name }}, namespace: kube-system, parameterNotFoundAction: Allow}
{{- end }}
{{- end }}
