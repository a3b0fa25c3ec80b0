# promtool test rules deploy/monitoring/alerts.test.yaml
rule_files: [../helm/kube-approver/files/alerts.yaml]
evaluation_interval: 30s
tests:
  # Healthy: a long scale-up, a standby's stale view, a few failed calls, and a renewal that was refused for a
  # moment while another request stays pending. No alert fires at any time.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_leader{pod="a"}', values: 1x20}
      - {series: 'kube_approver_leader{pod="b"}', values: 0x20}
      - {series: 'kube_approver_oldest_pending_seconds{pod="a"}', values: 0x20}
      - {series: 'kube_approver_oldest_pending_seconds{pod="b"}', values: 0+60x20}
      - {series: 'kube_approver_pending_requests{pod="a"}', values: 1x20}
      - {series: 'kube_approver_gate_open{pod="a"}', values: 0x20}
      - {series: 'kube_approver_revoked_nodes{pod="a"}', values: 1x20}
      - {series: 'kube_approver_refused_renewals{reason="Unavailable"}', values: _ 1x2 0x16}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="renewal",reason="Unavailable"}', values: _ 60x19}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="bootstrap",reason="InstanceNotFound"}', values: 0+60x20}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="serving",reason="InstanceNotFound"}', values: 0+60x20}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="bootstrap",reason="InstanceNotAllowed"}', values: 0+60x20}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="bootstrap",reason="NodeExists"}', values: 0+60x20}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="serving",reason="InstanceNotActive"}', values: 0+60x20}
      # These are from long before Prometheus first saw them.
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="serving",reason="SanNotOwned"}', values: -9000x20}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="serving",reason="CredentialMismatch"}', values: -9000x20}
      - {series: 'kube_approver_last_audit_violation_timestamp_seconds{reason="SanNotOwned"}', values: -9000x20}
      - {series: 'kube_approver_aws_requests_total{operation="DescribeInstances",outcome="success"}', values: 0+9x20}
      - {series: 'kube_approver_aws_requests_total{operation="DescribeInstances",outcome="throttled"}', values: 0+1x20}
      - {series: kube_approver_approved_by_others_total, values: 0x20}
      - {series: 'kube_approver_waiting_nodes{pod="a"}', values: 100x20}
      - {series: 'kube_approver_waiting_nodes{pod="b"}', values: 1x20}
      - {series: 'kube_approver_synced{pod="a"}', values: 1x13 0 1x5}
      - {series: 'kube_approver_cluster_api_synced{pod="a"}', values: 1x13 0 1x5}
      - {series: 'kube_approver_reserved_synced{pod="a"}', values: 1x13 0 1x5}
      - {series: 'kube_approver_node_checks_failing{pod="a"}', values: 0x13 1 1 0x4}
      - {series: 'kube_approver_unverified_nodes{reason="NoMachine"}', values: 0x20}
      - {series: 'kube_approver_unreadable_objects{pod="a",resource="nodes"}', values: 0x20}
      - {series: 'kube_approver_ignored_pending_requests{pod="a"}', values: 1x8 0 1x7 0x2}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
  # A node that is held from the start is reported with half of `kubeadm join`'s five minutes to spare. An
  # abandoned request is not.
  - interval: 30s
    input_series:
      - {series: 'kube_approver_leader{pod="a"}', values: 1x40}
      - {series: 'kube_approver_oldest_pending_seconds{pod="a"}', values: 1+30x40}
      - {series: 'kube_approver_waiting_nodes{pod="a"}', values: 1x29 0x10}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 2m30s, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 17m, exp_samples: []}
  # Everything is wrong.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_leader{pod="a"}', values: 1x15 0x5}
      - {series: 'kube_approver_oldest_pending_seconds{pod="a"}', values: 0+60x20}
      - {series: 'kube_approver_gate_open{pod="a"}', values: 1x20}
      - {series: 'kube_approver_refused_renewals{reason="NodeMissing"}', values: _ 1x6 0 1x11}
      - {series: 'kube_approver_aws_requests_total{operation="DescribeInstances",outcome="forbidden"}', values: 0+9x20}
      - {series: kube_approver_approved_by_others_total, values: 0 1x19}
      - {series: 'kube_approver_last_audit_violation_timestamp_seconds{reason="SanNotOwned"}', values: _ 60x19}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="serving",reason="CredentialMismatch"}', values: _ 60x19}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{kind="serving",reason="SanNotOwned"}', values: _ 60x19}
      - {series: 'kube_approver_waiting_nodes{pod="a"}', values: 1x20}
      - {series: 'kube_approver_synced{pod="b"}', values: 0x20}
      - {series: 'kube_approver_reserved_synced{pod="a"}', values: 0x20}
      - {series: 'kube_approver_node_checks_failing{pod="a"}', values: 1x20}
      - {series: 'kube_approver_cluster_api_synced{pod="a"}', values: 0x20}
      - {series: 'kube_approver_unverified_nodes{reason="NoMachine"}', values: 0x11 1 0x7}
      - {series: 'kube_approver_unreadable_objects{pod="a",resource="nodes"}', values: 1x20}
      - {series: 'kube_approver_ignored_pending_requests{pod="a"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KubeApproverGateOpen"}', value: 1}
          - {labels: '{alertname="KubeApproverAttackRefused"}', value: 1}
          - {labels: '{alertname="KubeApproverNodesWaiting"}', value: 1}
          - {labels: '{alertname="KubeApproverRenewalHeld"}', value: 1}
          - {labels: '{alertname="KubeApproverAwsFailing"}', value: 1}
          - {labels: '{alertname="KubeApproverMachinesOutOfSight"}', value: 1}
          - {labels: '{alertname="KubeApproverReservedOutOfSight"}', value: 1}
          - {labels: '{alertname="KubeApproverNodeChecksFailing"}', value: 1}
          - {labels: '{alertname="KubeApproverUnverifiedNode"}', value: 1}
          - {labels: '{alertname="KubeApproverBypassed"}', value: 1}
          - {labels: '{alertname="KubeApproverAuditViolation"}', value: 1}
          - {labels: '{alertname="KubeApproverDeadNodeKeyInUse"}', value: 1}
          - {labels: '{alertname="KubeApproverNotSynced"}', value: 1}
          - {labels: '{alertname="KubeApproverUnreadableObject"}', value: 1}
          - {labels: '{alertname="KubeApproverIgnoredRequestsPending"}', value: 1}
      - expr: count(ALERTS{alertstate="firing",alertname="KubeApproverNoLeader"})
        eval_time: 19m
        exp_samples: [{labels: '{}', value: 1}]
  # One event each, a minute before the approver restarts. Each alert fires at once, and lasts its 30 minutes. The same
  # event after the restart, from a pod with the same labels, fires it again.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_leader{pod="a"}', values: 1x50}
      - {series: 'kube_approver_approved_by_others_total{pod="a"}', values: 0x4 1 stale 0x33 1x9}
      - {series: 'kube_approver_last_audit_violation_timestamp_seconds{pod="a",reason="BadSubject"}', values: &once _x5 300 stale _x34 2460x9}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{pod="a",kind="renewal",reason="CredentialMismatch"}', values: *once}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{pod="a",kind="renewal",reason="CredentialUnknown"}', values: *once}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{pod="a",kind="renewal",reason="InstanceNotFound"}', values: *once}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{pod="a",kind="bootstrap",reason="RequesterMismatch"}', values: *once}
      - {series: 'kube_approver_last_refusal_timestamp_seconds{pod="a",kind="bootstrap",reason="BadSubject"}', values: *once}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples: &refused
          - {labels: '{alertname="KubeApproverAttackRefused"}', value: 4}
          - {labels: '{alertname="KubeApproverDeadNodeKeyInUse"}', value: 1}
          - {labels: '{alertname="KubeApproverAuditViolation"}', value: 1}
          - {labels: '{alertname="KubeApproverBypassed"}', value: 1}
      - {expr: *firing, eval_time: 33m, exp_samples: *refused}
      - {expr: *firing, eval_time: 37m, exp_samples: []}
      - {expr: *firing, eval_time: 42m, exp_samples: *refused}
  # One cluster's gate opens and is shut again, and another's approver goes away.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_leader{cluster="a"}', values: 1x20}
      - {series: 'kube_approver_gate_open{cluster="a"}', values: 0x4 1 stale 1 0x10}
      - {series: 'kube_approver_leader{cluster="b"}', values: 1x10 stale}
      - {series: 'kube_approver_gate_open{cluster="b"}', values: 0x10 stale}
    promql_expr_test:
      - expr: &where 'count by (alertname, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: &open [{labels: '{alertname="KubeApproverGateOpen",cluster="a"}', value: 1}]
      - {expr: *where, eval_time: 6m30s, exp_samples: *open}
      - {expr: *where, eval_time: 10m, exp_samples: []}
      - {expr: *where, eval_time: 14m, exp_samples: [{labels: '{alertname="KubeApproverNoLeader",cluster="b"}', value: 1}]}
  # Revoking more, a standby that lags and a restart lift nothing.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_revoked_nodes{pod="a"}', values: 0x4 1x4 2x20 stale}
      - {series: 'kube_approver_revoked_nodes{pod="b"}', values: 0x5 1x4 2x19 stale}
      - {series: 'kube_approver_revoked_nodes{pod="c"}', values: _x35 2x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertname="KubeApproverRevocationLifted"}[2h])', eval_time: 70m, exp_samples: []}
  # A name is lost while the approver runs, and the alert ends when it is revoked again.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_revoked_nodes{pod="a"}', values: 2x4 1x4 2x4}
    promql_expr_test:
      - {expr: &lifted 'count(ALERTS{alertstate="firing",alertname="KubeApproverRevocationLifted"})', eval_time: 5m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: *lifted, eval_time: 11m, exp_samples: []}
  # A name is lost in a restore that takes three hours, after which there are new pods.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_revoked_nodes{pod="a"}', values: 1x10}
      - {series: 'kube_approver_revoked_nodes{pod="b"}', values: _x190 0x60}
    promql_expr_test:
      - {expr: *lifted, eval_time: 191m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: *lifted, eval_time: 215m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: *lifted, eval_time: 225m, exp_samples: []}
  # A policy that is put back at once, and one failed write of the tickets, fire nothing. What lasts does.
  - interval: 1m
    input_series:
      - {series: kube_approver_leader, values: 1x30}
      - {series: kube_approver_registration_open, values: 0x4 1 0x9 1x15}
      - {series: kube_approver_tickets_failing, values: 0x4 1 0x9 1x15}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[15m])', eval_time: 15m, exp_samples: []}
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="KubeApproverRegistrationOpen"}', value: 1}
          - {labels: '{alertname="KubeApproverTicketsFailing"}', value: 1}
  # Two Nodes that swap their addresses fire nothing, and a dispute that lasts does.
  - interval: 1m
    input_series:
      - {series: kube_approver_leader, values: 1x30}
      - {series: kube_approver_disputed_nodes, values: 0x4 2 1 0x8 1x15}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[15m])', eval_time: 15m, exp_samples: []}
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 22m
        exp_samples: [{labels: '{alertname="KubeApproverAddressDisputed"}', value: 1}]
  # A fleet with no Cluster, then with one that is provisioned for long, one in a dry run and one that is deleted.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_fleet_synced{pod="a"}', values: 1x60}
      - {series: 'kube_approver_cluster_state{cluster="a/new",state="Provisioning"}', values: _x5 1x55}
      - {series: 'kube_approver_leader{cluster="a/dry",mode="dry-run"}', values: _x5 1x55}
      - {series: 'kube_approver_approved_by_others_total{cluster="a/dry",mode="dry-run"}', values: _x5 0+1x55}
      - {series: 'kube_approver_leader{cluster="a/old",mode="enforce"}', values: _x5 1x10 stale}
      - {series: 'kube_approver_gate_open{cluster="a/old",mode="enforce"}', values: _x5 0x10 stale}
      - {series: 'kube_approver_revoked_nodes{cluster="a/old",mode="enforce"}', values: _x5 2x10 stale}
      - {series: 'kube_approver_cluster_state{cluster="a/old",state="Enforcing"}', values: _x5 1x10 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}
  # Of a fleet's clusters, one is bypassed, one loses its leader and one has a bad Secret. Then the fleet stops.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_fleet_synced{job="fleet"}', values: 1x20 stale}
      - {series: 'kube_approver_leader{cluster="other"}', values: 1x60}
      - {series: 'kube_approver_leader{cluster="a/x",mode="enforce"}', values: 1x20 stale}
      - {series: 'kube_approver_approved_by_others_total{cluster="a/x",mode="enforce"}', values: 0x4 1x15 stale}
      - {series: 'kube_approver_leader{cluster="b/x",mode="enforce"}', values: 1x4 0x15 stale}
      - {series: 'kube_approver_cluster_state{cluster="c/x",state="KubeconfigRefused"}', values: 1x20 stale}
    promql_expr_test:
      - expr: *where
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KubeApproverBypassed",cluster="a/x"}', value: 1}
          - {labels: '{alertname="KubeApproverNoLeader",cluster="b/x"}', value: 1}
          - {labels: '{alertname="KubeApproverClusterNotAsLabelled",cluster="c/x"}', value: 1}
      - {expr: *where, eval_time: 50m, exp_samples: [{labels: '{alertname="KubeApproverFleetDown"}', value: 1}]}
