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

{{/* Takes the root context and a component. */}}
{{- define "topics.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{ trimSuffix "/" $image.registry }}/topics-{{ last . }}:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}
