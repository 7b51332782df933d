# Kafka, Qdrant and both workers. Nothing here has a password, so ports bind to loopback.
name: memrouter

x-worker: &worker
  build:
    context: .
    dockerfile: infra/Dockerfile
    args:
      - UV_TORCH_BACKEND
  environment:
    MEMROUTER_BOOTSTRAP_SERVERS: kafka:19092
    MEMROUTER_STORE: http://qdrant:6333
  volumes:
    - models:/home/memrouter/.cache
  depends_on:
    kafka:
      condition: service_healthy
    qdrant:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as web; web.urlopen("http://127.0.0.1:9464/readyz")
    interval: 10s
    start_period: 30m # The first start downloads and converts the models.
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  stop_grace_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.1
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # A topic made by a stray producer would expire after a week, and replay with it.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092
      interval: 10s
      retries: 12
    restart: unless-stopped

  qdrant:
    image: qdrant/qdrant:v1.19.0
    ports:
      - 127.0.0.1:6333:6333
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
      # Otherwise any web page open on this machine could read the memories.
      QDRANT__SERVICE__ENABLE_CORS: "false"
    volumes:
      - qdrant:/qdrant/storage
    healthcheck:
      test: ["CMD", "bash", "-c", ": </dev/tcp/127.0.0.1/6333"]
      interval: 5s
      retries: 12
    restart: unless-stopped

  ingest:
    <<: *worker
    command: serve --only ingest

  query:
    <<: *worker
    command: serve --only query

volumes:
  kafka:
  qdrant:
  models:
