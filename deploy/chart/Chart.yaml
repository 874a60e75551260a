apiVersion: v2
name: shoal
description: Runs pipelines of long jobs for many customers, on Kafka.
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
