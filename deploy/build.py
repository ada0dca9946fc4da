"""Write the generated files of deploy/. Run it with `uv run python -m deploy.build`."""

import json
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana import operations, outcomes

DEPLOY_DIRECTORY = Path(__file__).parent


def render_generated_files() -> dict[Path, str]:
    """Return the content of each generated file, by path."""
    dashboards = {
        "outcomes": outcomes.build_dashboard(),
        "operations": operations.build_dashboard(),
    }
    contents = {}
    for name, dashboard in dashboards.items():
        dashboard_path = DEPLOY_DIRECTORY / f"grafana/dashboards/{name}.json"
        contents[dashboard_path] = json.dumps(dashboard, cls=JSONEncoder, indent=1) + "\n"
    rules_path = DEPLOY_DIRECTORY / "kubernetes/prometheus-operator/rules.yaml"
    contents[rules_path] = _render_prometheus_rule()
    return contents


def _render_prometheus_rule() -> str:
    """Return a PrometheusRule resource that contains every rule file.

    The Prometheus Operator accepts rules only as a resource, and kustomize cannot wrap a file in
    one.
    """
    groups = []
    for rules_path in sorted(DEPLOY_DIRECTORY.glob("prometheus/rules/*.yml")):
        groups += yaml.safe_load(rules_path.read_bytes())["groups"]
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "monitor"},
        "spec": {"groups": groups},
    }
    header = "# Generated from deploy/prometheus/rules by `uv run python -m deploy.build`.\n"
    return header + yaml.safe_dump(resource, sort_keys=False, width=1000)


if __name__ == "__main__":
    for path, content in render_generated_files().items():
        path.write_text(content, newline="\n")
