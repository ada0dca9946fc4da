"""Check an installation outside the checkout: `python -m tests.installed PROGRAM`.

The installation has neither the `local` extra nor an API key, so the demo must report that it has
no judge and continue.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import fetch_url
from tests.support.servers import start_process, wait_until


def check_installation(program, directory):
    env = {"PATH": os.environ["PATH"], "MONITOR_METRICS_PORT": "0", "MONITOR_WEB_PORT": "0"}
    for command in (["init"], ["judges", "check"]):
        subprocess.run([program, *command], cwd=directory, env=env, check=True, capture_output=True)
    output_path = directory / "stdout"
    with (
        output_path.open("w") as output_file,
        start_process(program, "demo", cwd=directory, env=env, stdout=output_file) as demo_process,
    ):
        wait_until(lambda: "No judge" in output_path.read_text())
        assert "release=2.7.0 explains" in output_path.read_text()
        urls = dict(re.findall(r"^(\w+): (http\S+)", output_path.read_text(), re.MULTILINE))
        assert "monitor_containment_ratio{" in fetch_url(urls["Metrics"])[1]
        console_url = urls["Console"].rstrip("/")
        assert "2.7.0" in fetch_url(console_url)[1]
        assert fetch_url(f"{console_url}/static/console.css")[0] == 200
        demo_process.terminate()
        assert demo_process.wait(30) == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        check_installation(sys.argv[1], Path(directory))
    print("The installed copy runs the demo, with its prompts, migrations and templates.")
