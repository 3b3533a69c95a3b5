apiVersion: v2
name: deltafan
description: Delivers Debezium changes from Kafka to PostgreSQL replicas, RabbitMQ and webhooks
version: 0.1.0
appVersion: "0.1.0"
# The disruption budget's unhealthyPodEvictionPolicy is on by default from 1.27.
kubeVersion: ">=1.27.0-0"
