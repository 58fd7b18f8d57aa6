FROM python:3.12-slim-bookworm

RUN --mount=target=/source,rw pip install --no-cache-dir '/source[lab]' \
    && useradd --create-home opgauge

USER opgauge
EXPOSE 8642
HEALTHCHECK --interval=10s --start-period=30s CMD \
    ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8642/healthz')"]
ENTRYPOINT ["opgauge"]
CMD ["serve"]
