# As from `kubectl get csr,nodes -o yaml`.
apiVersion: v1
kind: List
items:
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata:
    name: csr-new-node
  spec:
    groups:
    - system:bootstrappers
    - system:bootstrappers:instance:i-0fedcba9876543210
    - system:authenticated
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlJQkFUQ0JxQUlCQURCR01SVXdFd1lEVlFRS0RBeHplWE4wWlcwNmJtOWtaWE14TFRBckJnTlZCQU1NSkhONQpjM1JsYlRwdWIyUmxPbWx3TFRFd0xUQXRNUzAyTG1Wak1pNXBiblJsY201aGJEQlpNQk1HQnlxR1NNNDlBZ0VHCkNDcUdTTTQ5QXdFSEEwSUFCRkR1Y1NuaDNMSk1xV1ZqUEl2dFlGNDhZWTQ2VDdtVHhUZDVsR1hHQk5xWTVjbi8KTE9FT0FYOVhGZ2xIU1p6MlBBcnphTWIyUEZYcXN5VCt5dkUyTEp1Z0FEQUtCZ2dxaGtqT1BRUURBZ05JQURCRgpBaUVBMGtlZFl1UVBmRnFWb2JHQ2E1NXQvOVRSMnIyMlpRT1h0c2pQZURFZU0va0NJQUMzNmFhdFFKZEgzSHNzCmRZdStOZHRvaWVXSjFOeDMzWFhJRCtNa1BKZWIKLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
    signerName: kubernetes.io/kube-apiserver-client-kubelet
    usages:
    - digital signature
    - client auth
    username: system:bootstrap:abcdef
  status: {}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata:
    name: csr-serving
  spec:
    groups:
    - system:nodes
    - system:authenticated
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlJQlhUQ0NBUUlDQVFBd1JqRVZNQk1HQTFVRUNnd01jM2x6ZEdWdE9tNXZaR1Z6TVMwd0t3WURWUVFERENSegplWE4wWlcwNmJtOWtaVHBwY0MweE1DMHdMVEV0TlM1bFl6SXVhVzUwWlhKdVlXd3dXVEFUQmdjcWhrak9QUUlCCkJnZ3Foa2pPUFFNQkJ3TkNBQVJDVU1PUmF4azJnSFdsL2kxZGpjUHlFNXZ6andRSUF2SmNvcGVQaVd1WmsyejcKUjgvSTNveHcvdzljbTRNaElTMnFlOWpSWDF5Y0ZEZnI0VWFoMUFOUW9Gb3dXQVlKS29aSWh2Y05BUWtPTVVzdwpTVEJIQmdOVkhSRUVRREErZ2hocGNDMHhNQzB3TFRFdE5TNWxZekl1YVc1MFpYSnVZV3lIQkFvQUFRV0hCQW9BCkFVMkhCTXNBY1FXSEVDQUJEYmdBQUFBQUFBQUFBQUFBQUFVd0NnWUlLb1pJemowRUF3SURTUUF3UmdJaEFKUjMKRUZ6NWRYTnMwRXdYK256cW9TaXJzSU9PYnhYbjB0KzNwa2tPS3dqU0FpRUFrZGJuanNCcmQ4cTk2d3BlVjhibQpIY0krQ3Qxa2YxZVFDaVhwK09BZUtlWT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
    signerName: kubernetes.io/kubelet-serving
    usages:
    - digital signature
    - server auth
    username: system:node:ip-10-0-1-5.ec2.internal
  status: {}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata:
    name: csr-greedy
  spec:
    groups:
    - system:nodes
    - system:authenticated
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlJQlBUQ0I1QUlCQURCR01SVXdFd1lEVlFRS0RBeHplWE4wWlcwNmJtOWtaWE14TFRBckJnTlZCQU1NSkhONQpjM1JsYlRwdWIyUmxPbWx3TFRFd0xUQXRNUzAxTG1Wak1pNXBiblJsY201aGJEQlpNQk1HQnlxR1NNNDlBZ0VHCkNDcUdTTTQ5QXdFSEEwSUFCTHVPMTdNMzErYkNRRlZwOTBka1h5MmZHejVMSWdDcjdoSzl0WVlYY1hUWW80S0kKMm5mRmc5RkpKbzRFMzRBSmxiTjRweGlRZ1pXSmFlcEwrWVorQnV5Z1BEQTZCZ2txaGtpRzl3MEJDUTR4TFRBcgpNQ2tHQTFVZEVRUWlNQ0NDR0dsd0xURXdMVEF0TVMwMUxtVmpNaTVwYm5SbGNtNWhiSWNFQ2dBQkJqQUtCZ2dxCmhrak9QUVFEQWdOSUFEQkZBaUVBN21SSGVXOE1KVGV0Sk9rY2NGeW44Tm1xeEVRWDlmejBibE03bW0rOVl0RUMKSURISWtDbGRvUVRhTDM4STVhMnpjcXdnS2J4OFdvQ0txRkNqNVg3VHlKYWoKLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
    signerName: kubernetes.io/kubelet-serving
    usages:
    - digital signature
    - server auth
    username: system:node:ip-10-0-1-5.ec2.internal
  status: {}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata:
    name: csr-shared-token
  spec:
    groups:
    - system:bootstrappers
    - system:authenticated
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlJQkFEQ0JxQUlCQURCR01SVXdFd1lEVlFRS0RBeHplWE4wWlcwNmJtOWtaWE14TFRBckJnTlZCQU1NSkhONQpjM1JsYlRwdWIyUmxPbWx3TFRFd0xUQXRNUzAyTG1Wak1pNXBiblJsY201aGJEQlpNQk1HQnlxR1NNNDlBZ0VHCkNDcUdTTTQ5QXdFSEEwSUFCTTNrbHVkVWZSanFjcjVYVHV2THVKemZ4NUQra0FoTjJDRVBMYWw2WUJyY2Q2Z3gKUWNlQ2pBZVhndTdGWVdJQWE2SDhkS2t4ams3Unk0QWNwVEEwOHZ1Z0FEQUtCZ2dxaGtqT1BRUURBZ05IQURCRQpBaUJ0dFBOYThPSEVmNmkrNll0WkV6SHBMU1prdUR3QXNNdERubW5RT1p1RGF3SWdWbVBudGRGN2xoRStSTkFCClAvUEgrWGltbGtKaDBQdFczVlFBSldlUXpJUT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
    signerName: kubernetes.io/kube-apiserver-client-kubelet
    usages:
    - digital signature
    - client auth
    username: system:bootstrap:012345
  status: {}
- apiVersion: v1
  kind: Node
  metadata:
    name: ip-10-0-1-5.ec2.internal
  status:
    conditions:
    - type: Ready
      status: "True"
