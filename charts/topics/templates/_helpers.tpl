{{/* One operator serves the whole cluster, so a fixed name makes a second release fail to install. */}}
{{- define "topics.name" -}}
topics-operator
{{- end }}

{{- define "topics.selector" -}}
app.kubernetes.io/name: {{ include "topics.name" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "topics.metadata" -}}
name: {{ include "topics.name" . }}
labels:
  {{- include "topics.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "topics.namespacedMetadata" -}}
{{ include "topics.metadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "topics.webhookMetadata" -}}
{{ include "topics.metadata" . }}
annotations:
  # Otherwise AKS edits each namespaceSelector, and the next upgrade is refused as a conflict.
  admissions.enforcer/disabled: "true"
{{- end }}

{{/* The API server is in no mesh, and a proxy would keep a test's pod from ending. */}}
{{- define "topics.noMeshLabels" -}}
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "topics.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{ trimSuffix "/" $image.registry }}/topics-{{ last . }}:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "topics.containerSecurity" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* What the webhooks have in common. Takes the root context and a path. */}}
{{- define "topics.webhook" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
# The operator sets caBundle, so that the chart renders the same every time.
clientConfig:
  service: {name: {{ include "topics.name" $root }}, namespace: {{ $root.Release.Namespace | quote }}, path: {{ last . }}}
{{- with $root.Values.watchNamespaces }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}
