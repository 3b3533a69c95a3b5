# scripts/demo in containers. The passwords are public, so ports are published on loopback only.
#
#   docker compose up --build --detach
#   docker compose logs --follow payments webhook fraud
#   docker compose exec deltafan deltafan dead-letters list
#   docker compose down --volumes
#
# The console is at http://127.0.0.1:9464/, and its token is deltafan-demo-token.
name: deltafan-demo

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 15s
  retries: 30

x-amqp-url: &amqp-url amqp://demo:demo@rabbitmq:5672/%2f
x-webhook-secret: &webhook-secret whsec_ZGVsdGFmYW4tZGVtby1zZWNyZXQtMDAx

services:
  postgres:
    image: postgres:15.18-bookworm
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: stack-superuser
      POSTGRES_DB: demo_payments
    volumes:
      - ./config/demo.sql:/docker-entrypoint-initdb.d/source.sql:ro
    configs:
      - source: create-replica
        target: /docker-entrypoint-initdb.d/replica.sql
    ports: ["127.0.0.1:27353:5432"]
    healthcheck:
      <<: *healthcheck
      # Over TCP, since the temporary server that runs the SQL files listens on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]

  kafka:
    image: apache/kafka:4.3.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:9092,CONTROLLER://localhost:9093,HOST://:27350
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:9092,HOST://127.0.0.1:27350
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:27350:27350"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]

  connect:
    build:
      context: .
      target: connect
      args:
        KAFKA_VERSION: 4.3.0
        DEBEZIUM_VERSION: 3.6.3.Final
    depends_on:
      kafka: { condition: service_healthy }
    ports: ["127.0.0.1:27352:8083"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8083/health"]

  rabbitmq:
    image: rabbitmq:3.10.8
    environment:
      RABBITMQ_DEFAULT_USER: demo
      RABBITMQ_DEFAULT_PASS: demo
    ports: ["127.0.0.1:27354:5672"]
    healthcheck:
      <<: *healthcheck
      # As root, an early check would create a cookie file that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, --quiet, check_port_connectivity]

  # Registers the connector, unless an earlier `up` did.
  register:
    image: curlimages/curl:8.11.1
    depends_on:
      connect: { condition: service_healthy }
      postgres: { condition: service_healthy }
    volumes:
      - ./config/connector.json:/connector.json:ro
    entrypoint: [sh, -c]
    command:
      - >-
        curl -fs -m 60 -o /dev/null http://connect:8083/connectors/demo ||
        curl -sS -m 60 --fail-with-body --json @/connector.json http://connect:8083/connectors

  deltafan:
    build: .
    depends_on:
      register: { condition: service_completed_successfully }
      rabbitmq: { condition: service_healthy }
      webhook: { condition: service_healthy }
    environment:
      KAFKA_BROKERS: kafka:9092
      REPLICA_URL: postgres://postgres:stack-superuser@postgres:5432/demo_replica
      AMQP_URL: *amqp-url
      WEBHOOK_URL: http://webhook:8080/payments
      WEBHOOK_SECRET: *webhook-secret
      ADMIN_LISTEN: 0.0.0.0:9464
      ADMIN_TOKEN: deltafan-demo-token
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ./config/demo.toml:/etc/deltafan/deltafan.toml:ro
    # Time to finish what is in flight; the default is 10 s.
    stop_grace_period: 45s

  webhook:
    build: { context: ., target: receiver }
    command: [webhook, "0.0.0.0:8080", unknown]
    init: true
    environment:
      WEBHOOK_SECRET: *webhook-secret
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8080"]

  fraud:
    build: { context: ., target: receiver }
    command: [queue, demo.fraud]
    init: true
    depends_on:
      deltafan: { condition: service_started }
    environment:
      AMQP_URL: *amqp-url

  # Makes the payments, once Debezium's snapshot is over.
  payments:
    image: postgres:15.18-bookworm
    depends_on:
      deltafan: { condition: service_started }
    environment:
      PGHOST: postgres
      PGUSER: postgres
      PGPASSWORD: stack-superuser
      PGDATABASE: demo_payments
    volumes:
      - ./scripts/stack.d/payments.sql:/payments.sql:ro
    entrypoint: [bash, -c]
    command:
      - |
        for _ in {1..120}; do
          if psql -Atc 'select state from pg_stat_replication' | grep -q streaming; then
            exec psql --echo-all --file /payments.sql
          fi
          sleep 1
        done
        echo 'Debezium did not start; see: docker compose logs connect' >&2
        exit 1

configs:
  create-replica:
    content: create database demo_replica;
