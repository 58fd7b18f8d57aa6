# Any Debian or Ubuntu image whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl python3-venv \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=target=/source,rw python3 -m venv /opt/opgauge \
    && /opt/opgauge/bin/pip install --no-cache-dir '/source[lab]' \
    && useradd --create-home opgauge
ENV PATH=/opt/opgauge/bin:${PATH}

USER opgauge
EXPOSE 8642
HEALTHCHECK --interval=10s --start-period=30s \
    CMD curl --fail --silent --insecure "http${OPGAUGE_TLS_CERT:+s}://127.0.0.1:8642/healthz"
ENTRYPOINT ["opgauge"]
CMD ["serve"]
