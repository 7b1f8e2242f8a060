{{- $name := include "topics.name" . }}
{{- $subject := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace | toJson }}
{{- /* What it needs in each namespace that it serves. */}}
{{- define "topics.servingRules" -}}
- {apiGroups: [topics.dev], resources: [topicengines], verbs: [list, watch, create]}
- {apiGroups: [topics.dev], resources: [topics/status, topicengines/status], verbs: [patch]}
# Some clusters ask for delete before they let an object's owner be changed.
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, create, patch, delete]}
# A claim is deleted only if it holds no record, or once a successor has them all.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
# It creates the pod of a verify or a repair, and tries an engine's pod as a dry run to learn why it is refused.
- {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
- {apiGroups: [""], resources: [pods/log], resourceNames: [topics-task], verbs: [get]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
# Kubernetes cannot limit create by name.
- {apiGroups: [""], resources: [secrets, configmaps, serviceaccounts], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [topics-tls], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [topics-ca, topics-stores], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [topics-viewer, topics-admin], verbs: [get]}
{{- end }}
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
  # A namespace that is being deleted takes its Roles along, and its Topics' finalizers must still come off.
  # It patches nothing else, and the admission policy holds it to that.
  - {apiGroups: [topics.dev], resources: [topics], verbs: [get, list, watch, patch]}
  - {apiGroups: [topics.dev], resources: [topicengines], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [topics.dev], resources: [retentionpolicies], verbs: [get, list, watch]}
  - {apiGroups: [topics.dev], resources: [retentionpolicies/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  # Whether an engine's node is drained or dead. A node's Lease is in kube-node-lease.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [topics.topics.dev], verbs: [get]}
  # The public keys of service account tokens.
  - {nonResourceURLs: [/openid/v1/jwks], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- if not .Values.watchNamespaces }}
  {{- include "topics.servingRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "topics.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ $subject }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "topics.namespacedMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-ca], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "topics.namespacedMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ $subject }}]
{{- range .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-serving, namespace: {{ quote . }}}
rules:
  {{- include "topics.servingRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-serving, namespace: {{ quote . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-serving}
subjects: [{{ $subject }}]
{{- end }}
---
# RBAC cannot allow a finalizer without allowing the spec.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "topics.metadata" . | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [topics.dev], apiVersions: ["*"], resources: [topics], operations: [UPDATE]}
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  validations:
    - message: the operator may change only a Topic's finalizers
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "topics.metadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
