# kubeadm: on the control-plane nodes and their network, so that it works when nothing else does.
# eks: an ordinary pod with IRSA or Pod Identity, which audits and never denies.
# generic: an ordinary pod, as for `cloud: none`.
profile: kubeadm

# The config file; see docs/configuration.md. With AWS on, `aws.allow` needs an entry.
config: {}

# No image is published: build the Dockerfile and push it to your own registry.
image:
  repository: kube-approver
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With the kubeadm profile, at most one for each control-plane node.
replicaCount: 2

# A dry run also gets no right to write.
dryRun: false
# null is the profile's choice: on for eks, and otherwise off.
audit: null
noDeny: null

logFormat: json
extraArgs: []
extraEnv: []

# The kubeadm profile reaches the API server directly, as the service address needs kube-proxy.
apiServer:
  host: "" # the pod's own node
  port: 6443

# With the kubeadm profile these are ports of the node.
ports:
  metrics: 8080
  health: 8081

serviceAccount:
  # For IRSA: {eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/kube-approver}
  annotations: {}

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
podAnnotations: {}
# Added to those of the profile.
nodeSelector: {}
tolerations: []

podDisruptionBudget:
  enabled: true

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A second Deployment with a service account of its own, and the CRDs. Off while `enable` is empty.
pki:
  # Any of users, enrollment and trust. Each brings only its own rights.
  enable: []
  replicaCount: 1
  # See docs/user-credentials.md, docs/enrollment.md and docs/trust.md.
  config: {}
