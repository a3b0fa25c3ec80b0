ignoreNodes: [fargate-*, mi-*]
aws:
  region: us-east-1
  vpcIds: [vpc-0aaa1111]
  domains: [corp.example]
  clusterId: prod
  nodeRoles: [arn:aws:iam::123456789012:role/nodes]
  allow:
    - asg: workers
    - asgPattern: gpu-*
      allowSharedToken: true
    - asgTags: {kubernetes.io/cluster/prod: owned}
    - instanceProfile: arn:aws:iam::123456789012:instance-profile/control-plane
    - instanceProfile: arn:aws:iam::123456789012:instance-profile/karpenter
      instanceTags: {karpenter.sh/nodepool: default}
