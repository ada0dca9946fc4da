# promtool test rules deploy/prometheus/tests.yml
# Samples are 5 minutes apart: "1x12" is an hour of ones, and "_x12" an hour of nothing.
rule_files: [rules/recording.yml, rules/alerts.yml]
group_eval_order: [monitor-recording, monitor-outcomes, monitor-conditions, monitor-operations]
evaluation_interval: 5m

tests:
  - name: a drop is one alert on two replicas, keeps firing as its cause changes, and clears
    interval: 5m
    external_labels: { console: "https://monitor.example.com" }
    input_series:
      - { series: 'monitor_drop_active{instance="a", project="help & \"care\"", metric="resolution"}', values: 0 1x5 0 }
      - { series: 'monitor_drop_active{instance="b", project="help & \"care\"", metric="resolution"}', values: 0 1x5 0 }
      - { series: 'monitor_drop_size{instance="a", project="help & \"care\"", metric="resolution"}', values: _ 0.21x5 }
      - { series: 'monitor_baseline{instance="a", project="help & \"care\"", metric="resolution"}', values: 0.75x7 }
      - { series: 'monitor_drop_start_timestamp_seconds{instance="a", project="help & \"care\"", metric="resolution"}', values: _ 1772431200x5 }
      - { series: 'monitor_drop_info{instance="a", project="help & \"care\"", metric="resolution"}', values: _ 1 1 stale }
      - { series: 'monitor_drop_info{instance="a", project="help & \"care\"", metric="resolution", segment="release=2.7", topic="VPN errors", mix="topic=refund", reason="tool_failure"}', values: _x3 1x3 stale }
    alert_rule_test:
      - { alertname: MonitorScoreDrop, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorScoreDrop
        eval_time: 5m
        exp_alerts:
          - exp_labels: &drop { severity: critical, project: 'help & "care"', metric: resolution }
            exp_annotations:
              summary: resolution has dropped in help & "care"
              description: It is 0.21 worse than its baseline of 0.75, since 2026-03-02 06:00:00 +0000 UTC.
              link: https://monitor.example.com/drops/resolution?project=help+%26+%22care%22
              runbook: docs/runbook.md#monitorscoredrop
      - alertname: MonitorScoreDrop
        eval_time: 30m
        exp_alerts:
          - exp_labels: *drop
            exp_annotations:
              summary: resolution has dropped in help & "care"
              description: >-
                It is 0.21 worse than its baseline of 0.75, since 2026-03-02 06:00:00 +0000 UTC.
                The likeliest cause is release=2.7. The topic behind it is "VPN errors".
                Traffic shifted towards topic=refund.
                The failure that grew most is tool_failure.
              link: https://monitor.example.com/drops/resolution?project=help+%26+%22care%22
              runbook: docs/runbook.md#monitorscoredrop
      - { alertname: MonitorScoreDrop, eval_time: 70m, exp_alerts: [] }
      - { alertname: MonitorDropInHistory, eval_time: 30m, exp_alerts: [] }
    promql_expr_test:
      - expr: ALERTS_FOR_STATE{alertname="MonitorScoreDrop"} == bool 5 * 60
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="MonitorScoreDrop", severity="critical", project="help & \"care\"", metric="resolution"}', value: 1 }

  - name: a rise in sessions without a verdict is not called a drop
    interval: 5m
    input_series:
      - { series: 'monitor_drop_active{project="p", metric="unjudgeable"}', values: 1 }
    alert_rule_test:
      - alertname: MonitorScoreDrop
        eval_time: 0m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, metric: unjudgeable }
            exp_annotations:
              summary: More sessions cannot be judged in p
              description: ""
              link: http://localhost:8464/drops/unjudgeable?project=p
              runbook: docs/runbook.md#monitorscoredrop

  - name: an outage of the monitor neither clears a drop nor brings back one that has ended
    interval: 5m
    input_series:
      - { series: 'monitor_drop_active{instance="old", project="p", metric="tone"}', values: 1 stale }
      - { series: 'monitor_drop_active{instance="new", project="p", metric="tone"}', values: _x12 0 stale }
    promql_expr_test:
      - expr: &drops count(ALERTS{alertname="MonitorScoreDrop"})
        eval_time: 55m
        exp_samples: [{ value: 1 }]
      - { expr: *drops, eval_time: 90m, exp_samples: [] }

  - name: a drop in history is only a notice
    interval: 5m
    input_series:
      - { series: 'monitor_drop_active{instance="a", project="p", metric="tone"}', values: 0x2 }
      - { series: 'monitor_drop_info{instance="a", project="p", metric="tone", segment="release=1"}', values: 1x2 }
    alert_rule_test:
      - { alertname: MonitorScoreDrop, eval_time: 10m, exp_alerts: [] }
      - alertname: MonitorDropInHistory
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: info, project: p, metric: tone }
            exp_annotations:
              summary: tone dropped in the history of p
              description: It was found in backfilled or scored sessions, and has not recovered.
              runbook: docs/runbook.md#monitordropinhistory

  - name: a floor is one alert on two replicas, outlasts an outage, and clears when it is removed
    interval: 5m
    input_series:
      - { series: 'monitor_below_floor{instance="a", project="p", metric="tone"}', values: 0 1 1 stale }
      - { series: 'monitor_below_floor{instance="b", project="p", metric="tone"}', values: 0 1 1 stale }
      - { series: 'monitor_floor{instance="a", project="p", metric="tone"}', values: 4x2 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="traffic_low"}', values: 0x2 stale _x8 0 }
    alert_rule_test:
      - { alertname: MonitorBelowFloor, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorBelowFloor
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, metric: tone }
            exp_annotations:
              summary: tone is under its floor in p
              description: It is under 4 by more than chance explains.
              link: http://localhost:8464/incidents/current?project=p&kind=floor&metric=tone
              runbook: docs/runbook.md#monitorbelowfloor
      - { alertname: MonitorBelowFloor, eval_time: 60m, exp_alerts: [] }
    promql_expr_test:
      - expr: ALERTS_FOR_STATE{alertname="MonitorBelowFloor"} == bool 5 * 60
        eval_time: 50m
        exp_samples:
          - { labels: '{alertname="MonitorBelowFloor", severity="critical", project="p", metric="tone"}', value: 1 }

  - name: a destination that keeps failing is a warning
    interval: 5m
    input_series:
      - { series: 'monitor_notification_failing{project="p", destination="slack"}', values: 0 1x2 }
      - { series: 'monitor_notification_failing{project="p", destination="webhook"}', values: 0x3 }
    alert_rule_test:
      - { alertname: MonitorNotificationsFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: MonitorNotificationsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, destination: slack }
            exp_annotations:
              summary: Notifications of p are not reaching their slack destination
              description: Messages wait in order. `monitor doctor` gives the cause.
              runbook: docs/runbook.md#monitornotificationsfailing

  - name: one healthy replica is enough, and none is an alert
    interval: 5m
    input_series:
      - { series: 'monitor_database_up{instance="a"}', values: 1x3 0x3 stale }
      - { series: 'monitor_database_up{instance="b"}', values: 0x7 stale }
    alert_rule_test:
      - { alertname: MonitorDatabaseDown, eval_time: 15m, exp_alerts: [] }
      - alertname: MonitorDatabaseDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The monitor cannot read its database
              description: A drop would go unnoticed.
              runbook: docs/runbook.md#monitordatabasedown
      - { alertname: MonitorAbsent, eval_time: 45m, exp_alerts: [] }
      - alertname: MonitorAbsent
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No monitor is being scraped
              description: A drop would go unnoticed.
              runbook: docs/runbook.md#monitorabsent

  - name: a source that falls behind is stalled, and one that is catching up is not
    interval: 5m
    input_series:
      - { series: 'monitor_source_lag_seconds{project="stalled"}', values: 0+300x6 }
      - { series: 'monitor_source_lag_seconds{project="first start"}', values: 86400-5000x6 }
      - { series: 'monitor_condition{project="stalled", kind="source_stalled"}', values: 0x3 1x2 }
      - { series: 'monitor_condition{project="first start", kind="source_stalled"}', values: 1x6 }
    alert_rule_test:
      - { alertname: MonitorSourceStalled, eval_time: 10m, exp_alerts: [] }
      - alertname: MonitorSourceStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, project: stalled }
            exp_annotations:
              summary: stalled is not being read from its source
              description: Reading is 30m 0s behind, so a drop would go unnoticed.
              link: http://localhost:8464/incidents/current?project=stalled&kind=source_stalled
              runbook: docs/runbook.md#monitorsourcestalled

  - name: a queue that is old but shrinking is no backlog, and nor is a backfill's
    interval: 5m
    input_series:
      - { series: 'monitor_queue_age_seconds{project="slow"}', values: 0+300x13 }
      - { series: 'monitor_queued_sessions{project="slow"}', values: 0+10x13 }
      - { series: 'monitor_queue_age_seconds{project="first start"}', values: 0 86400+60x12 }
      - { series: 'monitor_queued_sessions{project="first start"}', values: 0 5000-100x12 }
      - { series: 'monitor_queue_age_seconds{project="backfill"}', values: 2x13 }
      - { series: 'monitor_queued_sessions{project="backfill"}', values: 0+5000x13 }
      - { series: 'monitor_condition{project="slow", kind="judge_behind"}', values: 0x6 1x6 }
      - { series: 'monitor_condition{project="first start", kind="judge_behind"}', values: 0 1x12 }
      - { series: 'monitor_condition{project="backfill", kind="judge_behind"}', values: 0x13 }
    alert_rule_test:
      - { alertname: MonitorBacklogGrowing, eval_time: 35m, exp_alerts: [] }
      - alertname: MonitorBacklogGrowing
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, project: slow }
            exp_annotations:
              summary: The judge is falling behind in slow
              description: The oldest session has waited 1h 5m 0s.
              link: http://localhost:8464/incidents/current?project=slow&kind=judge_behind
              runbook: docs/runbook.md#monitorbackloggrowing

  - name: each condition fires its own alert once on two replicas, and outlasts a restart
    interval: 5m
    input_series:
      - { series: 'monitor_condition{instance="a", project="p", kind="clock_ahead"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="thread_ids_lost"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="traffic_stopped"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="traffic_collapsed"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="all_excluded"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="agent_failing"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="verdicts_stopped"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="handoffs_missed"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="thread_ids_missing"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="traffic_low"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="a", project="p", kind="unknown_share"}', values: 0 1x3 stale }
      - { series: 'monitor_condition{instance="b", project="p", kind="traffic_stopped"}', values: 0 1x3 stale }
      - { series: 'monitor_condition_start_timestamp_seconds{project="p", kind="handoffs_missed", subjects="page_staff"}', values: 1x8 }
      - { series: 'monitor_condition_start_timestamp_seconds{project="p", kind="verdicts_stopped", subjects="quota"}', values: 1x8 }
    alert_rule_test:
      - { alertname: MonitorClockAhead, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorClockAhead
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: clock_ahead }
            exp_annotations:
              summary: The clock is behind what was read from p
              description: "No new run is read until the clock is corrected."
              link: http://localhost:8464/incidents/current?project=p&kind=clock_ahead
              runbook: docs/runbook.md#monitorclockahead
      - { alertname: MonitorThreadIdsLost, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorThreadIdsLost
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: thread_ids_lost }
            exp_annotations:
              summary: Runs in p have lost their thread ids
              description: "They form no sessions, so a drop would go unnoticed."
              link: http://localhost:8464/incidents/current?project=p&kind=thread_ids_lost
              runbook: docs/runbook.md#monitorthreadidslost
      - { alertname: MonitorTrafficStopped, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorTrafficStopped
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: traffic_stopped }
            exp_annotations:
              summary: No sessions are arriving in p
              description: "The agent or its tracing is down."
              link: http://localhost:8464/incidents/current?project=p&kind=traffic_stopped
              runbook: docs/runbook.md#monitortrafficstopped
      - { alertname: MonitorTrafficCollapsed, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorTrafficCollapsed
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: traffic_collapsed }
            exp_annotations:
              summary: Traffic has collapsed in p
              description: "It is under a quarter of what is usual for this time of the week."
              link: http://localhost:8464/incidents/current?project=p&kind=traffic_collapsed
              runbook: docs/runbook.md#monitortrafficcollapsed
      - { alertname: MonitorAllExcluded, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorAllExcluded
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: all_excluded }
            exp_annotations:
              summary: Every session in p is being excluded
              description: "The filters leave nothing to measure, so a drop would go unnoticed."
              link: http://localhost:8464/incidents/current?project=p&kind=all_excluded
              runbook: docs/runbook.md#monitorallexcluded
      - { alertname: MonitorAgentFailing, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorAgentFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: agent_failing }
            exp_annotations:
              summary: The agent in p is resolving almost nothing
              description: "At least nine in ten of the latest sessions failed."
              link: http://localhost:8464/incidents/current?project=p&kind=agent_failing
              runbook: docs/runbook.md#monitoragentfailing
      - { alertname: MonitorVerdictsStopped, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorVerdictsStopped
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, project: p, kind: verdicts_stopped }
            exp_annotations:
              summary: Sessions in p are getting no verdicts
              description: "A drop would go unnoticed. The error: quota."
              link: http://localhost:8464/incidents/current?project=p&kind=verdicts_stopped
              runbook: docs/runbook.md#monitorverdictsstopped
      - { alertname: MonitorHandoffsMissed, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorHandoffsMissed
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, kind: handoffs_missed }
            exp_annotations:
              summary: The hand-off rules of p miss hand-offs
              description: "Containment is an estimate until the rules are corrected. The tools concerned: page_staff."
              link: http://localhost:8464/incidents/current?project=p&kind=handoffs_missed
              runbook: docs/runbook.md#monitorhandoffsmissed
      - { alertname: MonitorThreadIdsMissing, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorThreadIdsMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, kind: thread_ids_missing }
            exp_annotations:
              summary: Many runs in p have no thread id
              description: "They are in no rate."
              link: http://localhost:8464/incidents/current?project=p&kind=thread_ids_missing
              runbook: docs/runbook.md#monitorthreadidsmissing
      - { alertname: MonitorTrafficLow, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorTrafficLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, kind: traffic_low }
            exp_annotations:
              summary: Traffic in p is as low as on a day off
              description: "It may be a holiday, or a partial outage."
              link: http://localhost:8464/incidents/current?project=p&kind=traffic_low
              runbook: docs/runbook.md#monitortrafficlow
      - { alertname: MonitorLowCoverage, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorLowCoverage
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, kind: unknown_share }
            exp_annotations:
              summary: Sessions in p are going without a verdict
              description: "Too many of the last day's sessions failed or were unreadable, so the intervals are wide."
              link: http://localhost:8464/incidents/current?project=p&kind=unknown_share
              runbook: docs/runbook.md#monitorlowcoverage

  - name: a slow decline and a missing carry-over are warnings, for polled projects only
    interval: 5m
    input_series:
      - { series: 'monitor_source_lag_seconds{project="p"}', values: 10x13 }
      - { series: 'monitor_decline_size{project="p", metric="resolution"}', values: 0 0.08x12 }
      - { series: 'monitor_decline_size{project="files", metric="resolution"}', values: 0.2x13 }
      - { series: 'monitor_carry_over_missing{project="p", metric="resolution"}', values: 1x13 }
      - { series: 'monitor_carry_over_missing{project="p", metric="tone"}', values: 1x13 }
    alert_rule_test:
      - { alertname: MonitorSlowDecline, eval_time: 0m, exp_alerts: [] }
      - alertname: MonitorSlowDecline
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, metric: resolution }
            exp_annotations:
              summary: resolution has been declining for weeks in p
              description: It is 0.08 worse than before the decline.
              link: http://localhost:8464/incidents/current?project=p&kind=decline&metric=resolution
              runbook: docs/runbook.md#monitorslowdecline
      - { alertname: MonitorCarryOverMissing, eval_time: 30m, exp_alerts: [] }
      - alertname: MonitorCarryOverMissing
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, project: p }
            exp_annotations:
              summary: The baselines of p have not been carried over to its new judge
              description: Only a large drop would be found.
              runbook: docs/runbook.md#monitorcarryovermissing

  - name: judge errors are summed over replicas
    interval: 5m
    input_series:
      - { series: 'monitor_judge_calls_total{instance="a", outcome="ok"}', values: 0+60x12 }
      - { series: 'monitor_judge_calls_total{instance="a", outcome="timeout"}', values: 0+10x12 }
      - { series: 'monitor_judge_calls_total{instance="b", outcome="quota"}', values: 0+30x12 }
    alert_rule_test:
      - alertname: MonitorJudgeErrors
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Calls to the judge are failing
              description: 40% failed in the last 30 minutes, most with quota.
              runbook: docs/runbook.md#monitorjudgeerrors

  - name: a few judge errors are none, in a quiet hour or a busy one
    interval: 5m
    input_series:
      - { series: 'monitor_judge_calls_total{outcome="ok"}', values: 0x6 0+1000x12 }
      - { series: 'monitor_judge_calls_total{outcome="timeout"}', values: 0 2x6 2+20x11 }
    alert_rule_test:
      - { alertname: MonitorJudgeErrors, eval_time: 25m, exp_alerts: [] }
      - { alertname: MonitorJudgeErrors, eval_time: 90m, exp_alerts: [] }

  - name: a spent budget or a failing provider is one alert for all projects
    interval: 5m
    input_series:
      - { series: 'monitor_condition{project="a", kind="budget_spent"}', values: 1x4 }
      - { series: 'monitor_condition{project="b", kind="budget_spent"}', values: 1x4 }
      - { series: 'monitor_condition{project="a", kind="judge_failing"}', values: 1x4 }
      - { series: 'monitor_condition{project="b", kind="judge_failing"}', values: 0x4 }
    alert_rule_test:
      - { alertname: MonitorBudgetSpent, eval_time: 10m, exp_alerts: [] }
      - alertname: MonitorBudgetSpent
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The judge's daily budget is spent
              description: Live sessions wait until 00:00 UTC or a larger budget.
              link: http://localhost:8464/incidents/current?kind=budget_spent
              runbook: docs/runbook.md#monitorbudgetspent
      - { alertname: MonitorJudgeFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: MonitorJudgeFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The judge's provider is failing
              description: Live sessions are waiting for a verdict.
              link: http://localhost:8464/incidents/current?kind=judge_failing
              runbook: docs/runbook.md#monitorjudgefailing

  - name: any replica's refusal of judge files is told
    interval: 5m
    input_series:
      - { series: 'monitor_judge_files_valid{instance="a"}', values: 1x4 }
      - { series: 'monitor_judge_files_valid{instance="b"}', values: 1 1 0x2 }
    alert_rule_test:
      - { alertname: MonitorJudgeFilesRefused, eval_time: 5m, exp_alerts: [] }
      - alertname: MonitorJudgeFilesRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Changed judge files were refused
              description: The judges from before are still in use, but the monitor would not start again.
              runbook: docs/runbook.md#monitorjudgefilesrefused

  - name: a job that keeps failing is told, and one that failed once is not
    interval: 5m
    input_series:
      - { series: 'monitor_job_errors_total{project="p", task="watch"}', values: 0+10x8 }
      - { series: 'monitor_job_errors_total{project="p", task="poll"}', values: 0 1x7 }
    alert_rule_test:
      - { alertname: MonitorJobFailing, eval_time: 15m, exp_alerts: [] }
      - alertname: MonitorJobFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, project: p, task: watch }
            exp_annotations:
              summary: The watch job keeps failing in p
              description: The log gives the cause, as job_failed or job_crashed.
              runbook: docs/runbook.md#monitorjobfailing
