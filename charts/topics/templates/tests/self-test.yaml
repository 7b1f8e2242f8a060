{{- $namespace := first (append .Values.watchNamespaces .Release.Namespace) }}
{{- define "topics.testHook" -}}
helm.sh/hook: test
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: topics-self-test
  namespace: {{ quote $namespace }}
  annotations:
    {{- include "topics.testHook" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: topics-self-test
  namespace: {{ quote $namespace }}
  annotations:
    {{- include "topics.testHook" . | nindent 4 }}
rules:
  - {apiGroups: [topics.dev], resources: [topics, topicengines], verbs: [get, list, watch, create]}
  - {apiGroups: [topics.dev], resources: [topics, topicengines], resourceNames: [helm-test], verbs: [delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], resourceNames: [topics-helm-test], verbs: [delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [topics-stores], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: topics-self-test
  namespace: {{ quote $namespace }}
  annotations:
    {{- include "topics.testHook" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topics-self-test}
subjects:
  - {kind: ServiceAccount, name: topics-self-test, namespace: {{ quote $namespace }}}
---
apiVersion: v1
kind: Pod
metadata:
  name: topics-self-test
  namespace: {{ quote $namespace }}
  labels:
    topics.dev/inject: "true"
    {{- include "topics.noMeshLabels" . | nindent 4 }}
  annotations:
    linkerd.io/inject: disabled
    {{- include "topics.testHook" . | nindent 4 }}
    helm.sh/hook-weight: "1"
spec:
  serviceAccountName: topics-self-test
  restartPolicy: Never
  enableServiceLinks: false
  {{- with .Values.operator.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "topics.image" (list . "operator") | quote }}
      args: [self-test]
      resources: {{ toJson .Values.operator.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        {{- include "topics.containerSecurity" . | nindent 8 }}
