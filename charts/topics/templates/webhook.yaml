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
  {{- include "topics.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: inject.topics.dev
    {{- include "topics.webhook" (list . "/inject") | nindent 4 }}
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "topics.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: warn.topics.dev
    {{- include "topics.webhook" (list . "/warn") | nindent 4 }}
    # It only warns of what a change would destroy. The hold does not depend on it.
    failurePolicy: Ignore
    rules:
      - {apiGroups: [topics.dev], apiVersions: [v1alpha1], resources: [topics, retentionpolicies], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: spec-labels-or-plan
        expression: >-
          oldObject == null || object.spec != oldObject.spec ||
          object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) ||
          request.?options.?fieldManager.orValue('') == 'kubectl-topics-plan'
    sideEffects: None
    timeoutSeconds: 5
