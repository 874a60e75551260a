# All of Shoal on one machine:
#   export SHOAL_TOKEN=$(openssl rand -hex 24) SHOAL_URL=http://127.0.0.1:8700
#   docker compose up --build --wait
name: shoal

x-service: &service
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  configs:
    - source: shoal
      target: /etc/shoal.toml
  depends_on:
    kafka: {condition: service_healthy}

x-settings: &settings
  SHOAL_CONFIG: /etc/shoal.toml

x-public-settings: &public-settings
  <<: *settings
  SHOAL_TOKEN: ${SHOAL_TOKEN:-}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CLIENT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CLIENT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # With no replica, only fsync keeps an acknowledged write through a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]
      interval: 10s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: shoal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-shoal}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shoal]
      interval: 5s
      start_period: 30s

  agenda-api:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: agenda-api}
    environment:
      <<: *public-settings
      SHOAL_API__DATABASE: postgresql://shoal:${POSTGRES_PASSWORD:-shoal}@postgres/shoal
    ports: ["127.0.0.1:8700:8700"]
    volumes: ["agenda-api:/data"]
    networks: [default, database]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  scheduler:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: scheduler}
    environment: *settings
    volumes: ["scheduler:/data"]

  pod-launcher:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: pod-launcher}
    environment:
      <<: *settings
      SHOAL_LAUNCHER__DRAIN_SECONDS: 20
    volumes: ["pod-launcher:/data"]

  oarfish:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: oarfish}
    environment: *public-settings
    ports: ["127.0.0.1:8701:8701"]
    volumes: ["oarfish:/data"]

  hatchery:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: hatchery}
    environment: *public-settings
    ports: ["127.0.0.1:8702:8702"]
    volumes: ["hatchery:/data"]
    networks: [default, workers]

  worker:
    build: {context: ., dockerfile: deploy/Dockerfile, target: worker}
    restart: unless-stopped
    environment:
      SHOAL_HATCHERY_ADDRESS: hatchery:8702
      SHOAL_TOKEN: ${SHOAL_TOKEN:-}
    networks: [workers]
    depends_on:
      hatchery: {condition: service_healthy}

configs:
  shoal: {file: deploy/compose/shoal.toml}

networks:
  database: {internal: true}
  workers:

volumes:
  kafka:
  postgres:
  agenda-api:
  scheduler:
  pod-launcher:
  oarfish:
  hatchery:
