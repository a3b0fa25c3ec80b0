{{- define "approver.clusterRules" -}}
{{- $clients := ne (.Values.config.cloud | default "aws") "none" }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [list, watch]
{{- if $clients }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}
{{- if not .Values.dryRun }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [kubernetes.io/kubelet-serving{{ if $clients }}, kubernetes.io/kube-apiserver-client-kubelet{{ end }}]
  verbs: [approve]
{{- end }}
{{- end -}}

{{- define "approver.ownLeaseRules" }}{{ include "approver.leaseRules" (include "approver.name" .) }}{{ end -}}

{{- $name := include "approver.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- include "approver.grant" (dict "root" . "name" $name "account" $name "rules" "approver.clusterRules") }}
{{- if not .Values.dryRun }}
{{- include "approver.grant" (dict "root" . "name" $name "account" $name "rules" "approver.ownLeaseRules" "namespace" .Release.Namespace) }}
{{- /* Events about objects that have no namespace live in `default`. */}}
{{- include "approver.grant" (dict "root" . "name" (print $name "-events") "account" $name "rules" "approver.eventRules" "namespace" "default") }}
{{- end }}
