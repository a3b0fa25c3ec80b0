# kubectl -n access create secret generic est-token --from-file=token
apiVersion: kube-approver.io/v1alpha1
kind: Enrollment
metadata: {name: corporate, namespace: access}
spec:
  protocol: est
  url: https://est.example
  username: prod
  subject: O=Example,CN=prod
  tokenSecretRef: {name: est-token, key: token}
  secretName: corporate-client
