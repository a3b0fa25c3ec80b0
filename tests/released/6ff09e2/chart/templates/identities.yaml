{{- /* An uninstall keeps the records. `revoke` alone writes the revocation list, so that no sync can empty it. */}}
{{- if and .Values.config.recordIdentities (ne .Values.profile "management") }}
{{- $meta := dict "root" . "component" "identities" "annotations" (include "approver.keep" $ | fromYaml) }}
{{- $crd := .Files.Get "files/nodeidentities.yaml" | fromYaml -}}
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
{{ include "approver.metadata" (merge (dict "name" $crd.metadata.name "clusterWide" true) $meta) }}
spec:
  {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
