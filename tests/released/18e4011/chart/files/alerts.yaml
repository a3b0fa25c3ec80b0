# Prometheus rules. If one Prometheus holds several clusters, add your cluster label to each `by`.
groups:
  - name: kube-approver
    rules:
      - alert: KubeApproverNodesWaiting
        # In a long scale-up some node is always waiting, but none for long.
        expr: |
          max(kube_approver_waiting_nodes and kube_approver_leader == 1 and kube_approver_oldest_pending_seconds > 30) > 0
        for: 90s
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} nodes are waiting for a certificate, and `kubeadm join` gives up after five minutes.'
          description: Run `kube-approver check` for the reason. Delete the request if nobody is waiting for it.
      - alert: KubeApproverRenewalHeld
        # The second half catches the first hold for a reason, whose series has no earlier sample.
        expr: |
          sum by (reason) (
            increase(kube_approver_decisions_total{kind="renewal",verdict=~"hold|deny"}[30m]) > 0
            or (kube_approver_decisions_total{kind="renewal",verdict=~"hold|deny"}
              unless kube_approver_decisions_total{kind="renewal",verdict=~"hold|deny"} offset 30m)
          )
          and on () max(max_over_time(kube_approver_pending_requests[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A running node's renewal is refused as {{ $labels.reason }}.
          description: The node drops out when its certificate expires. Run `kube-approver check`.
      - alert: KubeApproverAwsFailing
        expr: |
          sum by (operation, account, region) (rate(kube_approver_aws_requests_total{outcome!="success"}[5m]))
          / sum by (operation, account, region) (rate(kube_approver_aws_requests_total[5m])) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most {{ $labels.operation }} calls fail{{ with $labels.account }} in the account {{ . }}{{ end }}, so nodes cannot join.
          description: Run `kube-approver doctor`.
      - alert: KubeApproverBypassed
        expr: sum(increase(kube_approver_approved_by_others_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Someone else approved a kubelet's certificate request.
          description: An upgrade may have restored the built-in approver. Run `kube-approver doctor`.
      - alert: KubeApproverAuditViolation
        expr: |
          sum by (reason) (
            increase(kube_approver_audit_violations_total[30m]) > 0
            or (kube_approver_audit_violations_total unless kube_approver_audit_violations_total offset 30m)
          )
        labels: {severity: critical}
        annotations:
          summary: A certificate was approved that these rules refuse as {{ $labels.reason }}.
          description: See `kubectl get events -n default --field-selector reason=AuditViolation`.
      - alert: KubeApproverDeadNodeKeyInUse
        expr: |
          sum(
            increase(kube_approver_decisions_total{reason="CredentialMismatch"}[30m]) > 0
            or (kube_approver_decisions_total{reason="CredentialMismatch"}
              unless kube_approver_decisions_total{reason="CredentialMismatch"} offset 30m)
          )
        labels: {severity: critical}
        annotations:
          summary: Someone asked for a node's certificate with the key of an earlier instance.
          description: See `kubectl get events -n default --field-selector reason=CredentialMismatch`, and revoke it.
      - alert: KubeApproverNoLeader
        expr: absent(kube_approver_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of kube-approver is deciding.
          description: Nodes can neither join nor renew. Look at its pods and their logs.
      - alert: KubeApproverNotSynced
        # A watch that keeps failing is synced for moments in between.
        expr: avg_over_time(kube_approver_synced[2m]) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A replica of kube-approver cannot see the cluster, so it cannot lead.
          description: Its log names the watch that fails, and any missing right.
      - alert: KubeApproverUnreadableObject
        expr: max by (resource) (kube_approver_unreadable_objects) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Some {{ $labels.resource }} cannot be read.
          description: Such a CSR is never judged, such a Node counts as Ready, and such a record holds its instance.
      - alert: KubeApproverIgnoredRequestsPending
        expr: max(kube_approver_ignored_pending_requests and kube_approver_leader == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests that kube-approver ignores are pending, and nothing else serves them.
          description: Run `kube-approver check`. Take the node out of ignoreNodes, or give it another approver.
