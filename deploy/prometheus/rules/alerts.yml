# critical pages, warning can wait for the morning, and info is sent nowhere. See docs/reference/alerts.md.
groups:
  - name: monitor-outcomes
    rules:
      # The daemon has done the statistics, so there is no `for`. The last known state holds while
      # the daemon is away, since a restart is no recovery. The cause can change while a drop
      # lasts, so it is looked up for the text and is never a label.
      - alert: MonitorScoreDrop
        expr: last_over_time(monitor:drop_active[6h]) == 1
        # A returning user takes a session out of the rates for a while, which can undo a new drop.
        keep_firing_for: 30m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if eq $labels.metric "unjudgeable" }}More sessions cannot be judged
            {{- else }}{{ $labels.metric }} has dropped{{ end }} in {{ $labels.project }}
          description: >-
            {{- $of := printf "{project=%q, metric=%q}" $labels.project $labels.metric -}}
            {{- with query (print "monitor_drop_size" $of) -}}
            It is {{ first . | value | printf "%.2f" }} worse than its baseline
            {{- with query (print "monitor_baseline" $of) }} of {{ first . | value | printf "%.2f" }}{{ end -}}
            {{- with query (print "monitor_drop_start_timestamp_seconds" $of) }}, since {{ first . | value | humanizeTimestamp }}{{ end }}.
            {{- end -}}
            {{- with query (print "monitor_drop_info" $of) -}}
            {{- with first . | label "segment" }} The likeliest cause is {{ . }}.{{ end -}}
            {{- with first . | label "topic" }} The topic behind it is "{{ . }}".{{ end -}}
            {{- with first . | label "mix" }} Traffic shifted towards {{ . }}.{{ end -}}
            {{- with first . | label "reason" }} The failure that grew most is {{ . }}.{{ end -}}
            {{- end -}}
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/drops/{{ urlquery $labels.metric }}?project={{ urlquery $labels.project }}'
          runbook: docs/runbook.md#monitorscoredrop

      # The daemon decides. Its last known state holds while it is away, but not if the floor is removed.
      - alert: MonitorBelowFloor
        expr: |
          monitor:below_floor == 1
          or (last_over_time(monitor:below_floor[6h]) == 1 unless on (project) monitor:condition)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.metric }} is under its floor in {{ $labels.project }}"
          description: >-
            It is under
            {{ with query (printf "monitor_floor{project=%q, metric=%q}" $labels.project $labels.metric) -}}
            {{ first . | value }}{{ else }}its floor{{ end }} by more than chance explains.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=floor&metric={{ urlquery $labels.metric }}'
          runbook: docs/runbook.md#monitorbelowfloor

      - alert: MonitorDropInHistory
        expr: max by (project, metric) (monitor_drop_info and on (project, metric, instance) monitor_drop_active == 0)
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.metric }} dropped in the history of {{ $labels.project }}"
          description: It was found in backfilled or scored sessions, and has not recovered.
          runbook: docs/runbook.md#monitordropinhistory

      - alert: MonitorSlowDecline
        expr: max by (project, metric) (monitor_decline_size) > 0 and on (project) monitor:source_lag_seconds
        keep_firing_for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.metric }} has been declining for weeks in {{ $labels.project }}"
          description: It is {{ printf "%.2f" $value }} worse than before the decline.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=decline&metric={{ urlquery $labels.metric }}'
          runbook: docs/runbook.md#monitorslowdecline

      - alert: MonitorCarryOverMissing
        expr: max by (project) (monitor_carry_over_missing) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The baselines of {{ $labels.project }} have not been carried over to its new judge
          description: Only a large drop would be found.
          runbook: docs/runbook.md#monitorcarryovermissing

  # The daemon decides each condition. Its last known state holds for an hour without a scrape.
  - name: monitor-conditions
    rules:
      - alert: MonitorClockAhead
        expr: last_over_time(monitor:condition{kind="clock_ahead"}[1h]) == 1
        for: 5m
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: The clock is behind what was read from {{ $labels.project }}
          description: No new run is read until the clock is corrected.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=clock_ahead'
          runbook: docs/runbook.md#monitorclockahead

      - alert: MonitorThreadIdsLost
        expr: last_over_time(monitor:condition{kind="thread_ids_lost"}[1h]) == 1
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: Runs in {{ $labels.project }} have lost their thread ids
          description: They form no sessions, so a drop would go unnoticed.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=thread_ids_lost'
          runbook: docs/runbook.md#monitorthreadidslost

      - alert: MonitorTrafficStopped
        expr: last_over_time(monitor:condition{kind="traffic_stopped"}[1h]) == 1
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: No sessions are arriving in {{ $labels.project }}
          description: The agent or its tracing is down.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=traffic_stopped'
          runbook: docs/runbook.md#monitortrafficstopped

      - alert: MonitorTrafficCollapsed
        expr: last_over_time(monitor:condition{kind="traffic_collapsed"}[1h]) == 1
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: Traffic has collapsed in {{ $labels.project }}
          description: It is under a quarter of what is usual for this time of the week.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=traffic_collapsed'
          runbook: docs/runbook.md#monitortrafficcollapsed

      - alert: MonitorAllExcluded
        expr: last_over_time(monitor:condition{kind="all_excluded"}[1h]) == 1
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: Every session in {{ $labels.project }} is being excluded
          description: The filters leave nothing to measure, so a drop would go unnoticed.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=all_excluded'
          runbook: docs/runbook.md#monitorallexcluded

      - alert: MonitorAgentFailing
        expr: last_over_time(monitor:condition{kind="agent_failing"}[1h]) == 1
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: The agent in {{ $labels.project }} is resolving almost nothing
          description: At least nine in ten of the latest sessions failed.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=agent_failing'
          runbook: docs/runbook.md#monitoragentfailing

      - alert: MonitorVerdictsStopped
        expr: last_over_time(monitor:condition{kind="verdicts_stopped"}[1h]) == 1
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: Sessions in {{ $labels.project }} are getting no verdicts
          description: >-
            A drop would go unnoticed.
            {{- with query (printf "monitor_condition_start_timestamp_seconds{project=%q, kind=%q}" $labels.project $labels.kind) -}}
            {{- with first . | label "subjects" }} The error: {{ . }}.{{ end -}}
            {{- end -}}
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=verdicts_stopped'
          runbook: docs/runbook.md#monitorverdictsstopped

      - alert: MonitorHandoffsMissed
        expr: last_over_time(monitor:condition{kind="handoffs_missed"}[1h]) == 1
        labels:
          severity: warning
        annotations:
          summary: The hand-off rules of {{ $labels.project }} miss hand-offs
          description: >-
            Containment is an estimate until the rules are corrected.
            {{- with query (printf "monitor_condition_start_timestamp_seconds{project=%q, kind=%q}" $labels.project $labels.kind) -}}
            {{- with first . | label "subjects" }} The tools concerned: {{ . }}.{{ end -}}
            {{- end -}}
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=handoffs_missed'
          runbook: docs/runbook.md#monitorhandoffsmissed

      - alert: MonitorThreadIdsMissing
        expr: last_over_time(monitor:condition{kind="thread_ids_missing"}[1h]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Many runs in {{ $labels.project }} have no thread id
          description: They are in no rate.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=thread_ids_missing'
          runbook: docs/runbook.md#monitorthreadidsmissing

      - alert: MonitorTrafficLow
        expr: last_over_time(monitor:condition{kind="traffic_low"}[1h]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Traffic in {{ $labels.project }} is as low as on a day off
          description: It may be a holiday, or a partial outage.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=traffic_low'
          runbook: docs/runbook.md#monitortrafficlow

      - alert: MonitorLowCoverage
        expr: last_over_time(monitor:condition{kind="unknown_share"}[1h]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Sessions in {{ $labels.project }} are going without a verdict
          description: Too many of the last day's sessions failed or were unreadable, so the intervals are wide.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=unknown_share'
          runbook: docs/runbook.md#monitorlowcoverage

  - name: monitor-operations
    rules:
      # By a metric of its own, so that it holds whatever the scrape job is called.
      - alert: MonitorAbsent
        expr: absent(monitor_database_up)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No monitor is being scraped
          description: A drop would go unnoticed.
          runbook: docs/runbook.md#monitorabsent

      - alert: MonitorDatabaseDown
        expr: max(monitor_database_up) == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The monitor cannot read its database
          description: A drop would go unnoticed.
          runbook: docs/runbook.md#monitordatabasedown

      # A first start is a day behind, and catching up.
      - alert: MonitorSourceStalled
        expr: |
          monitor:source_lag_seconds and on (project) monitor:condition{kind="source_stalled"} == 1
          unless monitor:source_lag_seconds < monitor:source_lag_seconds offset 5m
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.project }} is not being read from its source"
          description: Reading is {{ humanizeDuration $value }} behind, so a drop would go unnoticed.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=source_stalled'
          runbook: docs/runbook.md#monitorsourcestalled

      # A first start queues a day of sessions, which is no trouble while they are being worked off.
      - alert: MonitorBacklogGrowing
        expr: |
          monitor:queue_age_seconds and on (project) monitor:condition{kind="judge_behind"} == 1
          unless monitor:queue_age_seconds < monitor:queue_age_seconds offset 15m
          unless monitor:queued_sessions < monitor:queued_sessions offset 15m
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The judge is falling behind in {{ $labels.project }}
          description: The oldest session has waited {{ humanizeDuration $value }}.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?project={{ urlquery $labels.project }}&kind=judge_behind'
          runbook: docs/runbook.md#monitorbackloggrowing

      - alert: MonitorJudgeErrors
        expr: |
          (sum(increase(monitor_judge_calls_total{outcome!="ok"}[30m])) >= 5)
          / sum(increase(monitor_judge_calls_total[30m])) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls to the judge are failing
          description: >-
            {{ humanizePercentage $value }} failed in the last 30 minutes
            {{- with query `topk(1, sum by (outcome) (increase(monitor_judge_calls_total{outcome!="ok"}[30m])))` -}}
            , most with {{ first . | label "outcome" }}{{ end }}.
          runbook: docs/runbook.md#monitorjudgeerrors

      # All projects share the provider and the budget, so each of these is one alert.
      - alert: MonitorJudgeFailing
        expr: max(monitor:condition{kind="judge_failing"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The judge's provider is failing
          description: Live sessions are waiting for a verdict.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?kind=judge_failing'
          runbook: docs/runbook.md#monitorjudgefailing

      - alert: MonitorBudgetSpent
        expr: max(monitor:condition{kind="budget_spent"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The judge's daily budget is spent
          description: Live sessions wait until 00:00 UTC or a larger budget.
          link: '{{ or $externalLabels.console "http://localhost:8464" }}/incidents/current?kind=budget_spent'
          runbook: docs/runbook.md#monitorbudgetspent

      - alert: MonitorJudgeFilesRefused
        expr: min(monitor_judge_files_valid) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Changed judge files were refused
          description: The judges from before are still in use, but the monitor would not start again.
          runbook: docs/runbook.md#monitorjudgefilesrefused

      - alert: MonitorNotificationsFailing
        expr: max by (project, destination) (monitor_notification_failing) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Notifications of {{ $labels.project }} are not reaching their {{ $labels.destination }} destination
          description: Messages wait in order. `monitor doctor` gives the cause.
          runbook: docs/runbook.md#monitornotificationsfailing

      - alert: MonitorJobFailing
        expr: sum by (project, task) (increase(monitor_job_errors_total[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.task }} job keeps failing{{ with $labels.project }} in {{ . }}{{ end }}
          description: The log gives the cause, as job_failed or job_crashed.
          runbook: docs/runbook.md#monitorjobfailing
