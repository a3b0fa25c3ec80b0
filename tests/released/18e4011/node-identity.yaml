apiVersion: kube-approver.io/v1alpha1
kind: NodeIdentity
metadata:
  name: i-0123456789abcdef0
spec:
  node: ip-10-0-1-5.ec2.internal
  account: "123456789012"
  region: us-east-1
  group: workers
  proof: Attestation
  requester: system:bootstrap:abcdef
  allowedBy: asg "workers"
  joined: "2026-03-01T09:00:04Z"
  recordingSince: "2026-01-15T12:00:00Z"
  expires: "2027-03-01T09:00:04Z"
  retired: "2026-06-02T10:05:00Z"
  revoked: "2026-06-02T09:30:00Z"
  certificates:
    - sha256: 5f1d0c3a9be24877a1c6d2f08e4b7a935c60de11f2a8b3c47d9e0615a2b3c4d5
      kind: bootstrap
      csr: join-x7k2p
      serial: 3c9a41d07be25f6810aa93d2c4e7f051
      notBefore: "2026-03-01T08:55:04Z"
      notAfter: "2027-03-01T09:00:04Z"
      approvedBy: kube-approver
    - sha256: a07e93b1c5d84f2260be7c19d3a5f48e0b6c2d71e9f03a584c1b6d27e8f90a3b
      kind: serving
      csr: csr-9qf4d
      serial: e1b7720c4a9d35f8061c2be49a7d3f10
      notBefore: "2026-03-01T08:55:09Z"
      notAfter: "2027-03-01T09:00:09Z"
      sans: [ip-10-0-1-5.ec2.internal, 10.0.1.5]
      approvedBy: kube-approver
  awaited:
    - {kind: serving, csr: csr-m2v8c, uid: 6b0e2f7c-41d9-4a53-9c18-7e5a3d20f4b6, approved: "2026-06-02T09:29:59Z"}
