import os

import kubernetes_validate
import pytest
import yaml

from deploy.build import render_generated_files
from tests.support.prometheus import DEPLOY_DIRECTORY


def build_manifests(tool_runner, directory):
    return list(yaml.safe_load_all(tool_runner("kustomize", "build", directory)))


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_generated_files_are_current():
    stale_names = [
        path.name for path, text in render_generated_files().items() if path.read_text() != text
    ]
    assert not stale_names, "run `uv run python -m deploy.build`"


def test_manifests_match_kubernetes_schemas(tool_runner):
    resources = build_manifests(tool_runner, DEPLOY_DIRECTORY)
    assert {resource["kind"] for resource in resources} == {"ConfigMap", "Deployment", "Service"}
    for resource in resources:
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


def test_prometheus_operator_component_selects_metrics_port(tool_runner, tmp_path):
    base_path = os.path.relpath(DEPLOY_DIRECTORY, tmp_path)
    overlay = {
        "resources": [base_path],
        "components": [f"{base_path}/kubernetes/prometheus-operator"],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    specs = {
        resource["kind"]: resource.get("spec")
        for resource in build_manifests(tool_runner, tmp_path)
    }
    pod, pod_monitor = specs["Deployment"]["template"], specs["PodMonitor"]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert pod_monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert ports[pod_monitor["podMetricsEndpoints"][0]["port"]] == 9464
    assert specs["PrometheusRule"]["groups"]
