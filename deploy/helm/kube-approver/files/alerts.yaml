# Prometheus rules, each with a section in docs/alerts.md. Several clusters are told apart by a label `cluster`,
# and a fleet's series have a label `mode` too.
groups:
  - name: kube-approver
    rules:
      - alert: KubeApproverGateOpen
        # It does not wait, and lasts through a restart, while the gauge is absent.
        expr: max by (cluster) (max_over_time(kube_approver_gate_open[2m])) == 1
        labels: {severity: critical}
        annotations:
          summary: The built-in approver can approve nodes, so anyone with a bootstrap token can join as any node.
          description: Run `kube-approver doctor`. `kubeadm upgrade` restores its bindings, and `exclusive` outlasts that.
      - alert: KubeApproverRegistrationOpen
        expr: max by (cluster) (max_over_time(kube_approver_registration_open[2m])) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The key of a machine that is gone can register a Node, and be sent pods.
          description: Run `kube-approver doctor`, which says what has become of the policy kube-approver-registration.
      - alert: KubeApproverTicketsFailing
        expr: max by (cluster) (avg_over_time(kube_approver_tickets_failing[2m])) > 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: kube-approver cannot give out tickets, so an honest node may be unable to register.
          description: Its log says why, and names any missing right. Run `kube-approver doctor`.
      - alert: KubeApproverAttackRefused
        # No honest kubelet is refused for these reasons. A node that renews is not new, so EC2 must know it.
        expr: |
          time() - max by (cluster, reason) (
            max_over_time(kube_approver_last_refusal_timestamp_seconds{
              reason=~"RequesterMismatch|SanNotOwned|SanReserved|IpNotAllowed|BadSubject|BadUsages|ForbiddenSan|MalformedRequest|CredentialUnknown|Revoked"
            }[30m])
            or max_over_time(kube_approver_last_refusal_timestamp_seconds{kind="renewal",reason="InstanceNotFound"}[30m])
          ) < 30 * 60
        labels: {severity: critical}
        annotations:
          summary: Someone asked for a node's certificate that is not theirs, and was refused as {{ $labels.reason }}.
          description: See `kubectl get events -n default --field-selector reason={{ $labels.reason }}`.
      - alert: KubeApproverNodesWaiting
        # In a long scale-up some node is always waiting, but none for long.
        expr: |
          max by (cluster) (kube_approver_waiting_nodes and kube_approver_leader == 1 and kube_approver_oldest_pending_seconds > 30) > 0
        for: 90s
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} nodes are waiting for a certificate, and `kubeadm join` gives up after five minutes.'
          description: Run `kube-approver check` for the reason. Delete the request if nobody is waiting for it.
      - alert: KubeApproverRenewalHeld
        # A kubelet replaces a pending request every 15 minutes, and that must not start the wait afresh.
        expr: max by (cluster, reason) (max_over_time(kube_approver_refused_renewals[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A running node's renewal is refused as {{ $labels.reason }}.
          description: The node drops out when its certificate expires. Run `kube-approver check`.
      - alert: KubeApproverAwsFailing
        expr: |
          sum by (cluster, operation, account, region) (rate(kube_approver_aws_requests_total{outcome!="success"}[5m]))
          / sum by (cluster, operation, account, region) (rate(kube_approver_aws_requests_total[5m])) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most {{ $labels.operation }} calls fail{{ with $labels.account }} in the account {{ . }}{{ end }}, so nodes cannot join.
          description: Run `kube-approver doctor`.
      - alert: KubeApproverMachinesOutOfSight
        expr: avg by (cluster) (avg_over_time(kube_approver_cluster_api_synced[2m])) < 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: kube-approver cannot see its Cluster in the management cluster, so nodes can neither join nor renew.
          description: Its log names the watch that fails. After `clusterctl move`, run it where the Cluster is now.
      - alert: KubeApproverReservedOutOfSight
        expr: avg by (cluster) (avg_over_time(kube_approver_reserved_synced[2m])) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: kube-approver cannot read which names are the API server's, so it holds some serving requests.
          description: Its log names the read that fails, and any missing right.
      - alert: KubeApproverNodeChecksFailing
        expr: max by (cluster) (avg_over_time(kube_approver_node_checks_failing[2m])) > 0.5
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Nodes cannot be verified, so new ones get no labels and a false one goes unreported.
          description: The approver's log says why, and names any missing right.
      - alert: KubeApproverBypassed
        expr: sum by (cluster) (increase(kube_approver_approved_by_others_total{mode!="dry-run"}[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Someone else approved a kubelet's certificate request.
          description: An upgrade may have restored the built-in approver. Run `kube-approver doctor`.
      - alert: KubeApproverAuditViolation
        expr: |
          time() - max by (cluster, reason) (max_over_time(kube_approver_last_audit_violation_timestamp_seconds[30m]))
          < 30 * 60
        labels: {severity: critical}
        annotations:
          summary: A certificate was approved that these rules refuse as {{ $labels.reason }}.
          description: See `kubectl get events -n default --field-selector reason=AuditViolation`.
      - alert: KubeApproverDeadNodeKeyInUse
        expr: |
          time() - max by (cluster) (
            max_over_time(kube_approver_last_refusal_timestamp_seconds{reason="CredentialMismatch"}[30m])
          ) < 30 * 60
        labels: {severity: critical}
        annotations:
          summary: Someone asked for a node's certificate with the key of an earlier instance.
          description: >-
            See `kubectl get events -n default --field-selector reason=CredentialMismatch`. That key can read the
            Secrets of the node that has its name now. Drain and terminate that node, and then run
            `kube-approver revoke EARLIER-INSTANCE --force --evict`.
      - alert: KubeApproverUnverifiedNode
        # A new leader takes two minutes to find it again.
        expr: max by (cluster, reason) (max_over_time(kube_approver_unverified_nodes[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A Node disagrees with the source of identity, as {{ $labels.reason }}.
          description: >-
            See `kubectl get events -n default --field-selector reason={{ $labels.reason }}`. If its machine has ended,
            a taint keeps new pods off it, and `kube-approver revoke NODE --evict` takes away those that it has.
      - alert: KubeApproverAddressDisputed
        expr: max by (cluster) (max_over_time(kube_approver_disputed_nodes[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Node reports a name or an address that another Node reports too.
          description: See `kubectl get events -n default --field-selector reason=AddressDisputed`.
      - alert: KubeApproverRevocationLifted
        # The second half compares with the time before an outage of up to a day, as a restore of etcd brings.
        expr: |
          max by (cluster) (kube_approver_revoked_nodes) < max by (cluster) (max_over_time(kube_approver_revoked_nodes[30m]))
          or max by (cluster) (kube_approver_revoked_nodes)
            < last_over_time(max by (cluster) (kube_approver_revoked_nodes)[1d:1m] offset 30m)
        labels: {severity: critical}
        annotations:
          summary: A node name is no longer revoked, so its certificates can write again.
          description: >-
            If nobody ran `revoke --undo`, the list was deleted or etcd was restored. The approver's log has a line for
            each revoked name. Revoke those that `kube-approver revoke --list` lacks.
      - alert: KubeApproverNoLeader
        # The second part finds one cluster among several, for a day after its last sample. A fleet's clusters come and
        # go, so the third takes only those that it still has.
        expr: |
          absent(kube_approver_leader == 1 or kube_approver_fleet_synced)
          or (count by (cluster) (last_over_time(kube_approver_leader{cluster!="",mode=""}[1d]))
            unless count by (cluster) (kube_approver_leader == 1))
          or max by (cluster) (kube_approver_leader{mode="enforce"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of kube-approver is deciding.
          description: Nodes can neither join nor renew. Look at its pods and their logs.
      - alert: KubeApproverFleetDown
        # The second half finds a fleet that has stopped, for a day after its last sample.
        expr: |
          max by (namespace, job) (kube_approver_fleet_synced) == 0
          or (count by (namespace, job) (last_over_time(kube_approver_fleet_synced[1d]))
            unless count by (namespace, job) (kube_approver_fleet_synced))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of a fleet runs and sees its management cluster, so no node of its clusters can join or renew.
          description: Look at its pods and their logs. `kube-approver lift --cluster NAMESPACE/NAME` opens one gate.
      - alert: KubeApproverClusterNotAsLabelled
        expr: max by (cluster, state) (kube_approver_cluster_state{state!~"Enforcing|DryRun|Provisioning|Paused"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The fleet cannot do for {{ $labels.cluster }} what its label asks, as {{ $labels.state }}.
          description: The Events of that Cluster give the cause, and so does `kube-approver doctor`.
      - alert: KubeApproverNotSynced
        # A watch that keeps failing is synced for moments in between.
        expr: avg_over_time(kube_approver_synced[2m]) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A replica of kube-approver cannot see the cluster, so it cannot lead.
          description: Its log names the watch that fails, and any missing right.
      - alert: KubeApproverUnreadableObject
        expr: max by (cluster, resource) (kube_approver_unreadable_objects) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Some {{ $labels.resource }} cannot be read.
          description: Such a CSR is never judged, such a Node counts as Ready, and such a record holds its instance.
      - alert: KubeApproverIgnoredRequestsPending
        expr: max by (cluster) (kube_approver_ignored_pending_requests and kube_approver_leader == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests that kube-approver ignores are pending, and nothing else serves them.
          description: Run `kube-approver check`. Take the node out of ignoreNodes, or give it another approver.
