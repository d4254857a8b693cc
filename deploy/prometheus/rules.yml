# docs/reference/runbook.md has an entry for each alert.
groups:
  - name: turnwatch
    rules:
      # A sidecar whose numbers come from a collector that answers. Its own are then left out.
      - record: instance:turnwatch_reporting:covered
        expr: last_over_time(turnwatch_reporting[30m]) == 1 and on () turnwatch_fleet_sidecars

      # Every replica gives the same counters. Looking back keeps them from falling, which would
      # pass for a reset, when the replica that was scraped last goes away.
      - record: job:turnwatch_fleet_turns_total:max
        expr: max by (job, namespace) (max_over_time(turnwatch_fleet_turns_total[2m]))
      - record: job:turnwatch_fleet_tokens_total:max
        expr: max by (job, namespace) (max_over_time(turnwatch_fleet_tokens_total[2m]))
      - record: job:turnwatch_fleet_cost_dollars_total:max
        expr: max by (job, namespace) (max_over_time(turnwatch_fleet_cost_dollars_total[2m]))
      - record: job:turnwatch_fleet_unpriced_runs_total:max
        expr: max by (job, namespace) (max_over_time(turnwatch_fleet_unpriced_runs_total[2m]))
      - record: job:turnwatch_fleet_commands_total:max
        expr: max by (job, namespace, status) (max_over_time(turnwatch_fleet_commands_total[2m]))
      - record: job:turnwatch_fleet_opaque_commands_total:max
        expr: max by (job, namespace) (max_over_time(turnwatch_fleet_opaque_commands_total[2m]))
      - record: job:turnwatch_fleet_claims_total:max
        expr: max by (job, namespace, verdict) (max_over_time(turnwatch_fleet_claims_total[2m]))
      - record: job:turnwatch_fleet_breaches_total:max
        expr: max by (job, namespace, rule) (max_over_time(turnwatch_fleet_breaches_total[2m]))
      - record: job:turnwatch_fleet_runs_outside_calibration_total:max
        expr: >-
          max by (job, namespace) (max_over_time(turnwatch_fleet_runs_outside_calibration_total[2m]))
      - record: job:turnwatch_fleet_decisions_total:max
        expr: max by (job, namespace, tier) (max_over_time(turnwatch_fleet_decisions_total[2m]))
      - record: job:turnwatch_fleet_escalations_total:max
        expr: max by (job, namespace, rule) (max_over_time(turnwatch_fleet_escalations_total[2m]))
      - record: job:turnwatch_fleet_stops_total:max
        expr: max by (job, namespace, result) (max_over_time(turnwatch_fleet_stops_total[2m]))
      - record: job:turnwatch_fleet_tampering_total:max
        expr: max by (job, namespace, target) (max_over_time(turnwatch_fleet_tampering_total[2m]))

      # The fleet's gauges once, beside those of the sidecars that it does not cover.
      - record: source:turnwatch_active_runs:once
        expr: >-
          max by (job, namespace, phase) (turnwatch_fleet_active_runs)
          or turnwatch_active_runs
          unless on (job, instance) instance:turnwatch_reporting:covered
      - record: source:turnwatch_wandering_runs:once
        expr: >-
          max by (job, namespace) (turnwatch_fleet_wandering_runs)
          or turnwatch_wandering_runs
          unless on (job, instance) instance:turnwatch_reporting:covered
      - record: source:turnwatch_blind_transcripts:once
        expr: >-
          max by (job, namespace) (turnwatch_fleet_blind_transcripts)
          or turnwatch_blind_transcripts
          unless on (job, instance) instance:turnwatch_reporting:covered
      - record: source:turnwatch_good_exempt_runs:once
        expr: >-
          max by (job, namespace, policy) (turnwatch_fleet_good_exempt_runs)
          or turnwatch_good_exempt_runs
          unless on (job, instance) instance:turnwatch_reporting:covered
      - record: source:turnwatch_false_positive_ratio:once
        expr: >-
          max by (job, namespace, policy) (turnwatch_fleet_false_positive_ratio)
          or turnwatch_false_positive_ratio
          unless on (job, instance) instance:turnwatch_reporting:covered
      - record: source:turnwatch_false_positive_budget_ratio:once
        expr: >-
          max by (job, namespace, policy) (turnwatch_fleet_false_positive_budget_ratio)
          or turnwatch_false_positive_budget_ratio
          unless on (job, instance) instance:turnwatch_reporting:covered
      - record: source:turnwatch_over_budget:once
        expr: >-
          max by (job, namespace, policy) (turnwatch_fleet_over_budget)
          or turnwatch_over_budget
          unless on (job, instance) instance:turnwatch_reporting:covered

      - record: job:turnwatch_turns:rate5m
        expr: >-
          sum by (job) (
            rate(job:turnwatch_fleet_turns_total:max[5m])
            or rate(turnwatch_turns_total[5m])
            unless on (job, instance) instance:turnwatch_reporting:covered
          )
      - record: job:turnwatch_tokens:rate5m
        expr: >-
          sum by (job) (
            rate(job:turnwatch_fleet_tokens_total:max[5m])
            or rate(turnwatch_tokens_total[5m])
            unless on (job, instance) instance:turnwatch_reporting:covered
          )
      - record: instance:turnwatch_lag_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(turnwatch_lag_seconds_bucket[5m]))
      - record: policy:turnwatch_good_exempt_runs:sum
        expr: sum by (policy) (source:turnwatch_good_exempt_runs:once)
      - record: policy:turnwatch_budget_burn:ratio
        expr: >-
          sum by (policy) (
            source:turnwatch_false_positive_ratio:once * source:turnwatch_good_exempt_runs:once
          )
          / sum by (policy) (
            source:turnwatch_false_positive_budget_ratio:once
            * source:turnwatch_good_exempt_runs:once
          )

      - alert: TurnwatchWandering
        expr: source:turnwatch_wandering_runs:once > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "A run shows signs of wandering."

      - alert: TurnwatchEscalation
        expr: >-
          increase(job:turnwatch_fleet_decisions_total:max{tier="2"}[10m]) > 0
          or increase(turnwatch_decisions_total{tier="2"}[10m]) > 0
          unless on (job, instance) instance:turnwatch_reporting:covered
        labels: {severity: warning}
        annotations:
          summary: "A run needs a look."

      - alert: TurnwatchKill
        expr: >-
          increase(job:turnwatch_fleet_stops_total:max{result="stopped"}[10m]) > 0
          or increase(turnwatch_stops_total{result="stopped"}[10m]) > 0
          unless on (job, instance) instance:turnwatch_reporting:covered
        labels: {severity: warning}
        annotations:
          summary: "A run was stopped."

      - alert: TurnwatchKillFailed
        expr: >-
          increase(job:turnwatch_fleet_stops_total:max{result="failed"}[10m]) > 0
          or increase(turnwatch_stops_total{result="failed"}[10m]) > 0
          unless on (job, instance) instance:turnwatch_reporting:covered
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
        expr: source:turnwatch_over_budget:once > 0
        labels: {severity: critical}
        annotations:
          summary: "A policy went over its budget and disarmed itself."

      - alert: TurnwatchOutsideCalibration
        expr: >-
          increase(job:turnwatch_fleet_runs_outside_calibration_total:max[30m]) > 0
          or increase(turnwatch_runs_outside_calibration_total[30m]) > 0
          unless on (job, instance) instance:turnwatch_reporting:covered
        labels: {severity: warning}
        annotations:
          summary: "Runs are outside their policy's calibration, and will not be stopped."

      - alert: TurnwatchContradictedClaim
        expr: >-
          increase(job:turnwatch_fleet_escalations_total:max{rule="contradicted_claim"}[10m]) > 0
          or increase(turnwatch_escalations_total{rule="contradicted_claim"}[10m]) > 0
          unless on (job, instance) instance:turnwatch_reporting:covered
        labels: {severity: warning}
        annotations:
          summary: "An agent claimed a success that its transcript disproves."

      - alert: TurnwatchTampering
        # The fleet's count never restarts. An edit of entries that were already sent is seen by
        # the sidecar alone.
        expr: >-
          increase(job:turnwatch_fleet_tampering_total:max[1h]) > 0
          or turnwatch_tampering_total > 0
          unless on (job, instance) instance:turnwatch_reporting:covered
          or turnwatch_tampering_total{target="ledger"} > 0
          unless on (target) increase(job:turnwatch_fleet_tampering_total:max[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A transcript or the ledger was tampered with."

      - alert: TurnwatchBlind
        expr: source:turnwatch_blind_transcripts:once > 0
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
        # Pods come and go. A collector tells which of its own are lost, and which have left.
        expr: >-
          up{job="turnwatch"} == 0 unless on () up{job="turnwatch-collector"}
          or up{job="turnwatch"} == 0
          and on (job, instance) last_over_time(turnwatch_reporting[1d]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A sidecar does not answer."

      - alert: TurnwatchAbsent
        expr: absent(up{job="turnwatch"}) unless on () up{job="turnwatch-collector"}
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

      - alert: TurnwatchCollectorDown
        expr: >-
          group by (job, namespace) (last_over_time(up{job="turnwatch-collector"}[1h]))
          unless on (job, namespace) up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No collector answers, so no policy stops a run."

      - alert: TurnwatchSidecarLost
        expr: max by (job, namespace) (turnwatch_fleet_lost_sidecars) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A sidecar fell silent without leaving."
