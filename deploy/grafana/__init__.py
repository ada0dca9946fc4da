"""The dashboards as code. `uv run python -m deploy.build` writes their JSON."""

import warnings

# The SDK favours a newer format of dashboard, which older Grafanas cannot read.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
