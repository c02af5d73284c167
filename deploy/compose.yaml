# A cluster of two nodes on one host, with its monitoring. See README.md.

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

x-settings: &settings
  GODEL_KAFKA: kafka:19092
  GODEL_REDIS: redis://redis:6379
  GODEL_BLOBS: file:///var/lib/godel-blobs
  GODEL_INSTALLATION_KEY_FILE: /run/installation/key

x-node: &node
  build: *build
  restart: unless-stopped
  # For the sandboxes' namespaces, mounts and cgroups.
  privileged: true
  # Sandboxes are detached from the node, so something else must reap them.
  init: true
  stop_grace_period: 30s
  depends_on:
    make-secrets: {condition: service_completed_successfully}
    kafka: {condition: service_healthy}

services:
  godel-1:
    <<: *node
    environment:
      <<: *settings
      GODEL_ADVERTISE: http://godel-1:7420
    ports: ["127.0.0.1:7420:7420"]
    volumes: [godel-1:/var/lib/godel, blobs:/var/lib/godel-blobs, installation-key:/run/installation:ro]

  godel-2:
    <<: *node
    environment:
      <<: *settings
      GODEL_ADVERTISE: http://godel-2:7420
    ports: ["127.0.0.1:7421:7420"]
    volumes: [godel-2:/var/lib/godel, blobs:/var/lib/godel-blobs, installation-key:/run/installation:ro]

  make-secrets:
    build: *build
    command: [godel-secret, random, /run/installation/key, /run/grafana/password]
    volumes: [installation-key:/run/installation, grafana-password:/run/grafana]

  # It asks through godel-1's unix socket, which needs no key.
  make-metrics-key:
    build: *build
    command: [godel-secret, api-key, /run/metrics/key, "http://godel-1:7420"]
    restart: on-failure
    environment:
      <<: *settings
      GODEL_ADVERTISE: http://godel-1:7420
    volumes: [godel-1:/var/lib/godel, installation-key:/run/installation:ro, metrics-key:/run/metrics]
    depends_on:
      godel-1: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      start_period: 2m
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    # The nodes write everything again after a restart.
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:6379:6379"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus, metrics-key:/run/metrics:ro]
    depends_on:
      make-metrics-key: {condition: service_completed_successfully}

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
      - grafana-password:/run/grafana:ro
    depends_on:
      make-secrets: {condition: service_completed_successfully}

volumes:
  godel-1:
  godel-2:
  blobs:
  kafka:
  prometheus:
  grafana:
  installation-key:
  metrics-key:
  grafana-password:
