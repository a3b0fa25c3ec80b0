{{- $name := include "approver.name" . }}
{{- $selector := include "approver.selector" (list . "approver") }}
{{- $kubeadm := eq .Values.profile "kubeadm" }}
{{- $eks := eq .Values.profile "eks" }}

{{- if and (ne (.Values.config.cloud | default "aws") "none") (not (.Values.config.aws).allow) }}
{{- fail "config.aws.allow needs an entry, such as --set 'config.aws.allow[0].asg=workers'" }}
{{- end }}

{{- $args := list "run" }}
{{- if .Values.dryRun }}
{{- $args = append $args "--dry-run" }}
{{- else }}
{{- $args = concat $args (list "--leader-election" (print "--leader-election-id=" $name)) }}
{{- end }}
{{- range $flag, $value := dict "--audit" .Values.audit "--no-deny" .Values.noDeny }}
{{- if kindIs "bool" $value | ternary $value $eks }}
{{- $args = append $args $flag }}
{{- end }}
{{- end }}

{{- $env := list }}
{{- if $kubeadm }}
{{- $ownNode := dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.hostIP")) }}
{{- $host := empty .Values.apiServer.host | ternary $ownNode (dict "value" .Values.apiServer.host) }}
{{- $env = list (set $host "name" "KUBERNETES_SERVICE_HOST") (dict "name" "KUBERNETES_SERVICE_PORT" "value" (toString .Values.apiServer.port)) }}
{{- else if $eks }}
{{- /* Without IRSA or Pod Identity it must fail, and not borrow its node's role. */}}
{{- $env = list (dict "name" "AWS_EC2_METADATA_DISABLED" "value" "true") }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $selector | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- if $kubeadm }}
  # A new pod needs the old one's ports on the node.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations:
        {{- toYaml (merge (dict "checksum/config" (toYaml .Values.config | sha256sum)) .Values.podAnnotations) | nindent 8 }}
    spec:
      priorityClassName: system-cluster-critical
      {{- if $kubeadm }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      {{- with merge (deepCopy .Values.nodeSelector) ($kubeadm | ternary (dict "node-role.kubernetes.io/control-plane" "") dict) }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- if $kubeadm }}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        {{- end }}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- $selector | nindent 20 }}
      {{- include "approver.pod" (dict "root" . "name" $name "args" (concat $args .Values.extraArgs) "env" (concat $env .Values.extraEnv)) | nindent 6 }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
