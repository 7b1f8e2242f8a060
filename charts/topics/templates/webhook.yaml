apiVersion: v1
kind: Service
metadata:
  {{- include "topics.namespacedMetadata" . | nindent 2 }}
spec:
  selector:
    {{- include "topics.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "topics.metadata" . | nindent 2 }}
webhooks:
  - name: inject.topics.dev
    admissionReviewVersions: [v1]
    # The operator sets caBundle, so that the chart renders the same every time.
    clientConfig:
      service:
        name: {{ include "topics.name" . }}
        namespace: {{ .Release.Namespace | quote }}
        path: /inject
    # Only labelled pods come here, so failing closed holds up no others.
    objectSelector:
      matchLabels:
        topics.dev/inject: "true"
    failurePolicy: Fail
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # Containers that later webhooks add get TOPICS_URL too.
    reinvocationPolicy: IfNeeded
    # It publishes the CA in the pod's namespace, if that is not done yet.
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
