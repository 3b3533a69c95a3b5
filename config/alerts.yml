# Prometheus alert rules for deltafan. They take each pipeline to be one scrape job, and need no other label.
groups:
  - name: deltafan
    rules:
      # A sink that was parked or removed on purpose keeps this firing for a day; silence it.
      - alert: DeltafanSinkGone
        expr: >
          group by (job, sink) (last_over_time(deltafan_sink_state[1d]))
          unless group by (job, sink) (deltafan_sink_state)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No process that runs sink {{ $labels.sink }} answers
          description: None of its other alerts can fire. Start it; `deltafan status` shows its lag.

      - alert: DeltafanKafkaUnreachable
        expr: deltafan_kafka_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka"
          description: Its log and `deltafan check` say why.

      - alert: DeltafanReloadFailed
        expr: deltafan_config_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs an earlier configuration, and could not start with the present one"
          description: Its log and `deltafan status` say what is wrong.

      - alert: DeltafanSinkBlocked
        expr: max by (job, sink) (deltafan_sink_state{state="blocked"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Sink {{ $labels.sink }} is blocked
          description: It waits for an operator. `deltafan status` shows the error and its fix.

      # A sink that is gaining on a backlog, as a new one does, is moving away from the edge.
      - alert: DeltafanLagNearsRetention
        expr: max by (job, sink) (deltafan_retention_used_ratio unless delta(deltafan_retention_used_ratio[5m]) < 0) > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Sink {{ $labels.sink }} is {{ $value | humanizePercentage }} of a topic's retention behind
          description: At 100% it loses changes. Raise retention.ms, or a compacted topic's delete.retention.ms, now.

      - alert: DeltafanSinkWaiting
        expr: max by (job, sink) (deltafan_sink_state{state="waiting"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Sink {{ $labels.sink }} is waiting out an outage
          description: It goes on by itself once its destination is back. `deltafan status` shows the error.

      - alert: DeltafanSinkBehind
        expr: max by (job, sink) (deltafan_lag_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Sink {{ $labels.sink }} is {{ $value | humanizeDuration }} behind
          description: "`deltafan status` shows whether it is paused, retrying or only slow."

      - alert: DeltafanDeadLetters
        expr: max by (job, sink) (deltafan_dead_letters_open) > 0
        labels: { severity: warning }
        annotations:
          summary: "Sink {{ $labels.sink }} has open dead letters: {{ $value }}"
          description: Its destination lacks these changes. Mend the cause, then replay or discard them.

      - alert: DeltafanFiguresMissing
        expr: >
          group by (job, sink) (deltafan_sink_state)
          unless on (job, sink) (deltafan_retention_used_ratio and deltafan_dead_letters_open)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The retention or the dead letters of sink {{ $labels.sink }} cannot be read
          description: Their alerts cannot fire. Grant the ACLs that `deltafan check` lists, DescribeConfigs included.
