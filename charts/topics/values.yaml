image:
  # Where topics-engine, topics-operator and topics-sidecar were pushed.
  registry: localhost
  # Defaults to the chart's appVersion.
  tag: ""

crds:
  # They are upgraded with the release, and kept when it is uninstalled.
  install: true

# Serve only these namespaces, with Roles in place of cluster-wide rights. They must exist. Empty means all.
watchNamespaces: []

holds:
  # A change of retention that would destroy unread records, or most of a topic, waits for approval.
  enabled: true

networkPolicy:
  # Only sidecars and the operator reach an engine's API, and the operator takes only webhooks and scrapes.
  enabled: false
  # The NetworkPolicy peers that may reach the metrics of engines and the operator.
  metricsFrom: []

monitoring:
  # These two need the Prometheus operator's CRDs.
  prometheusRule: false
  podMonitors: false
  # Put on both, for your Prometheus to select them by.
  labels: {}
  # Where your people can read the runbooks. Each alert adds its own anchor.
  runbookUrl: docs/monitoring.md
  # The Grafana dashboard, as a ConfigMap with the label grafana_dashboard.
  dashboard: false

cli:
  # The TopicEngines, by name, that the roles topics-cli-viewer and topics-cli-admin reach.
  engines: [default]

# A TopicEngine spec. It fills in what each TopicEngine leaves out.
engine:
  storage:
    # Empty means the cluster's default class.
    className: ""
    size: 10Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Lets every engine outlive its node. Each keeps its archive under <url>/<namespace>/<name>.
  # archive: {url: "s3://bucket/topics", secretName: archive}

sidecar:
  # They are fitted to each pod and its namespace. Requests, replies, streams and connections may hold 108 MiB together.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}

operator:
  # One leads, and all serve the webhooks.
  replicas: 2
  # The port of the webhooks in the operator's pods. A private GKE cluster's control plane reaches only this one and 443.
  webhookPort: 10250
  # How long each step of a CA rotation waits for the kubelets to refresh mounted certificates.
  caOverlap: 1h
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
  # error, warn, info, debug or trace.
  logLevel: info
