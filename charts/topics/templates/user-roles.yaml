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
