receivers:
  # Until these two have an address, alerts show only in Alertmanager and Grafana.
  - name: page
    # webhook_configs:
    #   - url: https://example.com/hooks/on-call
    # pagerduty_configs:
    #   - routing_key: YOUR-KEY
  - name: ticket
    # slack_configs:
    #   - api_url: https://hooks.slack.com/services/YOUR/HOOK
    #     send_resolved: true
    #     text: '{{ template "monitor.slack" . }}'
  - name: nowhere

templates:
  - slack.tmpl

route:
  receiver: ticket
  group_by: [alertname, project]
  group_wait: 1m
  group_interval: 10m
  repeat_interval: 24h
  routes:
    # One bad release pulls several metrics down, and is one incident.
    - matchers: ['alertname =~ "MonitorScoreDrop|MonitorBelowFloor|MonitorAgentFailing"']
      receiver: page
      group_by: [project]
      repeat_interval: 12h
    # One LangSmith outage stalls every project.
    - matchers: ['severity = "critical"']
      receiver: page
      group_by: [alertname]
      repeat_interval: 4h
    - matchers: ['severity = "info"']
      receiver: nowhere

# Tell of the cause, and not of what follows from it.
inhibit_rules:
  - source_matchers: ['alertname =~ "MonitorBudgetSpent|MonitorJudgeErrors|MonitorJudgeFailing"']
    target_matchers: ['alertname =~ "MonitorBacklogGrowing|MonitorCarryOverMissing"']
  - source_matchers: ['alertname = "MonitorJudgeFailing"']
    target_matchers: ['alertname = "MonitorJudgeErrors"']
  - source_matchers: ['alertname = "MonitorVerdictsStopped"']
    target_matchers: ['alertname = "MonitorLowCoverage"']
    equal: [project]
  - source_matchers: ['alertname = "MonitorSourceStalled"']
    target_matchers: ['alertname = "MonitorJobFailing"']
    equal: [project]
  - source_matchers: ['alertname = "MonitorDatabaseDown"']
    target_matchers: ['alertname = "MonitorJobFailing"']
