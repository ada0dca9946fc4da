"""A real Prometheus and Alertmanager with the shipped configuration, at short intervals.

with start_webhook_receiver() as webhook, start_alertmanager(tmp_path, webhook.url) as address:
    with start_prometheus(tmp_path, metrics_port, address) as client:
        wait_until(lambda: client.run_query("monitor:score"))
"""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

from fastapi import FastAPI
from ruamel.yaml import YAML

from tests.support.commands import fetch_url
from tests.support.servers import (
    find_free_port,
    require_executable,
    serve_app,
    start_process,
    wait_until,
)

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


class PrometheusClient:
    def __init__(self, address):
        self.url = f"http://{address}"

    def call_api(self, path, **parameters):
        status, body = fetch_url(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, f"{parameters}: {body}"
        return json.loads(body)["data"]

    def run_query(self, promql):
        """Run an instant query, and return (labels, value) for each series."""
        results = self.call_api("query", query=promql)["result"]
        return [(series["metric"], float(series["value"][1])) for series in results]


@contextmanager
def start_prometheus(directory, target_port, alertmanager_address=None):
    """Yield a client of a Prometheus that scrapes and evaluates rules every second.

    The first scrape happens after about five seconds.
    """
    config_directory, config = _copy_shipped_config("prometheus", directory)
    alerts = config_directory / "rules" / "alerts.yml"
    alerts.write_text(re.sub(r"keep_firing_for: \w+", "keep_firing_for: 1s", alerts.read_text()))
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{target_port}"]}]
    targets = [alertmanager_address] if alertmanager_address else []
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": targets}]
    flags = f"--storage.tsdb.path={config_directory / 'data'}", "--rules.alert.resend-delay=1s"
    with _start_server(
        require_executable("prometheus"), config_directory, config, *flags
    ) as address:
        yield PrometheusClient(address)


@contextmanager
def start_alertmanager(directory, webhook_url):
    """Yield the address of an Alertmanager whose placeholder receivers post to `webhook_url`."""
    config_directory, config = _copy_shipped_config("alertmanager", directory)
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    for receiver in config["receivers"]:
        if receiver["name"] != "nowhere":
            receiver["webhook_configs"] = [{"url": webhook_url}]
    name = shutil.which("alertmanager") or require_executable("prometheus-alertmanager")
    flags = f"--storage.path={config_directory / 'data'}", "--cluster.listen-address="
    with _start_server(name, config_directory, config, *flags) as address:
        yield address


@contextmanager
def start_webhook_receiver():
    """Yield an object with the webhook's `url` and the list of `received` notifications."""
    app, received = FastAPI(), []

    @app.post("/")
    def receive_notification(notification: dict):
        received.append(notification)

    with serve_app(app) as url:
        yield SimpleNamespace(url=url, received=received)


def _copy_shipped_config(name, directory):
    config_directory = shutil.copytree(DEPLOY_DIRECTORY / name, directory / name)
    return config_directory, YAML(typ="safe").load(config_directory / f"{name}.yml")


@contextmanager
def _start_server(executable, config_directory, config, *flags):
    address, path = (
        f"127.0.0.1:{find_free_port()}",
        config_directory / f"{config_directory.name}.yml",
    )
    path.write_text(json.dumps(config))  # JSON is valid YAML.
    with start_process(
        executable, f"--config.file={path}", f"--web.listen-address={address}", *flags
    ):
        wait_until(lambda: fetch_url(f"http://{address}/-/ready")[0] == 200)
        yield address
