apiVersion: kube-approver.io/v1alpha1
kind: UserCredential
metadata: {name: ana, namespace: access}
spec:
  user: ana@example.com
  groups: [developers, on-call]
  ttl: 8h
  secretName: ana-kubeconfig
