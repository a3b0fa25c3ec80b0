apiVersion: kube-approver.io/v1alpha1
kind: NodeIdentity
metadata:
  name: i-00a00000000000000
spec:
  account: "123456789012"
  allowedBy: asg "workers"
  certificates:
  - approvedBy: kube-approver
    csr: csr-038ef2858421
    kind: bootstrap
    notAfter: "2027-12-27T10:30:42Z"
    notBefore: "2026-12-27T10:30:42Z"
    serial: 79d93bd2351387ed2b99fd5807784f04
    sha256: 32aeb0bb69a0cc18adc0ae293a81ae95dbae43fa64ffdcd5fdc0ef664f44d365
  - approvedBy: kube-approver
    csr: csr-8c701680ccfd
    kind: renewal
    notAfter: "2027-12-27T10:30:42Z"
    notBefore: "2026-12-27T10:30:42Z"
    serial: ddd5914b85206a7626b059ceee4ae23e
    sha256: a8bc9f9d35253cf696c06f6b2aa0ee17b191bbfe158a8da551f42a12504567ea
  - approvedBy: kube-approver
    csr: csr-a17e2ad5cc9a
    kind: serving
    notAfter: "2027-12-27T10:30:42Z"
    notBefore: "2026-12-27T10:30:42Z"
    sans:
    - ip-10-0-0-4.ec2.internal
    - 10.0.0.4
    serial: f5a9ac047c23c78bac751d95e3d3a950
    sha256: e370ba7fd6f1970ac6f27c1d0681f90363e7344685f02b734042facb23147274
  expires: "2027-12-27T10:30:42Z"
  group: workers
  joined: "2026-12-27T10:35:42.368888296Z"
  node: ip-10-0-0-4.ec2.internal
  proof: InstanceToken
  recordingSince: "2026-12-27T10:35:41.30247294Z"
  region: us-east-1
  requester: system:bootstrap:abcdef
  revoked: "2026-12-27T10:35:45.210243643Z"
---
apiVersion: kube-approver.io/v1alpha1
kind: NodeIdentity
metadata:
  name: i-00a00000000000001
spec:
  account: "123456789012"
  allowedBy: asg "workers"
  certificates:
  - approvedBy: kube-approver
    csr: csr-6a4080314dfa
    kind: bootstrap
    notAfter: "2027-12-27T10:30:42Z"
    notBefore: "2026-12-27T10:30:42Z"
    serial: b5f6ad715a4421b4d893f06e5258f36b
    sha256: 551bfe0a999e5585a7ac970a923a1209f67bdce5df233993aabd8770580fa621
  - approvedBy: kube-approver
    csr: csr-8395f442ab80
    kind: renewal
    notAfter: "2027-12-27T10:30:43Z"
    notBefore: "2026-12-27T10:30:43Z"
    serial: 4f897458b216a40cf8c701a6f4db9de
    sha256: aadfa83308e83942de4e4dc8a39b9cbd31495e0718137f56daedd33ba3822be6
  - approvedBy: kube-approver
    csr: csr-29c6fbd3bef5
    kind: serving
    notAfter: "2027-12-27T10:30:43Z"
    notBefore: "2026-12-27T10:30:43Z"
    sans:
    - ip-10-0-0-5.ec2.internal
    - 10.0.0.5
    serial: 4d87d123020efa74776948a8a016e4e
    sha256: a899b4939aff9f12f946b1fd2e48507a5838dce6e3f2aab39d4334dbcffffc4a
  expires: "2027-12-27T10:30:43Z"
  group: workers
  joined: "2026-12-27T10:35:42.819127447Z"
  node: ip-10-0-0-5.ec2.internal
  proof: InstanceToken
  recordingSince: "2026-12-27T10:35:41.30247294Z"
  region: us-east-1
  requester: system:bootstrap:abcdef
---
apiVersion: v1
data:
  32aeb0bb69a0cc18adc0ae293a81ae95dbae43fa64ffdcd5fdc0ef664f44d365: i-00a00000000000000
    2027-12-27T10:30:42Z
  a8bc9f9d35253cf696c06f6b2aa0ee17b191bbfe158a8da551f42a12504567ea: i-00a00000000000000
    2027-12-27T10:30:42Z
kind: ConfigMap
metadata:
  annotations:
    helm.sh/resource-policy: keep
    meta.helm.sh/release-name: lab
    meta.helm.sh/release-namespace: kube-system
  labels:
    app.kubernetes.io/component: identities
    app.kubernetes.io/instance: lab
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: kube-approver
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: kube-approver-0.1.0
  name: kube-approver-revoked
  namespace: kube-system
