image:
  # Where topics-engine, topics-operator and topics-sidecar were pushed.
  registry: localhost
  # Defaults to the chart's appVersion.
  tag: ""

crds:
  # They are upgraded with the release, and kept when it is uninstalled.
  install: true

# A TopicEngine spec. It fills in what each TopicEngine leaves out.
engine:
  storage:
    # Empty means the cluster's default class.
    className: ""
    size: 10Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

sidecar:
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}

operator:
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
  # error, warn, info, debug or trace.
  logLevel: info
