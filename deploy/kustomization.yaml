# kubectl apply -k deploy. It needs a Secret and a PostgreSQL: see docs/guides/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/deployment.yaml
  - kubernetes/service.yaml

# With the Prometheus Operator, this adds scraping and the rules:
# components:
#   - kubernetes/prometheus-operator

images:
  - name: monitor
    newName: registry.example.com/monitor
    newTag: 0.2.0

labels:
  - pairs:
      app.kubernetes.io/name: monitor
    includeSelectors: true

configMapGenerator:
  # Its name carries a hash, so a change restarts the pods.
  - name: monitor-rules
    files: [monitor.toml]
  # The label is the one that the sidecar of Grafana's Helm chart looks for.
  - name: monitor-dashboards
    files: [grafana/dashboards/outcomes.json, grafana/dashboards/operations.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
