{{- $engine := merge (deepCopy .Values.engine) (dict "image" (include "topics.image" (list . "engine"))) }}
{{- $port := .Values.operator.webhookPort | default 10250 | int }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "topics.namespacedMetadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "topics.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "topics.selector" . | nindent 8 }}
        {{- include "topics.noMeshLabels" . | nindent 8 }}
      annotations: {linkerd.io/inject: disabled, prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: {{ include "topics.name" . }}
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "topics.selector" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values.operator $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "topics.image" (list . "operator") | quote }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --name={{ include "topics.name" . }}
            - {{ printf "--engine-defaults=%s" (toJson $engine) | quote }}
            - {{ printf "--sidecar-image=%s" (include "topics.image" (list . "sidecar")) | quote }}
            - {{ printf "--sidecar-resources=%s" (toJson (.Values.sidecar.resources | default dict)) | quote }}
            - --port={{ $port }}
            - --ca-overlap={{ .Values.operator.caOverlap }}
            {{- with .Values.watchNamespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- if not .Values.holds.enabled }}
            - --no-holds
            {{- end }}
            {{- if .Values.networkPolicy.enabled }}
            - {{ printf "--network-policy=%s" (toJson .Values.networkPolicy.metricsFrom) | quote }}
            {{- end }}
          env:
            - {name: TOPICS_LOG, value: {{ .Values.operator.logLevel | quote }}}
          ports:
            - {name: webhook, containerPort: {{ $port }}}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: webhook, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # The API server keeps calling the webhook until it learns that this pod is going.
            preStop:
              sleep: {seconds: 3}
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "topics.containerSecurity" . | nindent 12 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "topics.namespacedMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "topics.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # From anywhere, since no selector can name the API server.
  ingress:
    - ports: [{port: webhook}]
    {{- with .Values.networkPolicy.metricsFrom }}
    - {ports: [{port: metrics}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
