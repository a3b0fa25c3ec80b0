{{- define "pki.name" }}{{ include "approver.name" . }}-pki{{ end -}}
{{- define "pki.leaseRules" }}{{ include "approver.leaseRules" (include "pki.name" .) }}{{ end -}}

{{/* Takes a custom resource's plural. Secrets are never listed or deleted. */}}
{{- define "pki.resourceRules" -}}
- apiGroups: [kube-approver.io]
  resources: [{{ . }}]
  verbs: [get, list, watch]
- apiGroups: [kube-approver.io]
  resources: [{{ . }}/status]
  verbs: [update]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update]
{{ include "approver.eventRules" . }}
{{- end -}}
{{- define "pki.usersRules" }}{{ include "pki.resourceRules" "usercredentials" }}{{ end -}}
{{- define "pki.enrollmentRules" }}{{ include "pki.resourceRules" "enrollments" }}{{ end -}}

{{- define "pki.signingRules" -}}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, list, delete]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [kubernetes.io/kube-apiserver-client]
  verbs: [approve]
{{- end -}}

{{/* The API server makes this ConfigMap again if it is deleted, so there is no need to create it. */}}
{{- define "pki.trustRules" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, update]
{{- end -}}

{{- with .Values.pki.enable }}
{{- $name := include "pki.name" $ }}
{{- $selector := include "approver.selector" (list $ "pki") }}
{{- $config := $.Values.pki.config }}
{{- $grant := dict "root" $ "component" "pki" "account" $name "name" $name -}}
apiVersion: v1
kind: ServiceAccount
{{ include "approver.metadata" $grant }}
{{- include "approver.grant" (merge (dict "rules" "pki.leaseRules") $grant) }}

{{- range $part := uniq . }}
{{- $section := required (printf "pki.config.%s is needed" $part) (get $config $part) }}
{{- $namespace := "kube-system" }}
{{- if ne $part "trust" }}
{{- $namespace = required (printf "pki.config.%s.namespace is needed" $part) $section.namespace }}
{{- if eq $namespace "kube-system" }}
{{- fail "give users and enrollment a namespace of their own: the Secrets of kube-system include bootstrap tokens" }}
{{- end }}
{{- end }}
{{- include "approver.grant" (merge (dict "name" (print $name "-" $part) "rules" (printf "pki.%sRules" $part) "namespace" $namespace) $grant) }}
{{- end }}
{{- if has "users" . }}
{{- include "approver.grant" (merge (dict "name" (print $name "-users") "rules" "pki.signingRules" "clusterWide" true) $grant) }}
{{- end }}

{{- if without . "trust" }}
{{- range rest (splitList "---\n" ($.Files.Get "files/crds.yaml")) }}
---
{{- /* Removing a CRD would delete its objects, and with them their Secrets. */}}
{{ merge (fromYaml .) (dict "metadata" (dict "labels" (include "approver.labels" $grant | fromYaml) "annotations" (include "approver.keep" $ | fromYaml))) | toYaml }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "approver.metadata" $grant }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "approver.metadata" $grant }}
spec:
  replicas: {{ $.Values.pki.replicaCount }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "approver.labels" (dict "root" $ "component" "pki" "labels" $.Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml $config | sha256sum | quote }}
    spec:
      {{- $args := list "pki" (print "--enable=" (join "," .)) "--leader-election" (print "--leader-election-id=" $name) }}
      {{- include "approver.pod" (dict "root" $ "name" $name "account" $name "args" $args) | nindent 6 }}
{{- end }}
