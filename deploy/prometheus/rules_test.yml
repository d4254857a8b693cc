# promtool test rules rules_test.yml. Each alert is quiet at 5 minutes, and fires at 15.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'turnwatch_wandering_runs{job="turnwatch"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: TurnwatchWandering, eval_time: 5m}
      - alertname: TurnwatchWandering
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "info"}
            exp_annotations: {summary: "A run shows signs of wandering."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_decisions_total{job="turnwatch", tier="2"}'
        values: 0x11 1x20
    alert_rule_test:
      - {alertname: TurnwatchEscalation, eval_time: 5m}
      - alertname: TurnwatchEscalation
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", tier: "2", severity: "warning"}
            exp_annotations: {summary: "A run needs a look."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_stops_total{job="turnwatch", result="stopped"}'
        values: 0x11 1x20
    alert_rule_test:
      - {alertname: TurnwatchKill, eval_time: 5m}
      - alertname: TurnwatchKill
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", result: "stopped", severity: "warning"}
            exp_annotations: {summary: "A run was stopped."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_stops_total{job="turnwatch", result="failed"}'
        values: 0x11 1x20
    alert_rule_test:
      - {alertname: TurnwatchKillFailed, eval_time: 5m}
      - alertname: TurnwatchKillFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", result: "failed", severity: "critical"}
            exp_annotations: {summary: "A run could not be stopped."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_false_positive_ratio{job="turnwatch", policy="p"}'
        values: 0.025x9 0.1x20
      - series: 'turnwatch_good_exempt_runs{job="turnwatch", policy="p"}'
        values: 40x30
      - series: 'turnwatch_false_positive_budget_ratio{job="turnwatch", policy="p"}'
        values: 0.05x30
    alert_rule_test:
      - {alertname: TurnwatchBudgetBurn, eval_time: 5m}
      - alertname: TurnwatchBudgetBurn
        eval_time: 15m
        exp_alerts:
          - exp_labels: {policy: "p", severity: "warning"}
            exp_annotations: {summary: "Tier 3 would stop more good runs than its budget allows."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_over_budget{job="turnwatch", policy="p"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: TurnwatchDisarmed, eval_time: 5m}
      - alertname: TurnwatchDisarmed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", policy: "p", severity: "critical"}
            exp_annotations: {summary: "A policy went over its budget and disarmed itself."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_runs_outside_calibration_total{job="turnwatch"}'
        values: 0x11 1x20
    alert_rule_test:
      - {alertname: TurnwatchOutsideCalibration, eval_time: 5m}
      - alertname: TurnwatchOutsideCalibration
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "warning"}
            exp_annotations: {summary: "Runs are outside their policy's calibration, and will not be stopped."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_escalations_total{job="turnwatch", rule="contradicted_claim"}'
        values: 0x11 1x20
    alert_rule_test:
      - {alertname: TurnwatchContradictedClaim, eval_time: 5m}
      - alertname: TurnwatchContradictedClaim
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", rule: "contradicted_claim", severity: "warning"}
            exp_annotations: {summary: "An agent claimed a success that its transcript disproves."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_tampering_total{job="turnwatch", target="ledger"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: TurnwatchTampering, eval_time: 5m}
      - alertname: TurnwatchTampering
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", target: "ledger", severity: "critical"}
            exp_annotations: {summary: "A transcript or the ledger was tampered with."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_blind_transcripts{job="turnwatch"}'
        values: 0x6 1x20
    alert_rule_test:
      - {alertname: TurnwatchBlind, eval_time: 5m}
      - alertname: TurnwatchBlind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "warning"}
            exp_annotations: {summary: "Transcripts cannot be read, so their agents are unwatched."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_lag_seconds_bucket{job="turnwatch", le="5"}'
        values: 0+10x4 40x20
      - series: 'turnwatch_lag_seconds_bucket{job="turnwatch", le="30"}'
        values: 0+10x30
      - series: 'turnwatch_lag_seconds_bucket{job="turnwatch", le="+Inf"}'
        values: 0+10x30
    alert_rule_test:
      - {alertname: TurnwatchLagging, eval_time: 5m}
      - alertname: TurnwatchLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "warning"}
            exp_annotations: {summary: "The sidecar is behind its transcripts."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_last_commit_timestamp_seconds{job="turnwatch"}'
        values: 0+60x9 540x20
    alert_rule_test:
      - {alertname: TurnwatchNotRecording, eval_time: 5m}
      - alertname: TurnwatchNotRecording
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "critical"}
            exp_annotations: {summary: "The sidecar cannot record, so it does nothing."}
  - interval: 1m
    input_series:
      - series: 'up{job="turnwatch"}'
        values: 1x7 0x20
    alert_rule_test:
      - {alertname: TurnwatchDown, eval_time: 5m}
      - alertname: TurnwatchDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "critical"}
            exp_annotations: {summary: "A sidecar does not answer."}
  - interval: 1m
    input_series:
      - series: 'up{job="turnwatch"}'
        values: 1x5 stale
    alert_rule_test:
      - {alertname: TurnwatchAbsent, eval_time: 5m}
      - alertname: TurnwatchAbsent
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", severity: "warning"}
            exp_annotations: {summary: "No sidecar is being scraped."}
  - interval: 1m
    input_series:
      - series: 'turnwatch_outbox_oldest_timestamp_seconds{job="turnwatch", receiver="webhook"}'
        values: 0x5 360x20
    alert_rule_test:
      - {alertname: TurnwatchUndelivered, eval_time: 5m}
      - alertname: TurnwatchUndelivered
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: "turnwatch", receiver: "webhook", severity: "critical"}
            exp_annotations: {summary: "Alerts are not reaching a receiver."}
