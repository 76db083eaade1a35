# Unit tests of the alert rules: promtool test rules pg_retain.rules.test.yml
rule_files:
  - pg_retain.rules.yml

tests:
  - name: apply that is down fires at once, but a restart does not
    interval: 1m
    input_series:
      - series: pg_retain_apply_down_seconds{datname="db", subname="restarted"}
        values: 0 5 0 0
      - series: pg_retain_apply_down_seconds{datname="db", subname="dead"}
        values: 0 0 30 0
    alert_rule_test:
      - eval_time: 1m
        alertname: ReplicationApplyDown
        exp_alerts: []
      - eval_time: 2m
        alertname: ReplicationApplyDown
        exp_alerts:
          - exp_labels: {severity: critical, datname: db, subname: dead}
            exp_annotations:
              summary: Subscription dead in db has been down for 30s; retain.check() says why.
      - eval_time: 3m
        alertname: ReplicationApplyDown
        exp_alerts: []

  - name: a possible divergence fires until it is dealt with
    interval: 1m
    input_series:
      - series: pg_retain_possible_divergences{datname="db", subname="equal"}
        values: 0x30
      - series: pg_retain_possible_divergences{datname="db", subname="differs"}
        values: 0 2x28 0
    alert_rule_test:
      - eval_time: 0m
        alertname: ReplicationMayDiffer
        exp_alerts: []
      - eval_time: 1m
        alertname: ReplicationMayDiffer
        exp_alerts:
          - exp_labels: {severity: critical, datname: db, subname: differs}
            exp_annotations:
              summary: Tables of subscription differs in db may differ between the nodes; retain.check() says which.
      - eval_time: 29m
        alertname: ReplicationMayDiffer
        exp_alerts:
          - exp_labels: {severity: critical, datname: db, subname: differs}
            exp_annotations:
              summary: Tables of subscription differs in db may differ between the nodes; retain.check() says which.
      - eval_time: 30m
        alertname: ReplicationMayDiffer
        exp_alerts: []

  - name: lag fires if it lasts
    interval: 1m
    input_series:
      - series: pg_retain_apply_lag_seconds{datname="db", subname="slight"}
        values: 30x6
      - series: pg_retain_apply_lag_seconds{datname="db", subname="burst"}
        values: 120x3 0x2
      - series: pg_retain_apply_lag_seconds{datname="db", subname="slow"}
        values: 120x6
    alert_rule_test:
      - eval_time: 3m
        alertname: ReplicationLagHigh
        exp_alerts: []
      - eval_time: 6m
        alertname: ReplicationLagHigh
        exp_alerts:
          - exp_labels: {severity: warning, datname: db, subname: slow}
            exp_annotations:
              summary: Subscription slow in db is 2m 0s behind its publisher.

  - name: a gap fires after five minutes
    interval: 1m
    input_series:
      - series: pg_retain_gap_seconds{datname="db", subname="brief"}
        values: 0 60 0x4
      - series: pg_retain_gap_seconds{datname="db", subname="open"}
        values: 0+60x6
    alert_rule_test:
      - eval_time: 5m
        alertname: RetentionGapOpen
        exp_alerts: []
      - eval_time: 6m
        alertname: RetentionGapOpen
        exp_alerts:
          - exp_labels: {severity: warning, datname: db, subname: open}
            exp_annotations:
              summary: Subscription open in db has had a gap in its known deletes for 6m 0s.

  - name: a stall fires after five minutes, or before a short limit is reached
    interval: 1m
    input_series:
      - series: pg_retain_horizon_wait_seconds{datname="db", subname="healthy"}
        values: 0.1x10
      - series: pg_retain_horizon_max_wait_seconds{datname="db", subname="healthy"}
        values: 0x10
      - series: pg_retain_horizon_wait_seconds{datname="db", subname="unlimited"}
        values: 0+60x10
      - series: pg_retain_horizon_max_wait_seconds{datname="db", subname="unlimited"}
        values: 0x10
      - series: pg_retain_horizon_wait_seconds{datname="db", subname="limited"}
        values: 0+60x4 0x5
      - series: pg_retain_horizon_max_wait_seconds{datname="db", subname="limited"}
        values: 290x10
    alert_rule_test:
      - eval_time: 3m
        alertname: RetentionHorizonStalled
        exp_alerts: []
      - eval_time: 4m
        alertname: RetentionHorizonStalled
        exp_alerts:
          - exp_labels: {severity: warning, datname: db, subname: limited}
            exp_annotations:
              summary: The horizon of subscription limited in db has not advanced for 4m 0s.
      - eval_time: 7m
        alertname: RetentionHorizonStalled
        exp_alerts:
          - exp_labels: {severity: warning, datname: db, subname: unlimited}
            exp_annotations:
              summary: The horizon of subscription unlimited in db has not advanced for 7m 0s.

  - name: a stop fires, also one that no scrape saw
    interval: 1m
    input_series:
      - series: pg_retain_active{datname="db", subname="stopped"}
        values: 1 1 0x20
      - series: pg_retain_stops_total{datname="db", subname="stopped"}
        values: 0 0 1x20
      - series: pg_retain_active{datname="db", subname="resumed"}
        values: 1x22
      - series: pg_retain_stops_total{datname="db", subname="resumed"}
        values: 3 3 4x20
    alert_rule_test:
      - eval_time: 1m
        alertname: RetentionStopped
        exp_alerts: []
      - eval_time: 3m
        alertname: RetentionStopped
        exp_alerts:
          - exp_labels: {severity: critical, datname: db, subname: stopped}
            exp_annotations:
              summary: Subscription stopped in db has stopped retaining dead tuples, or did so recently.
          - exp_labels: {severity: critical, datname: db, subname: resumed}
            exp_annotations:
              summary: Subscription resumed in db has stopped retaining dead tuples, or did so recently.
      - eval_time: 20m
        alertname: RetentionStopped
        exp_alerts:
          - exp_labels: {severity: critical, datname: db, subname: stopped}
            exp_annotations:
              summary: Subscription stopped in db has stopped retaining dead tuples, or did so recently.

  - name: age fires at 200 million, or at half of a lower cap
    interval: 1m
    input_series:
      - series: pg_retain_horizon_age{datname="db", subname="young"}
        values: 150000000x6
      - series: pg_retain_horizon_max_age{datname="db", subname="young"}
        values: 1000000000x6
      - series: pg_retain_horizon_age{datname="db", subname="old"}
        values: 250000000x6
      - series: pg_retain_horizon_max_age{datname="db", subname="old"}
        values: 1000000000x6
      - series: pg_retain_horizon_age{datname="db", subname="capped"}
        values: 6000000x6
      - series: pg_retain_horizon_max_age{datname="db", subname="capped"}
        values: 10000000x6
    alert_rule_test:
      - eval_time: 4m
        alertname: RetentionXidAgeHigh
        exp_alerts: []
      - eval_time: 6m
        alertname: RetentionXidAgeHigh
        exp_alerts:
          - exp_labels: {severity: critical, datname: db, subname: old}
            exp_annotations:
              summary: The horizon of subscription old in db is 250M transactions old.
          - exp_labels: {severity: critical, datname: db, subname: capped}
            exp_annotations:
              summary: The horizon of subscription capped in db is 6M transactions old.

  - name: conflicts add up, but for the origin_differs types
    interval: 1m
    input_series:
      - series: pg_retain_conflicts_total{datname="db", subname="busy", type="update_missing"}
        values: 0+45x20
      - series: pg_retain_conflicts_total{datname="db", subname="busy", type="delete_missing"}
        values: 0+45x20
      - series: pg_retain_conflicts_total{datname="db", subname="ordinary", type="update_origin_differs"}
        values: 0+6000x20
      - series: pg_retain_conflicts_total{datname="db", subname="ordinary", type="update_missing"}
        values: 0+1x20
    alert_rule_test:
      - eval_time: 9m
        alertname: RetentionConflictRateHigh
        exp_alerts: []
      - eval_time: 20m
        alertname: RetentionConflictRateHigh
        exp_alerts:
          - exp_labels: {severity: warning, datname: db, subname: busy}
            exp_annotations:
              summary: Subscription busy in db meets 1.5 conflicts a second.
