{{- /* An uninstall keeps the records. A CRD that something else has made is left to it. */}}
{{- if and (include "approver.recordsIdentities" .) (include "approver.judgesHere" .) }}
{{- $crd := .Files.Get "files/nodeidentities.yaml" | fromYaml }}
{{- $existing := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- if or (not $existing) (include "approver.owns" (list . $existing)) }}
{{- $meta := dict "root" . "component" "identities" "annotations" (include "approver.keep" $ | fromYaml) -}}
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
{{ include "approver.metadata" (merge (dict "name" $crd.metadata.name "clusterWide" true) $meta) }}
spec:
  {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
{{- end }}
