"""Incidents in the real daemon, on a controlled clock."""

import pytest
from structlog.testing import capture_logs

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.errors import MonitorError
from monitor.domain.verdict import ProviderConfigurationError
from monitor.incidents import service
from monitor.incidents.tracker import IncidentTracker
from tests.health.simulation import DaemonSimulation, create_conversation_factory
from tests.support.migrated import sqlite_url as sqlite_url


def list_incidents(simulation):
    return service.list_current_incidents(simulation.context, simulation.project)


async def test_floor_breach_outlasts_a_restart_and_a_silence_and_then_ends(database_url):
    simulation = DaemonSimulation(database_url, floors={"resolution": 0.6})
    with simulation.context, capture_logs() as logs:
        simulation.add_traffic(-3 * HOUR, 0, 400, create_conversation_factory(0.3))
        await simulation.run_step()
        assert list_incidents(simulation) == []
        await simulation.run_step(15 * MINUTE)
        (incident,) = list_incidents(simulation)
        assert "under its floor of 60.0%" in incident.title
        with pytest.raises(MonitorError, match="no open drop"):
            service.accept_incident(simulation.context, incident.id)

        simulation.update_settings()
        for _ in range(2):
            await simulation.run_step(2 * DAY)
        detail = service.load_incident_detail(simulation.context, incident.id)
        assert detail.incident.state == "open"

        simulation.add_traffic(0, 5 * HOUR, 400, create_conversation_factory(0.95))
        for hours in (3, 1, 1):
            await simulation.run_step(hours * HOUR)
        detail = service.load_incident_detail(simulation.context, incident.id)
    assert detail.incident.end_reason == "recovered"
    assert [event.kind for event in detail.events if event.should_notify] == ["opened", "ended"]
    logged = [entry["event"] for entry in logs if entry.get("incident") == incident.id]
    assert logged == [f"incident_{event.kind}" for event in detail.events]


async def test_source_opens_an_incident_only_if_a_daemon_sees_it_stall(sqlite_url):
    simulation = DaemonSimulation(sqlite_url)
    with simulation.context:
        await simulation.run_step()
        simulation.now += DAY
        tracker = IncidentTracker(simulation.context, simulation.project)
        assert not tracker.refresh_incidents()
        simulation.now += DAY  # Another replica was the leader.
        assert not tracker.refresh_incidents()
        simulation.now += 10 * MINUTE
        assert list_incidents(simulation) == []
        assert tracker.refresh_incidents()
        assert [incident.title for incident in list_incidents(simulation)] == ["Source not read"]


async def test_provider_error_text_is_not_stored_in_an_incident(sqlite_url):
    simulation = DaemonSimulation(sqlite_url)
    with simulation.context:
        simulation.allows_job_failures = True
        simulation.backend.fault = lambda _: ProviderConfigurationError("quota", "request text")
        simulation.add_traffic(-2 * HOUR, 0, 200)
        for minutes in (0, 25):
            await simulation.run_step(minutes * MINUTE)
        (incident,) = list_incidents(simulation)
    assert (incident.title, incident.severity) == ("No verdicts", "critical")
    assert "quota" in repr(incident)
    assert "request text" not in repr(incident)
