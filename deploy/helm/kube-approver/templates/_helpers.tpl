{{/* The release's name, with the chart's added unless it is there. It leaves room for a suffix. */}}
{{- define "approver.name" -}}
{{- include "approver.checkDefaults" . }}
{{- $chart := .Values.nameOverride | default .Chart.Name }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* Every template begins with the name or the profile, so this comes before any value that is missing. */}}
{{- define "approver.checkDefaults" -}}
{{- if not (hasKey .Values "workloadKubeconfig") }}
{{- fail "these values lack this chart's defaults: upgrade with --reset-then-reuse-values, and not --reuse-values" }}
{{- end }}
{{- end -}}

{{- define "approver.profile" -}}
{{- include "approver.checkDefaults" . }}
{{- .Values.profile | default (eq (.Values.config.cloud | default "") "none" | ternary "generic" "kubeadm") }}
{{- end -}}

{{- define "approver.account" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "approver.name" .) "") | required "with serviceAccount.create off, serviceAccount.name is needed" -}}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "approver.selector" -}}
app.kubernetes.io/name: {{ (first .).Values.nameOverride | default (first .).Chart.Name | trunc 63 | trimSuffix "-" | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root, a component, and any more labels. Those of the selector cannot be replaced. */}}
{{- define "approver.labels" -}}
{{- $chart := .root.Chart }}
{{- $standard := dict "app.kubernetes.io/version" $chart.AppVersion "app.kubernetes.io/managed-by" .root.Release.Service "helm.sh/chart" (printf "%s-%s" $chart.Name $chart.Version | replace "+" "_") }}
{{- toYaml (mergeOverwrite $standard .root.Values.commonLabels (.labels | default dict) (include "approver.selector" (list .root .component) | fromYaml)) }}
{{- end -}}

{{/* Takes the same, with a name, any annotations, and a namespace: the release's if empty, and none if clusterWide. */}}
{{- define "approver.metadata" -}}
metadata:
  name: {{ .name }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "approver.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* Takes the root and whether the pod is on the node's network. */}}
{{- define "approver.ports" -}}
{{- $ports := (first .).Values.ports }}
metrics: {{ $ports.metrics | default (last . | ternary 24780 8080) | int }}
health: {{ $ports.health | default (last . | ternary 24781 8081) | int }}
{{- end -}}

{{/* What every pod of the chart has. Takes the root, its account, ConfigMap, arguments, variables, volumes and mounts. */}}
{{- define "approver.pod" -}}
{{- $values := .root.Values }}
{{- $ports := include "approver.ports" (list .root (.hostNetwork | default false)) | fromYaml -}}
serviceAccountName: {{ .account }}
enableServiceLinks: false
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  {{- toYaml $values.securityContext | nindent 2 }}
volumes:
  - name: config
    configMap: {name: {{ .name }}}
  {{- range .volumes }}
  - {{ toJson . }}
  {{- end }}
containers:
  - name: kube-approver
    image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}{{ with $values.image.digest }}@{{ . }}{{ end }}"
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args:
      {{- toYaml .args | nindent 6 }}
      - --config=/etc/kube-approver/config.yaml
      - --log-format={{ $values.logFormat }}
      - --metrics-bind-address=:{{ $ports.metrics }}
      - --health-probe-bind-address=:{{ $ports.health }}
    {{- with .env }}
    env:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    ports:
      - {name: metrics, containerPort: {{ $ports.metrics }}}
      - {name: health, containerPort: {{ $ports.health }}}
    livenessProbe:
      httpGet: {path: /healthz, port: health}
      initialDelaySeconds: 10
    readinessProbe:
      httpGet: {path: /readyz, port: health}
      periodSeconds: 5
    resources:
      {{- toYaml $values.resources | nindent 6 }}
    securityContext:
      {{- toYaml $values.containerSecurityContext | nindent 6 }}
    volumeMounts:
      - {name: config, mountPath: /etc/kube-approver, readOnly: true}
      {{- range .mounts }}
      - {{ toJson . }}
      {{- end }}
{{- end -}}

