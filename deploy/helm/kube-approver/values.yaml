# kubeadm: on the control-plane nodes and their network, so that it works when nothing else does.
# eks: an ordinary pod with IRSA or Pod Identity, which judges serving requests only and never denies.
# generic: an ordinary pod.
# fleet: an ordinary pod in a Cluster API management cluster, which serves each Cluster that has its label.
# management: an ordinary pod in a Cluster API management cluster, which judges one workload cluster.
# workload: no pod, but that workload cluster's side: the account, its rights, the CRD and `exclusive`.
# null is generic with `cloud: none`, and otherwise kubeadm.
profile: null

# The config file; see docs/reference/configuration.md. Only `cloud: aws` and `static` need anything more.
config: {}

# For the management profile: the Secret, in the release's namespace, that has the workload cluster's kubeconfig.
workloadKubeconfig:
  secretName: "" # Cluster API's own, <cluster>-kubeconfig, which is an admin's
  key: value

# A release's chart names that release's image here.
image:
  repository: kube-approver
  tag: "" # the chart's appVersion
  digest: "" # sha256:…, which wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# null is the profile's choice: for kubeadm a DaemonSet, with a pod on each control-plane node, and otherwise 2.
# A number gives a Deployment. With kubeadm, each of its pods needs a control-plane node of its own.
replicaCount: null

# Refuses the built-in approver's approvals of kubelet client requests, also after `kubeadm upgrade`, and a Node that is
# registered with the key of a machine that is gone. null is on wherever this approver decides those requests, from
# Kubernetes 1.30. Delete the held client requests before you set it to false or uninstall: see docs/gate.md.
exclusive: null

# A dry run also gets no right to write.
dryRun: false
# null is the profile's choice: on for kubeadm, eks, fleet and management.
audit: null
# null is the profile's choice: on for eks.
noDeny: null

logFormat: json
extraArgs: []
extraEnv: []

# The kubeadm profile reaches the API server directly, as the service address needs kube-proxy.
apiServer:
  host: "" # the pod's own node
  port: 6443

# null is the profile's choice: for kubeadm the node's ports 24780 and 24781, and otherwise 8080 and 8081.
ports:
  metrics: null
  health: null

nameOverride: ""
fullnameOverride: ""
# On every object, pods included.
commonLabels: {}

serviceAccount:
  create: true
  name: "" # the release's full name
  # For IRSA: {eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/kube-approver}
  annotations: {}
rbac:
  # Off, the chart also leaves out the registration policy, which needs a Role: see docs/reference/nodes.md.
  create: true

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podLabels: {}

# From here to extraVolumeMounts, for the approver's pods and not for those of `pki`.
podAnnotations: {}
# null is system-cluster-critical, except on GKE outside kube-system. "" is none.
priorityClassName: null
# Added to those of the profile.
nodeSelector: {}
tolerations: []
# Replaces a Deployment's preference for different nodes.
affinity: {}
topologySpreadConstraints: []
dnsConfig: {}
extraVolumes: []
extraVolumeMounts: []

# More manifests, as objects or as text. Each is a template.
extraObjects: []

# For a Deployment. A drain leaves a DaemonSet's pods alone.
podDisruptionBudget:
  enabled: true

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  namespace: "" # the release's
  labels: {}
  annotations: {}
  interval: "" # Prometheus's own
  scrapeTimeout: ""
  honorLabels: false
  # Such as relabelings and metricRelabelings.
  endpointAdditionalProperties: {}
prometheusRule:
  enabled: false
  namespace: ""
  labels: {}
  # On every alert. An alert's own severity gives way to one that is set here.
  alertLabels: {}
  # Where your copy of docs/alerts.md is. Each alert's runbook_url then leads to its section there.
  runbookUrl: ""

# The Grafana dashboard, as a ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

# A second Deployment with a service account of its own, and the CRDs. Off while `enable` is empty.
pki:
  # Any of users, enrollment and trust. Each brings only its own rights.
  enable: []
  replicaCount: 1
  # See docs/extras/.
  config: {}
