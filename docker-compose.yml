# A lab on one machine. docs/lab.md has the steps, and what belongs in .env.
name: opgauge

x-worker: &worker
  command: [worker, --kind, gpu]
  environment:
    OPGAUGE_SERVER: https://service:8642
    SSL_CERT_FILE: /run/secrets/certificate
    # Empty until the service's store exists and the token can be made.
    OPGAUGE_TOKEN: ${WORKER_TOKEN:-}
    OPGAUGE_TAGS: ${WORKER_TAGS:-}
    OPGAUGE_ALLOW_CUSTOM_CODE: ${ALLOW_CUSTOM_CODE:-false}
    OPGAUGE_SANDBOX: ${SANDBOX:-true}
    # Device ids follow from it, so it must outlast the container.
    OPGAUGE_HOST_NAME: ${HOST_NAME:-compose}
    OPGAUGE_LOG_FORMAT: json
  secrets: [certificate]
  # Workers take turns on each processor. LOCK_DIR makes them do so with the host's own runs too.
  volumes: ["${LOCK_DIR:-locks}:/tmp/opgauge-locks"]
  networks: [lab]
  depends_on:
    service: { condition: service_healthy }
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Time to finish the running case.
  stop_grace_period: 10m

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: opgauge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, to the output of openssl rand -hex 24}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [store]
    shm_size: 256mb
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, opgauge]
      interval: 5s
      retries: 12
    restart: unless-stopped

  rabbitmq:
    image: rabbitmq:3.13
    # RabbitMQ files its queues under the host's name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: opgauge
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in .env, to the output of openssl rand -hex 24}
    secrets: [certificate, key]
    volumes:
      - rabbitmq:/var/lib/rabbitmq
      - ./docker/rabbitmq.conf:/etc/rabbitmq/conf.d/20-opgauge.conf:ro
    networks: [lab]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:5671:5671"]
    restart: unless-stopped

  service:
    build: { context: ., dockerfile: docker/service.Dockerfile }
    command: [serve]
    environment:
      OPGAUGE_HOST: 0.0.0.0
      OPGAUGE_DATABASE: postgresql://opgauge:${POSTGRES_PASSWORD:?}@postgres:5432/opgauge
      OPGAUGE_BROKER: amqps://opgauge:${RABBITMQ_PASSWORD:?}@rabbitmq:5671/
      OPGAUGE_WORKER_BROKER: ${WORKER_BROKER:-}
      OPGAUGE_TLS_CERT: /run/secrets/certificate
      OPGAUGE_TLS_KEY: /run/secrets/key
      SSL_CERT_FILE: /run/secrets/certificate
      OPGAUGE_LOG_FORMAT: json
    secrets: [certificate, key]
    networks: [lab, store]
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:8642:8642"]
    depends_on:
      postgres: { condition: service_healthy }
      rabbitmq: { condition: service_started }
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s

  worker-cpu:
    <<: *worker
    command: [worker, --kind, cpu]
    build: { context: ., dockerfile: docker/worker.Dockerfile }

  worker-nvidia:
    <<: *worker
    profiles: [nvidia]
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      target: nvidia
      args: { BASE: "nvidia/cuda:13.0.1-devel-ubuntu24.04", EXTRAS: "lab,cuda" }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, compute, utility, graphics] }]

  worker-amd:
    <<: *worker
    profiles: [amd]
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args: { BASE: "rocm/dev-ubuntu-24.04:7.0-complete", EXTRAS: "lab,rocm" }
    devices: [/dev/kfd, /dev/dri]
    group_add: [video, "${RENDER_GID:-109}"]

  # Intel's GPUs, Mali and Adreno, whose drivers need a newer Mesa than Debian 12 has.
  worker-dri:
    <<: *worker
    profiles: [dri]
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      target: dri
      args: { BASE: "ubuntu:24.04" }
    devices: [/dev/dri]
    group_add: [video, "${RENDER_GID:-109}"]

secrets:
  certificate: { file: .tls/certificate.pem }
  key: { file: .tls/key.pem }

networks:
  lab:
  # Workers, which may run users' code, have no route to the database.
  store: { internal: true }

volumes:
  postgres:
  rabbitmq:
  # One name for every project on the host.
  locks: { name: opgauge-locks }
