# Example Prometheus alerts. They expect the replicas to be scraped as the job `kk-coordinator`.
# Every replica reports the whole fleet, so each rule first reduces the replicas to one answer.
groups:
  - name: kkctl
    rules:
      - alert: KkctlReplicaDown
        expr: up{job="kk-coordinator"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.
      - alert: KkctlNoReplicaReady
        expr: absent(kkctl_store_up == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica can use NATS, so nothing is applied or repaired. Running clusters are unaffected.
      - alert: KkctlNodeUnreachable
        expr: max by (plan, node) (kkctl_node_trouble{state="unreachable"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent of {{ $labels.plan }}/{{ $labels.node }} does not answer.
      - alert: KkctlNodeUnhealthy
        expr: |
          max by (plan, node) (kkctl_node_trouble{state="unhealthy"})
            unless on (plan, node) kkctl_node_trouble{state="unreachable"}
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.plan }}/{{ $labels.node }} is unhealthy. See kkctl status {{ $labels.node }}."
      - alert: KkctlNodesOffPlan
        expr: max by (plan, state) (kkctl_nodes{state=~"drifted|behind|unfinished|cordoned"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.plan }} has nodes that are {{ $labels.state }}: {{ $value }}."
      - alert: KkctlRunFailed
        expr: time() - max by (plan, operation, state) (kkctl_last_run_end_timestamp_seconds{state=~"failed|rolled-back"}) < 86400
        labels: { severity: warning }
        annotations:
          summary: The last run of {{ $labels.plan }} ended as {{ $labels.state }}. See kkctl runs list.
      - alert: KkctlRunStuck
        expr: time() - max by (plan, operation) (kkctl_active_run_start_timestamp_seconds) > 4 * 3600
        labels: { severity: warning }
        annotations:
          summary: A run has held {{ $labels.plan }} for over four hours. See kkctl runs watch.
      - alert: KkctlAuthorityExpiring
        expr: min(kkctl_ca_expiry_timestamp_seconds) - time() < 90 * 86400
        labels: { severity: warning }
        annotations:
          summary: The coordinator's CA ends within 90 days.
