apiVersion: v2
name: topics
description: A durable event log that never loses data silently
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars, and the sleep hook.
kubeVersion: ">=1.30.0-0"
