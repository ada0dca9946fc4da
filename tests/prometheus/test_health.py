from monitor.domain.durations import HOUR
from monitor.prometheus.server import serve_metrics
from monitor.telemetry import Telemetry
from tests.support.commands import fetch_url, find_sample_value


async def test_probes_report_source_lag_and_stalled_loops(pipeline):
    pipeline.update_settings(metrics_port=0)
    telemetry = Telemetry()
    with serve_metrics(pipeline.app_context, telemetry) as metrics_url:

        def get_probe_statuses():
            return [
                fetch_url(metrics_url.replace("metrics", path))[0] for path in ("healthz", "readyz")
            ]

        assert get_probe_statuses() == [200, 503]
        await pipeline.run_once()
        assert get_probe_statuses() == [200, 200]
        pipeline.now += HOUR
        assert get_probe_statuses() == [200, 503]
        assert find_sample_value(fetch_url(metrics_url)[1], "monitor_source_lag_seconds") == HOUR
        telemetry.record_heartbeat("judge", timeout=-1)
        assert get_probe_statuses() == [503, 503]
