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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeidentities.kube-approver.io
  labels:
    app.kubernetes.io/component: identities
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=false,Delete=false","helm.sh/resource-policy":"keep","kustomize.toolkit.fluxcd.io/prune":"disabled"}
spec:
  group: kube-approver.io
  names:
    kind: NodeIdentity
    plural: nodeidentities
    singular: nodeidentity
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.group
      name: Group
      type: string
    - jsonPath: .spec.proof
      name: Proof
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.expires
      name: Expires
      type: string
    - jsonPath: .spec.revoked
      name: Revoked
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The certificates of one machine. It is named by the machine's id,
          and kube-approver writes it.
        properties:
          spec:
            properties:
              account:
                type: string
              allowedBy:
                description: The part of the policy that admitted it.
                type: string
              awaited:
                description: The approvals whose certificates have not been seen.
                items:
                  properties:
                    approved:
                      format: date-time
                      type: string
                    csr:
                      type: string
                    kind:
                      enum:
                      - bootstrap
                      - renewal
                      - serving
                      type: string
                    uid:
                      type: string
                  required:
                  - kind
                  - csr
                  - uid
                  - approved
                  type: object
                type: array
              certificates:
                description: Of a client certificate that was only seen in use, just
                  sha256 is known.
                items:
                  properties:
                    approvedBy:
                      description: By the approval's own words.
                      type: string
                    csr:
                      type: string
                    kind:
                      enum:
                      - bootstrap
                      - renewal
                      - serving
                      type: string
                    notAfter:
                      format: date-time
                      type: string
                    notBefore:
                      format: date-time
                      type: string
                    sans:
                      description: The first eight.
                      items:
                        type: string
                      type: array
                    serial:
                      type: string
                    sha256:
                      description: The SHA-256 of its DER in hex.
                      type: string
                  required:
                  - sha256
                  type: object
                type: array
              expires:
                description: When its last client certificate expires.
                format: date-time
                type: string
              group:
                type: string
              joined:
                description: When it was put on record under that name.
                format: date-time
                type: string
              node:
                description: Its node name.
                type: string
              proof:
                description: The kind of proof that it showed to join.
                type: string
              recordingSince:
                description: When recording began in this cluster.
                format: date-time
                type: string
              region:
                type: string
              requester:
                description: The username that it asked as.
                type: string
              retired:
                description: Since when its name has not been its own.
                format: date-time
                type: string
              revoked:
                description: When it was revoked.
                format: date-time
                type: string
            required:
            - node
            - joined
            - recordingSince
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        type: object
    served: true
    storage: true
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
    verbs: [get, list, watch]
  - apiGroups: [kube-approver.io]
    resources: [nodeidentities]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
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
    resourceNames: [kubernetes.io/kubelet-serving, kubernetes.io/kube-apiserver-client-kubelet]
    verbs: [approve]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [kube-approver-revoked-nodes]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [kube-approver-exclusive, kube-approver-registration]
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
  name: kube-approver-labels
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
    resourceNames: [kube-approver-labels]
    verbs: [get, update]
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
---
# The approver writes its rules. They are left out here, so that an upgrade keeps them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-approver-tickets
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=confirm,Delete=confirm"}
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
  name: kube-approver-labels
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver-labels}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-approver-tickets
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=confirm,Delete=confirm"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-approver-tickets}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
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
  # deciding.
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
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-approver-exclusive
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=confirm,Delete=confirm"}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [certificatesigningrequests/approval]
        scope: "*"
  matchConditions:
    # By its usual users, or else by its words, as kube-controller-manager can be given any credential.
    - name: by-the-built-in-approver
      expression: >-
        request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:certificate-controller'] ||
        object.?status.?conditions.orValue([]).exists(it, it.?message.orValue('') in
        ['Auto approving kubelet client certificate after SubjectAccessReview.',
        'Auto approving self kubelet client certificate after SubjectAccessReview.'])
  validations:
    - expression: >-
        oldObject.spec.signerName != 'kubernetes.io/kube-apiserver-client-kubelet'
      message: kube-approver decides the kubelets' client certificates in this cluster
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-approver-registration
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=confirm,Delete=confirm"}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [nodes]
        scope: "*"
  matchConditions:
    # A node that signs in through IAM has one of these two, and no kubelet's certificate can have either.
    - name: by-a-node-with-a-certificate
      expression: >-
        request.userInfo.username.startsWith('system:node:') &&
        !('arn' in request.userInfo.?extra.orValue({})) &&
        !('system:bootstrappers' in request.userInfo.?groups.orValue([]))
  validations:
    - expression: >-
        authorizer.group('kube-approver.io').resource('registrations').namespace('kube-system')
        .name(request.userInfo.username.substring(12)).check('use').allowed()
      messageExpression: >-
        'this node has no ticket to register; if its machine belongs in this cluster, run `kube-approver adopt ' +
        request.userInfo.username.substring(12) + '`'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-approver-exclusive
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=confirm,Delete=confirm"}
spec:
  policyName: kube-approver-exclusive
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-approver-registration
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/instance: kube-approver
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
  annotations: {"argocd.argoproj.io/sync-options":"Prune=confirm,Delete=confirm"}
spec:
  policyName: kube-approver-registration
  validationActions: [Deny]
