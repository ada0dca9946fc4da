# Every replica reads the same gauges from the database, so they are combined with max.
# Counters belong to a process, and are summed. docs/reference/metrics.md lists both.
groups:
  - name: monitor-recording
    rules:
      # The three rates and every signal, under the names that floors and drops use.
      - record: monitor:score
        expr: |
          max by (project, window, metric) (
              label_replace(monitor_resolution_ratio, "metric", "resolution", "", "")
            or label_replace(monitor_automated_resolution_ratio, "metric", "automated_resolution", "", "")
            or label_replace(monitor_containment_ratio, "metric", "containment", "", "")
            or label_replace(monitor_signal_score, "metric", "$1", "signal", "(.+)")
          )
      - record: monitor:score_low
        expr: |
          max by (project, window, metric) (
              label_replace(monitor_resolution_ratio_low, "metric", "resolution", "", "")
            or label_replace(monitor_automated_resolution_ratio_low, "metric", "automated_resolution", "", "")
            or label_replace(monitor_containment_ratio_low, "metric", "containment", "", "")
            or label_replace(monitor_signal_score_low, "metric", "$1", "signal", "(.+)")
          )
      - record: monitor:score_high
        expr: |
          max by (project, window, metric) (
              label_replace(monitor_resolution_ratio_high, "metric", "resolution", "", "")
            or label_replace(monitor_automated_resolution_ratio_high, "metric", "automated_resolution", "", "")
            or label_replace(monitor_containment_ratio_high, "metric", "containment", "", "")
            or label_replace(monitor_signal_score_high, "metric", "$1", "signal", "(.+)")
          )

      - record: monitor:below_floor
        expr: max by (project, metric) (monitor_below_floor)

      - record: monitor:drop_active
        expr: max by (project, metric) (monitor_drop_active)

      - record: monitor:condition
        expr: max by (project, kind) (monitor_condition)

      # Only projects that are being polled have it.
      - record: monitor:source_lag_seconds
        expr: max by (project) (monitor_source_lag_seconds)

      - record: monitor:queue_age_seconds
        expr: max by (project) (monitor_queue_age_seconds)

      - record: monitor:queued_sessions
        expr: max by (project) (monitor_queued_sessions)

      - record: monitor:sessions
        expr: max by (project, window, state) (monitor_sessions)

      # Verdicts, over the verdicts that sampling asked for. An unreadable session never reaches
      # the draw, so it is measured against all sessions and not against the sample.
      - record: monitor:sample_coverage
        expr: |
          (
            1 - sum by (project, window) (monitor:sessions{state=~"due|failed"})
              / clamp_min(sum by (project, window) (monitor:sessions{state=~"judged|due|failed"}), 1)
          ) * (
            1 - sum by (project, window) (monitor:sessions{state="unreadable"})
              / (sum by (project, window) (monitor:sessions{state!="excluded"}) > 0)
          )

      - record: monitor:budget_used
        expr: max by (unit) (monitor_budget_spent) / (max by (unit) (monitor_budget_limit) > 0)
