# Untried on Talos itself: see docs/static.md.
profile: kubeadm
config:
  cloud: static
  # Every machine has the same bootstrap token, so joins are left to the built-in approver.
  signers: serving
  static:
    machines:
      - {name: talos-cp-1, addresses: [192.0.2.11]}
      - {name: talos-worker-1, addresses: [192.0.2.21]}
