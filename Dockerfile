# The last stage, and so the default, is the image of deltafan alone.
# docker-compose.yml also builds `connect` and `receiver`.

# docker-compose.yml passes the version that scripts/stack runs.
ARG KAFKA_VERSION=4.3.0

FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin deltafan --example demo_receiver \
    && mkdir /out \
    && cp target/release/deltafan target/release/examples/demo_receiver /out/

# Debezium's jars, from the same pom as in scripts/stack.
FROM maven:3.9.9-eclipse-temurin-17 AS debezium
ARG DEBEZIUM_VERSION
COPY scripts/stack.d/pom.xml scripts/stack.d/connect.properties /stack/
RUN mvn --batch-mode --quiet --file /stack/pom.xml -Pdebezium \
        "-Ddebezium.version=$DEBEZIUM_VERSION" \
        -DincludeScope=runtime -DoutputDirectory=/opt/connect/plugins/debezium \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    && sed -e 's|127.0.0.1:@KAFKA_PORT@|kafka:9092|' \
           -e 's|127.0.0.1:@CONNECT_PORT@|:8083|' \
           -e 's|@JARS@|/opt/connect|' \
           /stack/connect.properties >/opt/connect/connect.properties

FROM apache/kafka:${KAFKA_VERSION} AS connect
COPY --from=debezium /opt/connect /opt/connect
ENV LOG_DIR=/tmp/connect
CMD ["/opt/kafka/bin/connect-distributed.sh", "/opt/connect/connect.properties"]

FROM debian:12.11-slim AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532

FROM runtime AS receiver
COPY --from=build /out/demo_receiver /usr/local/bin/
ENTRYPOINT ["demo_receiver"]

FROM runtime AS deltafan
COPY --from=build /out/deltafan /usr/local/bin/
# Every command reads deltafan.toml from here.
WORKDIR /etc/deltafan
ENTRYPOINT ["deltafan"]
CMD ["run"]
