# For `promtool test rules`: the alerts whose expressions are more than a threshold.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a service that has vanished is down, and one with a ready replica left is not
    interval: 1m
    input_series:
      - {series: 'shoal_ready{service="scheduler",instance="a"}', values: 1 1 stale}
      - {series: 'shoal_ready{service="oarfish",instance="b"}', values: 0x10}
      - {series: 'shoal_ready{service="oarfish",instance="c"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="ShoalServiceDown",service="scheduler"}', value: 1}]

  - name: partitions are counted for each service
    interval: 1m
    input_series:
      - {series: 'shoal_ready{service="scheduler",instance="a"}', values: 1x10}
      - {series: 'shoal_ready{service="oarfish",instance="b"}', values: 1x10}
      - {series: 'shoal_inbox_partitions{instance="a"}', values: 4x10}
      - {series: 'shoal_inbox_partitions_owned{instance="a"}', values: 3x10}
      - {series: 'shoal_inbox_partitions_owned{instance="b"}', values: 4x10}
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="ShoalPartitionsUnowned",service="scheduler"}', value: 1}]

  - name: an outbox that only grows is stuck, and a busy one is not
    interval: 30s
    input_series:
      - {series: 'shoal_outbox_bytes{instance="stuck"}', values: 100+100x12}
      - {series: 'shoal_outbox_bytes{instance="busy"}', values: 5 9 6 10 7 11 8 12 9 13 10 14 11}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="ShoalKafkaNotConfirming",instance="stuck"}', value: 1}]
