{{/* The release's name, with the chart's added unless it is there. It leaves room for a suffix. */}}
{{- define "approver.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "approver.selector" -}}
app.kubernetes.io/name: kube-approver
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* What every pod of the chart has. Takes the root, the account and ConfigMap's name, and the arguments. */}}
{{- define "approver.pod" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ .name }}
enableServiceLinks: false
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: config
    configMap: {name: {{ .name }}}
containers:
  - name: kube-approver
    image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args:
      {{- toYaml .args | nindent 6 }}
      - --config=/etc/kube-approver/config.yaml
      - --log-format={{ $values.logFormat }}
      - --metrics-bind-address=:{{ $values.ports.metrics }}
      - --health-probe-bind-address=:{{ $values.ports.health }}
    {{- with .env }}
    env:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    ports:
      - {name: metrics, containerPort: {{ $values.ports.metrics }}}
      - {name: health, containerPort: {{ $values.ports.health }}}
    livenessProbe:
      httpGet: {path: /healthz, port: health}
      initialDelaySeconds: 10
    readinessProbe:
      httpGet: {path: /readyz, port: health}
      periodSeconds: 5
    resources:
      {{- toYaml $values.resources | nindent 6 }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: config, mountPath: /etc/kube-approver, readOnly: true}
{{- end -}}

{{/* A role and its binding. Takes the root, a name, an account, rules, and a namespace unless it is cluster-wide. */}}
{{- define "approver.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {name: {{ .name }}{{ with .namespace }}, namespace: {{ . | quote }}{{ end }}}
rules:
  {{- include .rules .root | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {name: {{ .name }}{{ with .namespace }}, namespace: {{ . | quote }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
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

{{- define "approver.eventRules" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end -}}
