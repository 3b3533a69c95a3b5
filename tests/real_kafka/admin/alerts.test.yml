# For `promtool test rules`. Each case says which alerts fire in all, so a false alarm fails it too.
rule_files: [../../../config/alerts.yml]
tests:
  - name: a backfill and a spare process that leaves are quiet, and a sink's last process is missed
    interval: 1m
    input_series:
      - { series: 'deltafan_sink_state{job="p", instance="b", sink="erp", state="blocked"}', values: 0x5 stale }
      - { series: 'deltafan_sink_state{job="p", instance="c", sink="fraud", state="blocked"}', values: 0x30 }
      - { series: 'deltafan_retention_used_ratio{job="p", instance="c", sink="fraud"}', values: 30-1x30 }
      - { series: 'deltafan_dead_letters_open{job="p", instance="c", sink="fraud"}', values: 0x30 }
      - { series: 'deltafan_kafka_up{job="p", instance="a"}', values: 1x5 0 1x13 stale }
      - { series: 'deltafan_sink_state{job="p", instance="a", sink="erp", state="blocked"}', values: 0x20 stale }
      - { series: 'deltafan_retention_used_ratio{job="p", instance="a", sink="erp"}', values: 0x20 stale }
      - { series: 'deltafan_dead_letters_open{job="p", instance="a", sink="erp"}', values: 0x20 stale }
    promql_expr_test:
      - { eval_time: 20m, expr: &firing 'sum by (alertname) (ALERTS{alertstate="firing"})', exp_samples: [] }
      - { eval_time: 24m, expr: *firing, exp_samples: [{ labels: '{alertname="DeltafanSinkGone"}', value: 1 }] }

  - name: an outage warns first, and pages once when the lag nears the retention
    interval: 1m
    input_series:
      - { series: 'deltafan_sink_state{job="p", instance="a", sink="erp", state="waiting"}', values: 1x60 }
      - { series: 'deltafan_sink_state{job="p", instance="b", sink="erp", state="waiting"}', values: 0x60 }
      - { series: 'deltafan_lag_seconds{job="p", instance="a", sink="erp"}', values: 0+60x60 }
      - { series: 'deltafan_retention_used_ratio{job="p", instance="a", sink="erp"}', values: 0+0.02x60 }
      - { series: 'deltafan_retention_used_ratio{job="p", instance="b", sink="erp"}', values: 0+0.02x60 }
      - { series: 'deltafan_dead_letters_open{job="p", instance="a", sink="erp"}', values: 0x60 }
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="DeltafanSinkWaiting"}', value: 1 }
          - { labels: '{alertname="DeltafanSinkBehind"}', value: 1 }
    alert_rule_test:
      - eval_time: 30m
        alertname: DeltafanLagNearsRetention
        exp_alerts:
          - exp_labels: { job: p, sink: erp, severity: critical }
            exp_annotations:
              summary: Sink erp is 60% of a topic's retention behind
              description: At 100% it loses changes. Raise retention.ms, or a compacted topic's delete.retention.ms, now.

  - name: a block, letters, a lost Kafka and a figure that cannot be read each have their alert
    interval: 1m
    input_series:
      - { series: 'deltafan_kafka_up{job="p", instance="a"}', values: 0x20 }
      - { series: 'deltafan_sink_state{job="p", instance="b", sink="erp", state="blocked"}', values: 1x20 }
      - { series: 'deltafan_dead_letters_open{job="p", instance="b", sink="erp"}', values: 3x20 }
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - { labels: '{alertname="DeltafanKafkaUnreachable"}', value: 1 }
          - { labels: '{alertname="DeltafanSinkBlocked"}', value: 1 }
          - { labels: '{alertname="DeltafanDeadLetters"}', value: 1 }
          - { labels: '{alertname="DeltafanFiguresMissing"}', value: 1 }
