# Whoever may view or edit a namespace may do the same with its Topics and TopicEngines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topics-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [topics.dev], resources: [topics, topicengines], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topics-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [topics.dev]
    resources: [topics, topicengines]
    verbs: [create, update, patch, delete, deletecollection]
{{- $pods := list }}
{{- range .Values.cli.engines }}
{{- $pods = append $pods (printf "topics-%s-0" .) }}
{{- end }}
{{- range $role, $accounts := dict "viewer" (list "topics-viewer") "admin" (list "topics-viewer" "topics-admin") }}
---
# For kubectl topics. Bind it in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topics-cli-{{ $role }}
rules:
  - {apiGroups: [topics.dev], resources: [topics, topicengines], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [topics-ca], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: {{ toJson $accounts }}, verbs: [create]}
  # By name, since a port-forward to an app's pod would reach its sidecar, and so its rights.
  - {apiGroups: [""], resources: [pods/portforward], resourceNames: {{ toJson $pods }}, verbs: [get, create]}
{{- end }}
