# Unit tests of the alert rules: promtool test rules pg_retain.rules.test.yml
rule_files:
  - pg_retain.rules.yml

tests:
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
