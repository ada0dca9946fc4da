# Any Debian image with Python 3.15 will do.
ARG BASE=python:3.15.1-slim-trixie

FROM ${BASE} AS build
# EXTRA=local adds the embedded judge.
ARG EXTRA=
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/monitor UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /src
# Dependencies first, so that a change to the code installs none of them again.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --frozen --no-default-groups --no-install-project ${EXTRA:+--extra $EXTRA}
COPY . .
RUN /opt/uv/bin/uv sync --frozen --no-default-groups --no-editable ${EXTRA:+--extra $EXTRA}

FROM ${BASE}
ARG EXTRA=
RUN if [ "$EXTRA" = local ]; then \
      apt-get update && apt-get install -y --no-install-recommends libgomp1 \
      && rm -r /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin monitor \
    && install -d -o monitor -g monitor /data
COPY --from=build /opt/monitor /opt/monitor
# The console and the OTLP receiver stay on loopback until each is given a host and a token.
ENV PATH=/opt/monitor/bin:$PATH PYTHONUNBUFFERED=1 MONITOR_METRICS_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# monitor.toml and prompts/ are read from here. SQLite's file and downloaded models are kept here.
WORKDIR /data
VOLUME /data
EXPOSE 9464 8464 4318
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python", "-c", "\
import http.client, os, sys; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.getenv('MONITOR_METRICS_PORT') or 9464)); \
probe.request('GET', '/healthz'); \
sys.exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["monitor"]
CMD ["run"]
