# promtool test rules deploy/monitoring/pki-alerts.test.yaml
rule_files: [../helm/kube-approver/files/pki-alerts.yaml]
tests:
  # `stuck` is due at 10 minutes and expires at 30. `fine` fails once, and a standby has an old view of it.
  - interval: 1m
    input_series:
      - {series: 'kube_approver_pki_leader{pod="a"}', values: 1x25 0x10}
      - {series: 'kube_approver_pki_leader{pod="b"}', values: 0x35}
      - {series: 'kube_approver_pki_ready{pod="a",kind="Enrollment",name="stuck"}', values: 1x9 0x25}
      - {series: 'kube_approver_pki_renewal_timestamp_seconds{pod="a",kind="Enrollment",name="stuck"}', values: 600x35}
      - {series: 'kube_approver_pki_expiry_timestamp_seconds{pod="a",kind="Enrollment",name="stuck"}', values: 1800x35}
      - {series: 'kube_approver_pki_ready{pod="a",kind="UserCredential",name="fine"}', values: 1 0x5 1x28}
      - {series: 'kube_approver_pki_renewal_timestamp_seconds{pod="a",kind="UserCredential",name="fine"}', values: 3000x35}
      - {series: 'kube_approver_pki_expiry_timestamp_seconds{pod="a",kind="UserCredential",name="fine"}', values: 4000x35}
      - {series: 'kube_approver_pki_ready{pod="b",kind="UserCredential",name="fine"}', values: 0x35}
      - {series: 'kube_approver_pki_renewal_timestamp_seconds{pod="b",kind="UserCredential",name="fine"}', values: 0x35}
      - {series: 'kube_approver_pki_expiry_timestamp_seconds{pod="b",kind="UserCredential",name="fine"}', values: 60x35}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 19m, exp_samples: []}
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="KubeApproverCredentialExpiring",name="stuck"}', value: 1}
          - {labels: '{alertname="KubeApproverCredentialNotReady",name="stuck"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples: [{labels: '{alertname="KubeApproverPkiNoLeader"}', value: 1}]
