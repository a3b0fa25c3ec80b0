# Serving certificates for any cluster, written by scripts/manifests. Only the image needs setting.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kube-approver
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "kube-approver"
      app.kubernetes.io/instance: "kube-approver"
      app.kubernetes.io/component: approver
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-approver
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-approver
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
data:
  config.yaml: |
    cloud: none
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-approver
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [kube-approver-revoked-nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-approver
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-approver}
subjects:
  - {kind: ServiceAccount, name: kube-approver, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-approver-reserved
  namespace: "default"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-approver
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-approver]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-approver-events
  namespace: "default"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-approver-reserved
  namespace: "default"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver-reserved}
subjects:
  - {kind: ServiceAccount, name: kube-approver, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-approver
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver}
subjects:
  - {kind: ServiceAccount, name: kube-approver, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-approver-events
  namespace: "default"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver-events}
subjects:
  - {kind: ServiceAccount, name: kube-approver, namespace: "kube-system"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-approver
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
spec:
  # Every old pod goes at once, whatever becomes of the new ones: an upgrade that stalls must not leave the old policy
  # deciding.
  strategy: {type: Recreate}
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: "kube-approver"
      app.kubernetes.io/instance: "kube-approver"
      app.kubernetes.io/component: approver
  template:
    metadata:
      labels:
        app.kubernetes.io/component: approver
        app.kubernetes.io/instance: kube-approver
        app.kubernetes.io/name: kube-approver
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/config: b9066306a6320fb5cdde2e1a9dd310cbd4542b64aadda9f440f59f789d5096a9
    spec:
      # Recreate would otherwise wait for ever on a pod whose node is dead. A kubelet still gives it two seconds.
      terminationGracePeriodSeconds: 0
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: "kube-approver"
                    app.kubernetes.io/instance: "kube-approver"
                    app.kubernetes.io/component: approver
      serviceAccountName: kube-approver
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: config
          configMap: {name: kube-approver}
      containers:
        - name: kube-approver
          image: "kube-approver:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --leader-election
            - --leader-election-id=kube-approver
            - --config=/etc/kube-approver/config.yaml
            - --log-format=json
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/kube-approver, readOnly: true}
