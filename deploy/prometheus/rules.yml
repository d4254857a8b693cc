# docs/runbook.md has an entry for each alert.
groups:
  - name: turnwatch
    rules:
      - record: job:turnwatch_turns:rate5m
        expr: sum by (job) (rate(turnwatch_turns_total[5m]))
      - record: job:turnwatch_tokens:rate5m
        expr: sum by (job) (rate(turnwatch_tokens_total[5m]))
      - record: instance:turnwatch_lag_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(turnwatch_lag_seconds_bucket[5m]))
      - record: policy:turnwatch_good_exempt_runs:sum
        expr: sum by (policy) (turnwatch_good_exempt_runs)
      - record: policy:turnwatch_budget_burn:ratio
        expr: >-
          sum by (policy) (turnwatch_false_positive_ratio * turnwatch_good_exempt_runs)
          / sum by (policy) (turnwatch_false_positive_budget_ratio * turnwatch_good_exempt_runs)

      - alert: TurnwatchWandering
        expr: turnwatch_wandering_runs > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "A run shows signs of wandering."

      - alert: TurnwatchEscalation
        expr: increase(turnwatch_decisions_total{tier="2"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run needs a look."

      - alert: TurnwatchKill
        expr: increase(turnwatch_stops_total{result="stopped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run was stopped."

      - alert: TurnwatchKillFailed
        expr: increase(turnwatch_stops_total{result="failed"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A run could not be stopped."

      - alert: TurnwatchBudgetBurn
        expr: >-
          policy:turnwatch_budget_burn:ratio > 1
          and policy:turnwatch_good_exempt_runs:sum >= 20
        labels: {severity: warning}
        annotations:
          summary: "Tier 3 would stop more good runs than its budget allows."

      - alert: TurnwatchDisarmed
        expr: turnwatch_over_budget > 0
        labels: {severity: critical}
        annotations:
          summary: "A policy went over its budget and disarmed itself."

      - alert: TurnwatchOutsideCalibration
        expr: increase(turnwatch_runs_outside_calibration_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs are outside their policy's calibration, and will not be stopped."

      - alert: TurnwatchContradictedClaim
        expr: increase(turnwatch_escalations_total{rule="contradicted_claim"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An agent claimed a success that its transcript disproves."

      - alert: TurnwatchTampering
        expr: turnwatch_tampering_total > 0
        labels: {severity: critical}
        annotations:
          summary: "A transcript or the ledger was tampered with."

      - alert: TurnwatchBlind
        expr: turnwatch_blind_transcripts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Transcripts cannot be read, so their agents are unwatched."

      - alert: TurnwatchLagging
        expr: instance:turnwatch_lag_seconds:p99_5m > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sidecar is behind its transcripts."

      - alert: TurnwatchNotRecording
        expr: time() - turnwatch_last_commit_timestamp_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: "The sidecar cannot record, so it does nothing."

      - alert: TurnwatchDown
        expr: up{job="turnwatch"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A sidecar does not answer."

      - alert: TurnwatchAbsent
        expr: absent(up{job="turnwatch"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No sidecar is being scraped."

      - alert: TurnwatchUndelivered
        expr: >-
          turnwatch_outbox_oldest_timestamp_seconds > 0
          and time() - turnwatch_outbox_oldest_timestamp_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "Alerts are not reaching a receiver."
