# For `promtool test rules`: two replicas see one node down, one drifted and a failed run, and then NATS goes.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'kkctl_store_up{instance="a"}', values: 1x70 0x20 }
      - { series: 'kkctl_node_trouble{instance="a",plan="p",node="w1",state="unreachable"}', values: 1x70 }
      - { series: 'kkctl_node_trouble{instance="b",plan="p",node="w1",state="unreachable"}', values: 1x70 }
      - { series: 'kkctl_node_trouble{instance="a",plan="p",node="w1",state="unhealthy"}', values: 1x70 }
      - { series: 'kkctl_nodes{instance="a",plan="p",state="drifted"}', values: 1x70 }
      - { series: 'kkctl_last_run_end_timestamp_seconds{plan="p",operation="apply",state="failed"}', values: 0x70 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="KkctlNodeUnreachable"}', value: 1 }
          - { labels: '{alertname="KkctlNodesOffPlan"}', value: 1 }
          - { labels: '{alertname="KkctlRunFailed"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples:
          - { labels: '{alertname="KkctlNoReplicaReady"}', value: 1 }
