{{- $name := include "approver.name" . }}
{{- $profile := include "approver.profile" . }}
{{- $management := eq $profile "management" }}
{{- $fleet := eq $profile "fleet" }}
{{- /* The commands take the component `approver` for one that judges the cluster that it is in. */}}
{{- $component := $management | ternary "workload-approver" ($fleet | ternary "fleet" "approver") }}
{{- $selector := include "approver.selector" (list . $component) }}
{{- $kubeadm := eq $profile "kubeadm" }}
{{- $eks := eq $profile "eks" }}
{{- $kind := include "approver.kind" . }}
{{- $meta := dict "root" . "component" $component "name" $name }}

{{- $config := include "approver.config" . | fromYaml }}
{{- $cloud := $config.cloud | default "aws" }}
{{- if and (or $fleet (include "approver.isSplit" .)) (ne $cloud "cluster-api") }}
{{- fail (print "the profile " $profile " needs config.cloud: cluster-api") }}
{{- end }}
{{- if and $management .Values.pki.enable }}
{{- fail "pki would serve the management cluster; enable it in the workload cluster's release" }}
{{- end }}
{{- range $source, $section := dict "cluster-api" "clusterApi" "static" "static" }}
{{- if ne (eq $cloud $source) (hasKey $config $section) }}
{{- fail (print "config." $section " and config.cloud: " $source " go together") }}
{{- end }}
{{- end }}
{{- if $fleet }}
{{- if or $config.clusterApi.namespace $config.clusterApi.cluster }}
{{- fail "a fleet serves each Cluster that has its label, so it takes no config.clusterApi.namespace or cluster; see namespaces" }}
{{- end }}
{{- if not (include "approver.isExclusive" .) }}
{{- fail (print "a fleet cannot go with " (include "approver.againstExclusive" . | default "exclusive: false") "; each Cluster's label kube-approver.io/mode says enforce, dry-run or off") }}
{{- end }}
{{- else if and (eq $cloud "cluster-api") (not (and $config.clusterApi.namespace $config.clusterApi.cluster)) }}
{{- fail "config.clusterApi needs namespace and cluster, except under the profile fleet" }}
{{- end }}
{{- if and (has $cloud (list "cluster-api" "static")) .Values.config.aws }}
{{- fail (print "config.aws has no effect with config.cloud: " $cloud) }}
{{- end }}
{{- if and (eq $cloud "aws") (not (.Values.config.aws).allow) }}
{{- fail "name a source of identity. --set config.cloud=none gives any cluster its serving certificates. To decide who joins too, use cloud static or cluster-api, or on AWS give config.aws.allow an entry, as with --set 'config.aws.allow[0].asg=workers'" }}
{{- end }}
{{- if gt (len (include "approver.config" .)) 1048576 }}
{{- fail "config is too large: the chart's ConfigMap holds 1024 KiB" }}
{{- end }}

{{- $args := list "run" }}
{{- if $fleet }}
{{- $args = append $args "--fleet=/etc/kube-approver/gate.yaml" }}
{{- else if .Values.dryRun }}
{{- $args = append $args "--dry-run" }}
{{- else }}
{{- $args = concat $args (list "--leader-election" (print "--leader-election-id=" (include "approver.lease" .))) }}
{{- end }}
{{- if kindIs "bool" .Values.audit | ternary .Values.audit (or $kubeadm $eks $management $fleet) }}
{{- $args = append $args "--audit" }}
{{- end }}
{{- if kindIs "bool" .Values.noDeny | ternary .Values.noDeny $eks }}
{{- $args = append $args "--no-deny" }}
{{- end }}

{{- $volumes := .Values.extraVolumes }}
{{- $mounts := .Values.extraVolumeMounts }}
{{- if $management }}
{{- $secret := .Values.workloadKubeconfig }}
{{- $args = concat $args (list (print "--kubeconfig=/etc/workload/" $secret.key) "--leader-election-namespace=kube-system") }}
{{- $volumes = append $volumes (dict "name" "workload" "secret" (dict "secretName" ($secret.secretName | default (print .Values.config.clusterApi.cluster "-kubeconfig")))) }}
{{- $mounts = append $mounts (dict "name" "workload" "mountPath" "/etc/workload" "readOnly" true) }}
{{- end }}

{{- $env := list }}
{{- if $kubeadm }}
{{- $ownNode := dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.hostIP")) }}
{{- $host := empty .Values.apiServer.host | ternary $ownNode (dict "value" .Values.apiServer.host) }}
{{- $env = list (set $host "name" "KUBERNETES_SERVICE_HOST") (dict "name" "KUBERNETES_SERVICE_PORT" "value" (toString .Values.apiServer.port)) }}
{{- else if $eks }}
{{- /* Without IRSA or Pod Identity it must fail, and not borrow its node's role. */}}
{{- $env = list (dict "name" "AWS_EC2_METADATA_DISABLED" "value" "true") }}
{{- end }}

{{- if ne $profile "workload" -}}
apiVersion: v1
kind: ConfigMap
{{ include "approver.metadata" $meta }}
data:
  config.yaml: |
    {{- include "approver.config" . | nindent 4 }}
  {{- if $fleet }}
  gate.yaml: |
    {{- include "approver.fleetGate" . | nindent 4 }}
  {{- end }}
---
apiVersion: apps/v1
kind: {{ $kind }}
{{ include "approver.metadata" $meta }}
spec:
  # Every old pod goes at once, whatever becomes of the new ones: an upgrade that stalls must not leave the old policy
  # deciding.
  {{- if eq $kind "Deployment" }}
  strategy: {type: Recreate}
  replicas: {{ kindIs "invalid" .Values.replicaCount | ternary 2 .Values.replicaCount }}
  {{- else }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  {{- end }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "approver.labels" (dict "root" . "component" $component "labels" .Values.podLabels) | nindent 8 }}
      annotations:
        {{- $files := print (include "approver.config" .) (and $fleet (include "approver.fleetGate" .) | default "") }}
        {{- toYaml (merge (dict "checksum/config" (sha256sum $files)) .Values.podAnnotations) | nindent 8 }}
    spec:
      {{- if eq $kind "Deployment" }}
      # Recreate would otherwise wait for ever on a pod whose node is dead. A kubelet still gives it two seconds.
      terminationGracePeriodSeconds: 0
      {{- end }}
      {{- /* Outside kube-system, GKE starts a critical pod only under a quota. */}}
      {{- $mayBeCritical := or (eq .Release.Namespace "kube-system") (not (contains "-gke" .Capabilities.KubeVersion.Version)) }}
      {{- with kindIs "string" .Values.priorityClassName | ternary .Values.priorityClassName ($mayBeCritical | ternary "system-cluster-critical" "") }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- if $kubeadm }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      {{- $anyLinux := eq $cloud "none" | ternary (dict "kubernetes.io/os" "linux") dict }}
      {{- with merge (deepCopy .Values.nodeSelector) ($kubeadm | ternary (dict "node-role.kubernetes.io/control-plane" "") $anyLinux) }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- if or $kubeadm (eq $cloud "none") }}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        {{- end }}
        {{- if $kubeadm }}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        {{- end }}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      {{- range $key := list "dnsConfig" "topologySpreadConstraints" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if and (eq $kind "Deployment") (not .Values.affinity) }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- $selector | nindent 20 }}
      {{- end }}
      {{- $pod := dict "root" . "name" $name "account" (include "approver.account" .) "hostNetwork" $kubeadm "volumes" $volumes "mounts" $mounts }}
      {{- include "approver.pod" (merge (dict "args" (concat $args .Values.extraArgs) "env" (concat $env .Values.extraEnv)) $pod) | nindent 6 }}
{{- /* The lookup finds nothing in `helm template`, whose output no Helm waits for. */}}
{{- if and (eq $kind "DaemonSet") (lookup "v1" "Namespace" "" "kube-system") }}
---
# It runs nothing. Helm 3's --wait passes a DaemonSet that may be wholly unavailable, but waits for every pod that a
# ReplicaSet selects. Its own labels differ, or a Deployment that is on its way out would take it along.
apiVersion: apps/v1
kind: ReplicaSet
{{ include "approver.metadata" (merge (dict "name" (print $name "-wait") "component" "wait") $meta) }}
spec:
  replicas: 0
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
    spec:
      {{- include "approver.pod" (dict "root" . "name" $name "account" (include "approver.account" .) "args" (list "--version")) | nindent 6 }}
{{- end }}
{{- if and .Values.podDisruptionBudget.enabled (eq $kind "Deployment") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "approver.metadata" $meta }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
