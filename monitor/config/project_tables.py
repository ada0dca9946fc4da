"""Matching of `MONITOR_PROJECT__NAME__KEY` variables to projects."""

import re
from collections.abc import Mapping
from typing import Any

from monitor.domain.project_config import ProjectConfig


def resolve_project_tables(
    tables: Mapping[str, ProjectConfig], monitored_names: tuple[str, ...]
) -> dict[str, ProjectConfig]:
    """Merge each table that is named as in a variable into the table of the project it means.

    A variable's name loses its case, and a shell allows no `-`, `.` or space in it. So the table
    `my_agent` applies to the project `My-Agent`, unless another monitored project matches too.
    """
    resolved_tables = dict(tables)
    for table_name in tables:
        matches = [name for name in monitored_names if table_name in _list_variable_forms(name)]
        if len(matches) == 1 and table_name not in monitored_names:
            overrides = resolved_tables.pop(table_name)
            values: dict[str, Any] = {
                name: getattr(overrides, name) for name in overrides.model_fields_set
            }
            base_table = resolved_tables.get(matches[0], ProjectConfig())
            resolved_tables[matches[0]] = base_table.model_copy(update=values)
    return resolved_tables


def _list_variable_forms(project_name: str) -> tuple[str, str]:
    return project_name.lower(), re.sub(r"[^a-z0-9]+", "_", project_name.lower())
