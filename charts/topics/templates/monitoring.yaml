{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: topics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $monitoring.labels }}
spec:
  {{- .Files.Get "monitoring/rules.yaml" | replace "docs/monitoring.md" $monitoring.runbookUrl | nindent 2 }}
{{- end }}
{{- if $monitoring.podMonitors }}
{{- $served := ternary (dict "any" true) (dict "matchNames" .Values.watchNamespaces) (empty .Values.watchNamespaces) }}
{{- range list
  (list "engine" "metrics" (dict "app.kubernetes.io/name" "topics-engine") $served)
  (list "sidecar" "topics-metrics" (dict "topics.dev/inject" "true") $served)
  (list "operator" "metrics" (include "topics.selector" . | fromYaml) (dict "matchNames" (list .Release.Namespace)))
}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: topics-{{ index . 0 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $monitoring.labels }}
spec:
  podMetricsEndpoints: [{port: {{ index . 1 }}}]
  selector: {matchLabels: {{ index . 2 | toJson }}}
  namespaceSelector: {{ index . 3 | toJson }}
{{- end }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: topics-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {grafana_dashboard: "1"}
data:
  topics.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
