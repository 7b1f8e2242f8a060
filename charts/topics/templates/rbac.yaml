{{- $name := include "topics.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "topics.namespacedMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "topics.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [topics.dev], resources: [topics], verbs: [get, list, watch]}
  - {apiGroups: [topics.dev], resources: [topicengines], verbs: [get, list, watch, create]}
  - {apiGroups: [topics.dev], resources: [topics/status, topicengines/status], verbs: [patch]}
  # Some clusters ask for delete before they let an object's owner be changed.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  # Only a claim that was never bound is deleted.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # It can read no Secret but its own. Kubernetes cannot limit create by name.
  - {apiGroups: [""], resources: [secrets, configmaps, serviceaccounts], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-ca], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [topics-tls], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [topics-ca], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [topics-viewer, topics-admin], verbs: [get]}
  # The public keys of service account tokens.
  - {nonResourceURLs: [/openid/v1/jwks], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "topics.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
