"""Builders that both dashboards use. Widths are in columns of Grafana's 24-column grid."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATA_SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
PERCENT_UNIT = "percentunit"

type Panel = stat.Panel | table.Panel | timeseries.Panel
#: PromQL expressions, by the name of their series or table column.
type Queries = Mapping[str, str]


def create_dashboard_builder(
    name: str, time_range: str, rows: Mapping[str, Sequence[Panel]]
) -> dashboard.Dashboard:
    """Return a dashboard builder with `rows`, which maps each row's title to its panels."""
    dashboards_link = build_link("Monitor", models.DashboardLinkType.DASHBOARDS)
    builder = (
        dashboard.Dashboard(f"Monitor: {name}")
        .uid(f"monitor-{name}")
        .tags(["monitor"])
        .time(f"now-{time_range}", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(dashboards_link.tags(["monitor"]).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data").type("prometheus"))
    )
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title))
        for panel in panels:
            builder.with_panel(panel)
    for panel_id, panel_model in enumerate(builder.build().panels or (), 1):
        panel_model.id_val = panel_id
    return builder


def show_in_toolbar[Control: (dashboard.DashboardLink, dashboard.AnnotationQuery)](
    control: Control,
) -> Control:
    """Clear the `placement` of `control`, whose SDK default hides it in a menu."""
    vars(control.build())["placement"] = None
    return control


def build_link(title: str, link_type: models.DashboardLinkType) -> dashboard.DashboardLink:
    return show_in_toolbar(dashboard.DashboardLink(title)).type(link_type)


def build_label_variable(label: str, title: str, selector: str) -> dashboard.QueryVariable:
    """Return a variable whose options are the values of `label` in the series of `selector`."""
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(DATA_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def build_stat_panel(
    title: str, description: str, promql: str, unit: str, *, red_threshold: float = 0
) -> stat.Panel:
    """Return a panel that shows one number. It is colored only if `red_threshold` is set."""
    steps = [models.Threshold(color="green" if red_threshold else "text")]
    if red_threshold:
        steps.append(models.Threshold(red_threshold, "red"))
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .with_target(_build_targets({title: promql})[0].instant())
        .unit(unit)
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .span(4)
        .height(4)
    )


def build_time_series_panel(
    title: str, description: str, queries: Queries, unit: str, width: int = 8
) -> timeseries.Panel:
    legend = options.VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM)
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .targets([target.range() for target in _build_targets(queries)])
        .unit(unit)
        .legend(legend.display_mode(common.LegendDisplayMode.LIST))
        .tooltip(options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI))
        .span(width)
        .height(8)
    )


def build_stacked_panel(
    title: str, description: str, queries: Queries, unit: str, width: int = 8
) -> timeseries.Panel:
    panel = build_time_series_panel(title, description, queries, unit, width)
    stacking = options.StackingConfig().mode(common.StackingMode.NORMAL)
    return panel.stacking(stacking).fill_opacity(50).min(0)


def build_table_panel(
    title: str, description: str, columns: Queries, width: int, height: int
) -> table.Panel:
    """Return a table with one row per label set. A column named "" adds only its labels."""
    # Grafana names a value field after the ref id of its query, unless there is only one query.
    if len(columns) > 1:
        field_names = [f"Value #{ref_id}" for ref_id in ascii_uppercase]
    else:
        field_names = ["Value"]
    column_names = dict(zip(field_names, columns, strict=False))
    excluded_fields = {field: not column for field, column in column_names.items()}
    organize_options = {
        "excludeByName": {"Time": True} | excluded_fields,
        "renameByName": column_names,
    }
    targets = [target.instant().format(PromQueryFormat.TABLE) for target in _build_targets(columns)]
    return (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .targets(targets)
        .with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(
            models.DataTransformerConfig(id_val="organize", options=organize_options)
        )
        .span(width)
        .height(height)
    )


def build_overrides(properties: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    """Convert `properties` to the argument of a panel's `override_by_*` methods."""
    return [models.DynamicConfigValue(name, value) for name, value in properties.items()]


def _build_targets(queries: Queries) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(ref_id).expr(promql).legend_format(name)
        for ref_id, (name, promql) in zip(ascii_uppercase, queries.items(), strict=False)
    ]
