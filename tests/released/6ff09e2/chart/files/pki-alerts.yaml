# Prometheus rules for `kube-approver pki`, each with a section in docs/alerts.md.
groups:
  - name: kube-approver-pki
    rules:
      - alert: KubeApproverCredentialExpiring
        # Lifetimes run from minutes to years, so this is halfway from when it was due to its expiry.
        expr: |
          max by (cluster, kind, name) (
            (kube_approver_pki_renewal_timestamp_seconds + kube_approver_pki_expiry_timestamp_seconds) / 2 < time()
            and ignoring (kind, name) kube_approver_pki_leader == 1
          )
        labels: {severity: critical}
        annotations:
          summary: The certificate of the {{ $labels.kind }} {{ $labels.name }} is overdue for renewal, and will expire.
          description: Its Ready condition has the cause. An Enrollment that expires needs a new token.
      - alert: KubeApproverCredentialNotReady
        expr: max by (cluster, kind, name) (kube_approver_pki_ready and ignoring (kind, name) kube_approver_pki_leader == 1) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.name }} is not Ready.
          description: Its Ready condition has the cause.
      - alert: KubeApproverPkiNoLeader
        expr: absent(kube_approver_pki_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of `kube-approver pki` is acting, so nothing is renewed.
          description: Look at its pods and their logs.
