{{- define "approver.clusterRules" -}}
{{- $config := include "approver.config" . | fromYaml }}
{{- $signers := $config.signers | default "both" }}
{{- $clients := include "approver.judgesClients" . | eq "true" }}
{{- $records := include "approver.recordsIdentities" . }}
{{- $verifies := include "approver.verifiesNodes" . }}
{{- $granted := list (ne $signers "client" | ternary "kubernetes.io/kubelet-serving" "") ($clients | ternary "kubernetes.io/kube-apiserver-client-kubelet" "") | compact }}
{{- if not $granted }}{{ fail "config.cloud none cannot verify client certificates, so config.signers cannot be client" }}{{ end }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [{{ if $records }}get, {{ end }}list, watch]
{{- if $records }}
{{- if not $clients }}{{ fail "config.recordIdentities must see client certificates, which this profile, cloud or signers leaves out" }}{{ end }}
- apiGroups: [kube-approver.io]
  resources: [nodeidentities]
  verbs: [get, list, watch{{ if not .Values.dryRun }}, create, update, delete{{ end }}]
{{- end }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list{{ if or $clients $verifies (eq ($config.cloud | default "") "none") }}, watch{{ end }}{{ if and $verifies (not .Values.dryRun) }}, patch{{ end }}]
{{- if ne $signers "client" }}
{{- /* These, and two kinds in `default`, say which names and addresses are the API server's. */}}
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-info]
  verbs: [get]
{{- end }}
{{- if not .Values.dryRun }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [{{ join ", " $granted }}]
  verbs: [approve]
{{- end }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies]
  resourceNames: [kube-approver-revoked-nodes]
  verbs: [get, list, watch]
{{- if and $clients (not .Values.dryRun) }}
{{- /* These and the pods say whether the gate is open. */}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [kube-approver-exclusive, kube-approver-registration]
  verbs: [get]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  verbs: [list]
{{- end }}
{{- end -}}

{{- /* The API server lets nobody put into a Role what they do not hold themselves. So the approver needs `use`. */}}
{{- define "approver.gateRules" -}}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  resourceNames: [kube-approver-tickets]
  verbs: [get, list, watch, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  resourceNames: [kube-approver-tickets]
  verbs: [get]
- apiGroups: [kube-approver.io]
  resources: [registrations]
  verbs: [use]
{{- end -}}

{{- define "approver.reservedRules" -}}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get]
{{- end -}}

{{- define "approver.labelKeyRules" }}{{ include "approver.leaseRules" "kube-approver-labels" }}{{ end -}}

{{- define "approver.ownLeaseRules" }}{{ include "approver.leaseRules" (include "approver.lease" .) }}{{ end -}}

{{- /* KubeadmConfigs have bootstrap tokens in clear. */}}
{{- define "approver.machineRules" -}}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machines]
  verbs: [get, list, watch]
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: [kubeadmconfigs, kubeadmconfigtemplates]
  verbs: [list, watch]
- apiGroups: [controlplane.cluster.x-k8s.io]
  resources: [kubeadmcontrolplanes]
  verbs: [list, watch]
- apiGroups: [cluster.x-k8s.io]
  resources: [machinepools]
  verbs: [list, watch]
{{- end -}}

{{- /* No rule can name only the Secrets <cluster>-kubeconfig, so this covers the clusters' CA keys too. */}}
{{- define "approver.fleetRules" -}}
{{ include "approver.machineRules" . }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{ include "approver.eventRules" . }}
{{- end -}}

{{- $name := include "approver.name" . }}
{{- $account := include "approver.account" . }}
{{- $grant := dict "root" . "component" "approver" "account" $account }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "approver.metadata" (merge (dict "name" $account "annotations" .Values.serviceAccount.annotations) $grant) }}
{{- end }}
{{- if eq (include "approver.profile" .) "workload" }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
{{ include "approver.metadata" (merge (dict "name" (print $name "-token") "annotations" (dict "kubernetes.io/service-account.name" $account)) $grant) }}
{{- else if eq (include "approver.profile" .) "fleet" }}
{{- $fleet := merge (dict "name" (print $name "-fleet") "rules" "approver.fleetRules") $grant }}
{{- range (.Values.config.clusterApi).namespaces | default list | uniq }}
{{- include "approver.grant" (merge (dict "namespace" .) $fleet) }}
{{- else }}
{{- include "approver.grant" (merge (dict "clusterWide" true) $fleet) }}
{{- end }}
{{- else if and .Values.config.clusterApi (not .Values.config.clusterApi.kubeconfig) }}
{{- include "approver.grant" (merge (dict "name" (print $name "-machines") "rules" "approver.machineRules" "namespace" .Values.config.clusterApi.namespace) $grant) }}
{{- end }}
{{- if include "approver.judgesHere" . }}
{{- include "approver.grant" (merge (dict "name" $name "rules" "approver.clusterRules" "clusterWide" true) $grant) }}
{{- if ne (.Values.config.signers | default "") "client" }}
{{- include "approver.grant" (merge (dict "name" (print $name "-reserved") "rules" "approver.reservedRules" "namespace" "default") $grant) }}
{{- end }}
{{- if not .Values.dryRun }}
{{- if include "approver.verifiesNodes" . }}
{{- include "approver.grant" (merge (dict "name" (print $name "-labels") "rules" "approver.labelKeyRules" "namespace" "kube-system") $grant) }}
{{- end }}
{{- include "approver.grant" (merge (dict "name" $name "rules" "approver.ownLeaseRules" "namespace" (include "approver.isSplit" . | empty | ternary "" "kube-system")) $grant) }}
{{- /* Events about objects that have no namespace live in `default`. */}}
{{- include "approver.grant" (merge (dict "name" (print $name "-events") "rules" "approver.eventRules" "namespace" "default") $grant) }}
{{- if include "approver.judgesClients" . }}
{{- include "approver.grant" (merge (dict "name" (print $name "-gate") "rules" "approver.gateRules" "namespace" "kube-system") $grant) }}
{{- end }}
{{- end }}
{{- end }}
