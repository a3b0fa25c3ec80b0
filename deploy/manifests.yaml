# The kubeadm profile of the chart, written by scripts/manifests. Set the image and config.yaml.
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
    aws:
      allow:
      - asg: workers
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
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving, kubernetes.io/kube-apiserver-client-kubelet]
    verbs: [approve]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [kube-approver-revoked-nodes]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [kube-approver-exclusive]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list]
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
kind: Role
metadata:
  name: kube-approver-gate
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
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
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-approver-gate
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver-gate}
subjects:
  - {kind: ServiceAccount, name: kube-approver, namespace: "kube-system"}
---
apiVersion: apps/v1
kind: DaemonSet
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
  # deciding. Recreate would wait for ever on a pod whose node is dead.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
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
        checksum/config: 8a7442568bf79df8e14f3daa2a99f761d1d7b46b400b5a86bd913c0378218f59
    spec:
      priorityClassName: "system-cluster-critical"
      hostNetwork: true
      dnsPolicy: Default
      nodeSelector: {"node-role.kubernetes.io/control-plane":""}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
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
            - --audit
            - --config=/etc/kube-approver/config.yaml
            - --log-format=json
            - --metrics-bind-address=:24780
            - --health-probe-bind-address=:24781
          env:
            - name: KUBERNETES_SERVICE_HOST
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: KUBERNETES_SERVICE_PORT
              value: "6443"
          ports:
            - {name: metrics, containerPort: 24780}
            - {name: health, containerPort: 24781}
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
