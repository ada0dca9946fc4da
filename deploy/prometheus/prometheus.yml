global:
  scrape_interval: 30s
  evaluation_interval: 30s
  external_labels:
    # Where the links in alerts lead: the console, as your team's browsers reach it.
    console: http://localhost:8464

rule_files:
  - rules/*.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: monitor
    static_configs:
      - targets: [monitor:9464]
