# shellcheck shell=bash disable=SC2034
# The versions that the stack runs. .ci/run checks that docker-compose.yml names the same.

# The Kafka release that this Debezium is built against.
KAFKA_VERSION=4.3.0
DEBEZIUM_VERSION=3.6.3.Final
# Debezium's JDBC sink, which scripts/bench compares with.
PEER_VERSION=3.6.0.Final
# Debezium's MySQL and MariaDB connectors. MariaDB itself is the distribution's.
BINLOG_CONNECTOR_VERSION=3.6.1.Final
MYSQL_VERSION=9.6
# Apicurio's schema registry, and its converters for Connect.
APICURIO_VERSION=2.3.1.Final
APICURIO_CONVERTER_VERSION=2.6.13.Final
# What scripts/check-chart installs the Helm chart with, and into.
HELM_VERSION=4.2.0
KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.4.16
# The Prometheus Operator's Go types, and the generator that makes its CRDs of them.
PROMETHEUS_OPERATOR_VERSION=0.92.1
CONTROLLER_GEN_VERSION=0.21.0
