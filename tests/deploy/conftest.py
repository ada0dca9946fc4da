import subprocess

import pytest

from tests.support.servers import require_executable


@pytest.fixture
def tool_runner():
    """A function that runs a program, checks its exit code, and returns stdout and stderr."""

    def run_tool(name, *arguments, input=None, expected_exit_code=0):
        command = [require_executable(name), *map(str, arguments)]
        result = subprocess.run(command, input=input, capture_output=True, text=True)
        output = result.stdout + result.stderr
        assert result.returncode == expected_exit_code, output
        return output

    return run_tool
