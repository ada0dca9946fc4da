# docker compose up -d                   the monitor, its database, alerts and dashboards
# docker compose --profile demo up -d    a simulated help desk in the monitor's place
# Both need a .env: see .env.example and docs/guides/deployment.md.
name: monitor

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

x-daemon: &daemon
  <<: *confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  # Judge calls in flight are paid for, and get 20 s to finish.
  stop_grace_period: 30s
  env_file: [{ path: .env, required: false }]
  ports: ["127.0.0.1:8464:8464"]

x-daemon-environment: &daemon-environment
  MONITOR_METRICS_HOST: 0.0.0.0
  MONITOR_METRICS_PORT: "9464"
  MONITOR_WEB_HOST: 0.0.0.0
  MONITOR_WEB_PORT: "8464"
  MONITOR_WEB_TOKEN: ${MONITOR_WEB_TOKEN:?add it to .env with the command in .env.example}
  # .env holds it, and it is none of the daemon's business.
  GRAFANA_PASSWORD: ""

services:
  monitor:
    <<: *daemon
    # Docker Compose takes the empty profile when no other is named, so the demo runs without this.
    profiles: &live ["", live]
    build: .
    ports:
      - 127.0.0.1:8464:8464
      - 127.0.0.1:${MONITOR_OTLP_PORT:-4318}:4318
    environment:
      <<: *daemon-environment
      # The receiver listens only if a project has the source otlp. It then needs MONITOR_OTLP_TOKEN.
      MONITOR_OTLP_HOST: 0.0.0.0
      MONITOR_OTLP_PORT: "4318"
      # The password stays out of the URL, where / @ : and % would need escaping.
      MONITOR_DATABASE_URL: postgresql://monitor@postgres/monitor
      PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:?add it to .env with the command in .env.example}
    volumes:
      - monitor:/data
      - ./deploy/monitor.toml:/data/monitor.toml:ro
      - ./prompts:/data/prompts:ro
    depends_on:
      postgres: { condition: service_healthy }

  demo:
    <<: *daemon
    profiles: [demo]
    build: { context: ., args: { EXTRA: local } }
    command: [demo]
    # It may be spending on an OpenAI key, so it doesn't come back by itself.
    restart: "no"
    environment: *daemon-environment
    # Keeps the embedded judge's model.
    volumes: ["monitor:/data"]
    networks:
      default: { aliases: [monitor] }
    depends_on: [prometheus, alertmanager, grafana]

  postgres:
    image: postgres:17.11-alpine
    profiles: *live
    restart: unless-stopped
    logging: *logging
    environment:
      POSTGRES_USER: monitor
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=monitor]
      interval: 5s
      retries: 24

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.13.5
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.external-url=http://localhost:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./deploy/prometheus:/etc/prometheus:ro

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.34.2
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://localhost:9093
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - alertmanager:/alertmanager
      - ./deploy/alertmanager:/etc/alertmanager:ro

  grafana:
    <<: *confined
    image: grafana/grafana:13.4.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?add it to .env with the command in .env.example}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outcomes.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro

volumes:
  monitor:
  postgres:
  prometheus:
  alertmanager:
  grafana:
