apiVersion: kube-approver.io/v1alpha1
kind: NodeIdentity
metadata:
  name: i-00a00000000000000
spec:
  account: '123456789012'
  allowedBy: asg "workers"
  certificates:
  - approvedBy: kube-approver
    csr: csr-5f6d63fbe5a4
    kind: bootstrap
    notAfter: '2027-12-31T07:58:12Z'
    notBefore: '2026-12-31T07:58:12Z'
    serial: 51efcf10b7f34803fe0617cfd96600a3
    sha256: 2807ab1e2fd340906164ed8fc0f08215987579358bcd62831fe2b9d615d44390
  - approvedBy: kube-approver
    csr: csr-45708e4343e5
    kind: renewal
    notAfter: '2027-12-31T07:58:12Z'
    notBefore: '2026-12-31T07:58:12Z'
    serial: ceeae7aa03f3cbe361635cae0238ff3e
    sha256: d490b5687a01ee101f0025ae165cb7e9abd5334b64944f9aaf66a191e166c237
  expires: '2027-12-31T07:58:12Z'
  group: workers
  joined: '2026-12-31T08:03:12.381752838Z'
  node: ip-10-0-0-4.ec2.internal
  proof: InstanceToken
  recordingSince: '2026-12-31T08:03:11.334360459Z'
  region: us-east-1
  requester: system:bootstrap:abcdef
  revoked: '2026-12-31T08:03:13.546889572Z'
---
apiVersion: kube-approver.io/v1alpha1
kind: NodeIdentity
metadata:
  name: i-00a00000000000001
spec:
  account: '123456789012'
  allowedBy: asg "workers"
  certificates:
  - approvedBy: kube-approver
    csr: csr-f11dfe672ff3
    kind: bootstrap
    notAfter: '2027-12-31T07:58:12Z'
    notBefore: '2026-12-31T07:58:12Z'
    serial: 6d8efc95964ffad9af3d75ef01f58be4
    sha256: 322b9cc50c98d1b9419ec52aa8ce0a1c2bb55c625a499814f1c212a7fb317120
  - approvedBy: kube-approver
    csr: csr-3f8ef2adb102
    kind: renewal
    notAfter: '2027-12-31T07:58:12Z'
    notBefore: '2026-12-31T07:58:12Z'
    serial: 6da4d42ea6a5b4cc789534130e31186b
    sha256: e1d5bea616fd8e32f38a2df17a103fbc2be04af6a88d13945a3428359910ed60
  expires: '2027-12-31T07:58:12Z'
  group: workers
  joined: '2026-12-31T08:03:12.649703639Z'
  node: ip-10-0-0-5.ec2.internal
  proof: InstanceToken
  recordingSince: '2026-12-31T08:03:11.334360459Z'
  region: us-east-1
  requester: system:bootstrap:abcdef
---
apiVersion: kube-approver.io/v1alpha1
kind: NodeIdentity
metadata:
  annotations:
    kube-approver.io/standing: '{"adopted":"2026-12-31T08:03:14.537431049Z","adoptedBy":"admin","open":true}'
  name: i-00a00000000000002
spec:
  account: '123456789012'
  allowedBy: asg "workers"
  certificates:
  - approvedBy: kube-approver
    csr: csr-7caa2483090a
    kind: bootstrap
    notAfter: '2027-12-31T07:58:13Z'
    notBefore: '2026-12-31T07:58:13Z'
    serial: 5dcd5185ecd228d9475c1ec7d25c5ec9
    sha256: 344e38dcd9ce634ed0ff05c29765a349627ed86923f1bb66c4cd2e9a30e91647
  - approvedBy: kube-approver
    csr: csr-ee98fa64ffe2
    kind: renewal
    notAfter: '2027-12-31T07:58:13Z'
    notBefore: '2026-12-31T07:58:13Z'
    serial: 1a17433812113f637d0507f5f8453c30
    sha256: 12da4206677a5a886601361897ae74abd508fb20766dfbc8e8efd04d8984e627
  expires: '2027-12-31T07:58:13Z'
  group: workers
  joined: '2026-12-31T08:03:13.127558348Z'
  node: ip-10-0-0-6.ec2.internal
  proof: InstanceToken
  recordingSince: '2026-12-31T08:03:11.334360459Z'
  region: us-east-1
  requester: system:bootstrap:abcdef
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    ip-10-0-0-4.ec2.internal/revoked: '{"at":"2026-12-31T08:03:13.546889572Z","by":"admin","cordoned":true,"machines":["i-00a00000000000000"],"reason":"drill"}'
  labels:
    app.kubernetes.io/managed-by: kube-approver
  name: kube-approver-revoked-nodes
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username.startsWith('system:node:')
    name: by-a-node
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - '*'
      apiVersions:
      - '*'
      operations:
      - '*'
      resources:
      - '*/*'
      scope: '*'
  validations:
  - expression: '!(request.userInfo.username in [''system:node:ip-10-0-0-4.ec2.internal''])'
    message: this node is revoked
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    kube-approver.io/policy-uid: 3754a9e1-6d2a-4a9c-ad28-6082dfb01224
  labels:
    app.kubernetes.io/managed-by: kube-approver
  name: kube-approver-revoked-nodes
spec:
  policyName: kube-approver-revoked-nodes
  validationActions:
  - Deny
