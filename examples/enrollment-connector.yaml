# kubectl -n access create secret generic enrollment-token --from-file=token
apiVersion: kube-approver.io/v1alpha1
kind: Enrollment
metadata: {name: central, namespace: access}
spec:
  protocol: connector
  url: https://connector-service.example/v1/runtimes/signingRequests/info
  allowedHosts: [gateway.example]    # a stock Connector Service has its management URLs on gateway.<domain>
  tokenSecretRef: {name: enrollment-token, key: token}
  secretName: central-client
