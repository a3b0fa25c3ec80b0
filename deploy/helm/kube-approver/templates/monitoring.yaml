{{- $name := include "approver.name" . }}
{{- $meta := dict "root" . "component" "metrics" "name" $name }}
{{- $selector := include "approver.selector" (list . "metrics") }}
{{- if ne (include "approver.profile" .) "workload" }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: v1
kind: Service
{{ include "approver.metadata" (merge (dict "name" (print $name "-metrics")) $meta) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- omit (fromYaml $selector) "app.kubernetes.io/component" | toYaml | nindent 4 }}
  ports:
    - name: metrics
      port: {{ (include "approver.ports" (list $ (eq (include "approver.profile" $) "kubeadm")) | fromYaml).metrics }}
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "approver.metadata" (merge (pick . "namespace" "labels" "annotations") $meta) }}
spec:
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  endpoints:
    {{- $endpoint := dict "port" "metrics" }}
    {{- $more := deepCopy .endpointAdditionalProperties }}
    {{- if eq (include "approver.profile" $) "management" }}
    {{- /* The alerts and the dashboard tell workload clusters apart by this. */}}
    {{- $_ := set $more "relabelings" (prepend ($more.relabelings | default list) (dict "targetLabel" "cluster" "replacement" $.Values.config.clusterApi.cluster)) }}
    {{- else if eq (include "approver.profile" $) "fleet" }}
    {{- /* Here the approver sets that label itself, and the target's must not replace it. */}}
    {{- $_ := set $endpoint "honorLabels" true }}
    {{- end }}
    {{- range $key, $value := pick . "interval" "scrapeTimeout" "honorLabels" }}
    {{- if $value }}{{ $_ := set $endpoint $key $value }}{{ end }}
    {{- end }}
    - {{ toJson (merge $endpoint $more) }}
{{- end }}
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $labels := .alertLabels }}
{{- $runbooks := .runbookUrl }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "approver.metadata" (merge (pick . "namespace" "labels") $meta) }}
spec:
  {{- $groups := ($.Files.Get "files/alerts.yaml" | fromYaml).groups }}
  {{- if $.Values.pki.enable }}
  {{- $groups = concat $groups ($.Files.Get "files/pki-alerts.yaml" | fromYaml).groups }}
  {{- end }}
  {{- $leftOut := dict "KubeApproverBypassed" (or $.Values.dryRun (eq (include "approver.profile" $) "eks")) }}
  {{- $_ := set $leftOut "KubeApproverRegistrationOpen" (not (include "approver.givesTickets" $)) }}
  {{- range $group := $groups }}
  {{- $kept := list }}
  {{- range $group.rules }}
  {{- $_ := mergeOverwrite .labels $labels }}
  {{- if $runbooks }}{{ $_ := set .annotations "runbook_url" (print $runbooks "#" (lower .alert)) }}{{ end }}
  {{- if not (get $leftOut .alert) }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- $_ := set $group "rules" $kept }}
  {{- end }}
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}

{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "approver.metadata" (merge (dict "name" (print $name "-dashboard")) (pick . "namespace" "labels" "annotations") $meta) }}
data:
  kube-approver.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