{{/* A role and its binding. Takes what its metadata does, an account, and the template of its rules. */}}
{{- define "approver.grant" -}}
{{- if .root.Values.rbac.create }}
{{- $kind := .clusterWide | default false | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "approver.metadata" . }}
rules:
  {{- include .rules .root | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "approver.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
{{- end -}}

{{/* Takes the Lease's name. A right to create cannot be limited to one name. */}}
{{- define "approver.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
{{- end -}}

{{/* The annotations of a CRD, whose objects would go with it. Neither Helm, Argo CD nor Flux then deletes it. */}}
{{- define "approver.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end -}}

{{- define "approver.eventRules" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end -}}

{{- /* The config file, with the profile's defaults. EKS's nodes need no client certificates. */}}
{{- define "approver.config" -}}
{{- $defaults := dict "eks" (dict "signers" "serving") "fleet" (dict "cloud" "cluster-api" "clusterApi" dict) }}
{{- toYaml (merge (deepCopy .Values.config) (get $defaults (include "approver.profile" .) | default dict)) }}
{{- end -}}

{{- define "approver.judgesClients" -}}
{{- $config := include "approver.config" . | fromYaml }}
{{- if and (ne ($config.cloud | default "aws") "none") (ne ($config.signers | default "both") "serving") }}true{{ end }}
{{- end -}}

{{- define "approver.recordsIdentities" -}}
{{- if dig "recordIdentities" (include "approver.judgesClients" .) .Values.config }}true{{ end }}
{{- end -}}

{{- define "approver.verifiesNodes" -}}
{{- if dig "verifyNodes" (ne (.Values.config.cloud | default "aws") "none") .Values.config }}true{{ end }}
{{- end -}}

{{/* Why this release cannot shut the built-in approver out, if it cannot. */}}
{{- define "approver.againstExclusive" -}}
{{- $config := include "approver.config" . | fromYaml }}
{{- $causes := list }}
{{- if .Values.dryRun }}{{ $causes = append $causes "dryRun" }}{{ end }}
{{- if eq ($config.signers | default "") "serving" }}{{ $causes = append $causes "signers: serving" }}{{ end }}
{{- if eq ($config.cloud | default "") "none" }}{{ $causes = append $causes "cloud: none" }}{{ end }}
{{- range .Values.extraArgs }}
{{- if regexMatch "^--(dry-run|signers|cloud|kubeconfig|context)(=|$)" . }}{{ $causes = append $causes (print . " in extraArgs") }}{{ end }}
{{- end }}
{{- range .Values.extraEnv }}
{{- if regexMatch "^(KUBECONFIG|KUBE_APPROVER_(DRY_RUN|SIGNERS|CLOUD|KUBECONFIG|CONTEXT))$" .name }}{{ $causes = append $causes (print .name " in extraEnv") }}{{ end }}
{{- end }}
{{- if and (include "approver.judgesHere" .) (semverCompare "<1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $causes = append $causes (print "Kubernetes " .Capabilities.KubeVersion.Version ", as it needs Kubernetes 1.30; delete kubeadm's bindings instead") }}
{{- end }}
{{- first $causes | default "" }}
{{- end -}}

{{- define "approver.isExclusive" -}}
{{- if kindIs "bool" .Values.exclusive | ternary .Values.exclusive (not (include "approver.againstExclusive" .)) }}true{{ end }}
{{- end -}}

{{/* Takes the root and what `lookup` found. */}}
{{- define "approver.owns" -}}
{{- $owner := dig "metadata" "annotations" dict (last .) }}
{{- $release := (first .).Release }}
{{- if and (eq (get $owner "meta.helm.sh/release-name") $release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end }}
{{- end -}}

{{- define "approver.kind" -}}
{{- and (eq (include "approver.profile" .) "kubeadm") (kindIs "invalid" .Values.replicaCount) | ternary "DaemonSet" "Deployment" }}
{{- end -}}

{{/* Whether the pods are in one release, and the judged cluster's objects in another. */}}
{{- define "approver.isSplit" -}}
{{- if has (include "approver.profile" .) (list "management" "workload") }}true{{ end }}
{{- end -}}

{{/* Whether the cluster of the release is the one that is judged. */}}
{{- define "approver.judgesHere" -}}
{{- if not (has (include "approver.profile" .) (list "management" "fleet")) }}true{{ end }}
{{- end -}}

{{/* Two releases must agree on it, whatever their names. */}}
{{- define "approver.lease" -}}
{{- include "approver.isSplit" . | empty | ternary (include "approver.name" .) "kube-approver" }}
{{- end -}}

{{/* As JSON, the patterns of ignoreNodes that "approver.isIgnored" gets right. Flags replace the file's. */}}
{{- define "approver.ignoredNodes" -}}
{{- $atom := `([a-z0-9.*?-]|\[[!^]?([a-z0-9](-[a-z0-9])?)+\])` }}
{{- $ignored := list }}
{{- if not (regexMatch "--ignore-nodes|KUBE_APPROVER_IGNORE_NODES" (toJson (list .Values.extraArgs .Values.extraEnv))) }}
{{- range .Values.config.ignoreNodes }}
{{- if regexMatch (printf `^(%[1]s|\{%[1]s+(,%[1]s+)*\})+$` $atom) . }}{{ $ignored = append $ignored . }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $ignored }}
{{- end -}}

{{/* Takes a CEL expression for a username, and turns each of those patterns into a regular expression for it. */}}
{{- define "approver.isIgnored" -}}
variables.ignoreNodes.exists(it, {{ . }}.matches('^system:node:' + {{ "" -}}
it.replace('.', '[.]').replace('?', '.').replace('*', '.*').replace('[!', '[^') {{ "" -}}
.replace('{', '(').replace(',', '|').replace('}', ')') + '$'))
{{- end -}}

{{/* A policy with no Role for its tickets would refuse every node, so this needs rbac.create. */}}
{{- define "approver.givesTickets" -}}
{{- $hasRole := or (eq (include "approver.profile" .) "fleet") .Values.rbac.create }}
{{- if and (include "approver.isExclusive" .) $hasRole }}true{{ end }}
{{- end -}}

{{/* What a fleet puts into each workload cluster. It takes only the kind and the name from each one's metadata. */}}
{{- define "approver.fleetGate" -}}
{{ include "approver.exclusive" . }}
---
{{ include "approver.registration" . }}
{{- if include "approver.recordsIdentities" . }}
---
{{ .Files.Get "files/nodeidentities.yaml" }}
{{- end }}
{{- end -}}
