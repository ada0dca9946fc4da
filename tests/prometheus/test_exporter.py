import threading

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from monitor.domain.durations import HOUR
from monitor.prometheus import exporter
from monitor.prometheus.exposition import GaugeFamilies, merge_gauges
from tests.health.simulation import PROJECT, DaemonSimulation
from tests.support.commands import find_sample_value
from tests.support.migrated import sqlite_url as sqlite_url


def test_merged_parts_parse_with_their_label_values_intact():
    values = ['a"b', "a\\n", "two\nlines", "},x=é"]
    parts = []
    for value in values:
        gauges = GaugeFamilies()
        gauges.add_sample("first", "Help.", {"project": value}, 0.5)
        gauges.add_sample("second", "Help.", {"project": value}, True)
        parts.append(gauges.render_samples())
    first, second = text_string_to_metric_families(merge_gauges(parts))
    assert [sample.labels["project"] for sample in first.samples] == values
    assert [sample.value for sample in second.samples] == [1] * len(values)


async def test_cached_scrape_has_a_constant_query_count_and_follows_changes(sqlite_url):
    simulation = DaemonSimulation(sqlite_url)
    context = simulation.context
    await simulation.run_step()
    for index in range(exporter.MAX_UNCACHED_PROJECT_COUNT):
        context.configure_project(f"project-{index}", {})
    store_exporter = exporter.StoreExporter(context)
    statements = []

    def scrape_judged_count():
        statements.clear()
        exposition = store_exporter.render_exposition()
        labels = {"project": PROJECT, "window": "1h", "state": "judged"}
        return find_sample_value(exposition, "monitor_sessions", **labels)

    with context:
        event.listen(context.db.engine, "before_cursor_execute", lambda *_: statements.append(1))
        assert scrape_judged_count() == 0
        added_count = len(simulation.add_traffic(-HOUR / 2, -HOUR / 3, 2000))
        simulation.update_settings(sweep_interval="1s")
        simulation.source.max_lateness = HOUR
        await simulation.run_step(1)
        store_exporter.refresh_cache(threading.Event())
        assert scrape_judged_count() == added_count > 0
        assert len(statements) < 10

        simulation.now += HOUR
        assert scrape_judged_count() == 0
