# An OpenTelemetry Collector (the contrib distribution) in front of the monitor. It accepts gRPC,
# and keeps spans on disk while the monitor is down. See docs/reference/otlp.md.
#
#   RECEIVER_URL=http://monitor:4318 MONITOR_OTLP_TOKEN=... otelcol-contrib --config config.yaml
#
# In an existing Collector, add the exporter to pipelines that do no sampling.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

processors:
  batch:
    # Keeps each request far below the monitor's limit of 64 MiB.
    send_batch_size: 512
    send_batch_max_size: 512

exporters:
  otlphttp/monitor:
    endpoint: ${env:RECEIVER_URL}
    headers:
      Authorization: Bearer ${env:MONITOR_OTLP_TOKEN}
    retry_on_failure:
      # Never give up. The default is five minutes.
      max_elapsed_time: 0
    sending_queue:
      storage: file_storage
      queue_size: 10000

extensions:
  # The queue holds spans that are not yet redacted.
  file_storage:
    directory: ${env:COLLECTOR_QUEUE_DIRECTORY:-/var/lib/otelcol/queue}
    create_directory: true

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/monitor]
    # Some instrumentations send messages as log events.
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/monitor]
