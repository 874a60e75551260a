# Prometheus rules for one Shoal. With several on one Prometheus, add the label that tells them apart to each `by`.
groups:
  - name: shoal
    rules:
      - alert: ShoalServiceDown
        expr: |
          (max by (service) (shoal_ready) == 0)
          or (0 * max by (service) (max_over_time(shoal_ready[1d])) unless max by (service) (shoal_ready))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has no ready replica"
          description: Read its log, then run `shoal doctor`.

      - alert: ShoalPartitionsUnowned
        expr: |
          sum by (service) (shoal_inbox_partitions_owned * on (job, instance) group_left (service) shoal_ready)
          < on () group_left () max(shoal_inbox_partitions)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Some of {{ $labels.service }}'s partitions have no ready owner"
          description: Their work stands still. Look for a replica that keeps restarting or cannot reach Kafka.

      - alert: ShoalKafkaNotConfirming
        expr: min_over_time(shoal_outbox_bytes[2m]) > 0 and delta(shoal_outbox_bytes[2m]) > 0 and resets(shoal_outbox_bytes[2m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Kafka is not confirming what {{ $labels.instance }} sends"
          description: Nothing is lost, and the API answers 503 meanwhile. Check the brokers.

      - alert: ShoalReadModelDown
        expr: shoal_read_model_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database"
          description: Agendas go on running, but cannot be listed. Check the database, or wait for a rebuild to end.

      - alert: ShoalApiErrors
        expr: |
          sum(rate(shoal_http_request_seconds_count{status=~"5.."}[5m]))
          / sum(rate(shoal_http_request_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail"
          description: Kafka, the scheduler or the database is away, or the replicas are full.

      - alert: ShoalInboxBehind
        expr: histogram_quantile(0.9, sum by (job, instance, le) (rate(shoal_inbox_delay_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind its inbox"
          description: Give it more CPU, or add replicas, up to the number of partitions.

      - alert: ShoalInboxRejoining
        expr: increase(shoal_inbox_rejoins_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its partitions"
          description: Two replicas may have the same `instance`, or the brokers are failing writes.

      - alert: ShoalTypeUnserved
        expr: sum(shoal_operations_queued{cause="unserved"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} operations wait for a type that nothing serves"
          description: The console's Queues page names the types. Add a handler, or start a worker.

      - alert: ShoalLimitBacklogGrowing
        expr: max by (limit) (min_over_time(shoal_limit_waiting[30m]) > 0 and deriv(shoal_limit_waiting[30m]) > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Work under {{ $labels.limit }} arrives faster than it ends"
          description: The console's Queues page shows who holds the slots. Raise the limit, or cap that customer.

      - alert: ShoalAttemptsLost
        expr: sum(rate(shoal_attempts_total{end="lost"}[15m])) / sum(rate(shoal_attempts_total[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts are lost or stopped"
          description: Unless agendas are being cancelled, pods are being evicted or workers are crashing.

      - alert: ShoalWebhooksFailing
        expr: sum(rate(shoal_webhook_tries_total{outcome="failed"}[15m])) / sum(rate(shoal_webhook_tries_total[15m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Most webhook tries fail
          description: The console's Deliveries page shows each receiver's error, and replays what has failed.

      - alert: ShoalDeadLetters
        expr: max(delta(shoal_dead_letters[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A record was parked
          description: Run `shoal dead-letters` to see why.
