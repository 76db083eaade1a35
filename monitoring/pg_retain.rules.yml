# Prometheus alert rules for the metrics of pg_retain.collector.yml.
# docs/runbook.md says what to do about each.
groups:
  - name: pg_retain
    rules:
      - alert: ReplicationApplyDown
        # The metric is a duration, so the rule needs no "for".
        expr: pg_retain_apply_down_seconds >= 20
        labels:
          severity: critical
        annotations:
          summary: Subscription {{ $labels.subname }} in {{ $labels.datname }} has been down for {{ $value | humanizeDuration }}; retain.check() says why.

      - alert: ReplicationMayDiffer
        expr: pg_retain_possible_divergences > 0
        labels:
          severity: critical
        annotations:
          summary: Tables of subscription {{ $labels.subname }} in {{ $labels.datname }} may differ between the nodes; retain.check() says which.

      - alert: ReplicationLagHigh
        expr: pg_retain_apply_lag_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} in {{ $labels.datname }} is {{ $value | humanizeDuration }} behind its publisher.

      - alert: RetentionGapOpen
        # A gap closes by itself as soon as the subscription has caught up.
        expr: pg_retain_gap_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} in {{ $labels.datname }} has had a gap in its known deletes for {{ $value | humanizeDuration }}.

      - alert: RetentionHorizonStalled
        # Five minutes, or half the subscription's limit if that is less
        expr: |
          pg_retain_horizon_wait_seconds > 300
          or
          pg_retain_horizon_wait_seconds > (pg_retain_horizon_max_wait_seconds > 0) / 2
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The horizon of subscription {{ $labels.subname }} in {{ $labels.datname }} has not advanced for {{ $value | humanizeDuration }}.

      - alert: RetentionStopped
        # A stop that ended between two scrapes has left a gap too.
        expr: |
          pg_retain_active == 0
          or
          increase(pg_retain_stops_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Subscription {{ $labels.subname }} in {{ $labels.datname }} has stopped retaining dead tuples, or did so recently.

      - alert: RetentionXidAgeHigh
        # By default, anti-wraparound vacuums start at 200 million, and cannot
        # freeze a subscribed table past its horizon.
        expr: |
          pg_retain_horizon_age > 200e6
          or
          pg_retain_horizon_age > pg_retain_horizon_max_age / 2
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The horizon of subscription {{ $labels.subname }} in {{ $labels.datname }} is {{ $value | humanize }} transactions old.

      - alert: RetentionConflictRateHigh
        # The origin_differs types are ordinary when both nodes write a row.
        expr: |
          sum without (type) (rate(pg_retain_conflicts_total{type!~".*_origin_differs"}[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Subscription {{ $labels.subname }} in {{ $labels.datname }} meets {{ $value | humanize }} conflicts a second.
