{{- if .Values.crds.install }}
# Generated from crds/src by: UPDATE_CRDS=1 cargo test -p topics-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: topicengines.topics.dev
spec:
  group: topics.dev
  names:
    kind: TopicEngine
    plural: topicengines
    singular: topicengine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.archive.state
      name: Archive
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[0].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One pod and one volume that hold many topics. Deleting this object keeps the volume.
        properties:
          spec:
            default: {}
            description: Where and how the engine runs. What is left out comes from the chart's values.
            properties:
              affinity:
                description: The engine pod's affinity.
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              allowedOrigins:
                description: The web pages that may call from a browser, such as https://app.example, or * for all.
                items:
                  maxLength: 300
                  pattern: ^([*]|[a-zA-Z][-a-zA-Z0-9+.]*://[^/*, ]+/?)$
                  type: string
                maxItems: 100
                type: array
              archive:
                description: A continuous copy in an object store, from which the engine goes on when its node is drained or lost.
                properties:
                  failover:
                    description: With Manual, a lost node waits for the annotation topics.dev/recover. The default is Automatic.
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  history:
                    description: How far back a restore can go. The default is 24h.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                  offloadAfter:
                    description: Older records leave the volume and are read from the archive. Younger ones do too when it fills.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                  secretName:
                    description: A Secret whose keys are AWS_, GOOGLE_ or AZURE_ variables. Without it, the service account's identity is used.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  shipEvery:
                    description: What an unplanned loss of the node may cost, from 50ms to 1h. The default is 1s.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                  url:
                    description: Where it is kept, as s3://bucket/path, gs://bucket/path or az://container/path. Each engine needs its own.
                    maxLength: 1024
                    pattern: ^(s3|gs|az)://[^/@ ]+(/[^/]+)*/?$
                    type: string
                required:
                - url
                type: object
              backup:
                description: Backups on a schedule.
                properties:
                  keep:
                    description: How many to keep; 0 keeps all. The default is 24.
                    format: int64
                    minimum: 0.0
                    type: integer
                  schedule:
                    description: A cron line, in UTC. The default is every hour.
                    maxLength: 256
                    pattern: ^(@[a-z]+|[^ ]+( +[^ ]+){4,5})$
                    type: string
                  secretName:
                    description: A Secret whose keys are AWS_, GOOGLE_ or AZURE_ variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  url:
                    description: Where to, as s3://bucket/path, gs://bucket/path or az://container/path.
                    maxLength: 1024
                    pattern: ^(s3|gs|az)://[^/@ ]+(/[^/]+)*/?$
                    type: string
                required:
                - url
                type: object
              env:
                description: More variables for the engine, such as HTTPS_PROXY or TOPICS_LOG. They are merged with the chart's.
                items:
                  properties:
                    name:
                      type: string
                    value:
                      type: string
                    valueFrom:
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              image:
                description: The engine's image.
                type: string
              imagePullSecrets:
                description: The Secrets that the engine's image is pulled with.
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              limits:
                description: The limits on requests, and on what topics and callers share. They are merged with the chart's.
                properties:
                  maxBatchRecords:
                    description: The most records in one write. The default is 10000.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxBodyBytes:
                    description: The largest request body. The default is 64Mi, and it is never more than 3/64 of the memory limit.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  maxGroups:
                    description: The most groups, over all topics; 0 lifts the limit. The default is as for topics.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxInflightPerKey:
                    description: The most requests that one pod has open; 0 lifts the limit. The default is 1000.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxMetaBytes:
                    description: The largest meta. The default is 16Ki.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  maxNodeBytes:
                    description: The longest node. The default is 128.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  maxRecordBytes:
                    description: The largest record, counting data and meta. The default is 1Mi.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  maxRouters:
                    description: The most routers; 0 lifts the limit. The default is 10000.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxScraped:
                    description: The most topics, and the most groups, in a scrape. The default is 10000.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxSseConnections:
                    description: The most open streams and WebSockets; 0 lifts the limit. The default is 10000, or fewer with little memory.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxSseConnectionsPerKey:
                    description: The most streams and WebSockets that one pod has open; 0 lifts the limit. The default is 1000.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxTagBytes:
                    description: The longest tag. The default is 256.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  maxTopics:
                    description: The most topics; 0 lifts the limit. The default is 100000, or fewer with little memory.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxTotalBytes:
                    description: The most data and meta, over all topics. The default is 0, which is no limit.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  maxWatchSessions:
                    description: The most watch sessions; 0 lifts the limit. The default is 10000.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxWatchTopics:
                    description: The most topics in one watch, or on one WebSocket. The default is 256.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: The engine pod's node selector.
                type: object
              openPrefixes:
                description: |-
                  Names under which this namespace's pods may do anything, such as room:. Each holds a colon,
                  which no Topic's name can, so that nothing made there ever touches a declared topic.
                items:
                  maxLength: 255
                  pattern: ^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: each needs a colon, as in room:, so that it can cover no declared topic
                  rule: self.all(it, it.contains(':'))
              podAnnotations:
                additionalProperties:
                  type: string
                description: More annotations for the engine's pod. They are merged with the chart's.
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: More labels for the engine's pod. They are merged with the chart's.
                type: object
              podSecurityContext:
                description: The engine pod's security context. An fsGroup is added unless it has one, or is empty.
                properties:
                  appArmorProfile:
                    properties:
                      localhostProfile:
                        type: string
                      type:
                        type: string
                    required:
                    - type
                    type: object
                  fsGroup:
                    format: int64
                    type: integer
                  fsGroupChangePolicy:
                    type: string
                  runAsGroup:
                    format: int64
                    type: integer
                  runAsNonRoot:
                    type: boolean
                  runAsUser:
                    format: int64
                    type: integer
                  seLinuxChangePolicy:
                    type: string
                  seLinuxOptions:
                    properties:
                      level:
                        type: string
                      role:
                        type: string
                      type:
                        type: string
                      user:
                        type: string
                    type: object
                  seccompProfile:
                    properties:
                      localhostProfile:
                        type: string
                      type:
                        type: string
                    required:
                    - type
                    type: object
                  supplementalGroups:
                    items:
                      format: int64
                      type: integer
                    type: array
                  supplementalGroupsPolicy:
                    type: string
                  sysctls:
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    type: array
                  windowsOptions:
                    properties:
                      gmsaCredentialSpec:
                        type: string
                      gmsaCredentialSpecName:
                        type: string
                      hostProcess:
                        type: boolean
                      runAsUserName:
                        type: string
                    type: object
                type: object
              priorityClassName:
                description: The engine pod's priority class.
                type: string
              resources:
                description: The engine container's resources. The engine sizes its buffers from the memory limit.
                properties:
                  claims:
                    items:
                      properties:
                        name:
                          type: string
                        request:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              restoreFrom:
                description: What an empty volume is filled from. It never touches one that holds a store.
                properties:
                  backup:
                    description: A backup's id, or a store's for its newest. It is needed if several stores have backups there.
                    maxLength: 64
                    type: string
                  secretName:
                    description: As for backup.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  time:
                    description: Restore the archive at that URL as it was then, such as 2027-01-05T09:30:00Z.
                    format: date-time
                    type: string
                  url:
                    description: Where from, as s3://bucket/path, gs://bucket/path or az://container/path.
                    maxLength: 1024
                    pattern: ^(s3|gs|az)://[^/@ ]+(/[^/]+)*/?$
                    type: string
                required:
                - url
                type: object
              serviceAccountName:
                description: The engine pod's service account, for a cloud's identity that belongs to it.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              storage:
                description: The volume.
                properties:
                  className:
                    description: The storage class. Once the volume holds records, a change needs an archive.
                    type: string
                  size:
                    description: The least size of the volume, such as 100Gi.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                type: object
              tolerations:
                description: The engine pod's tolerations.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
              updateStrategy:
                description: With Manual, a change that needs a restart waits until you delete the pod. The default is Automatic.
                enum:
                - Automatic
                - Manual
                type: string
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw, in the form that kstatus reads.
            properties:
              archive:
                description: The archive, as the engine last reported it.
                properties:
                  behindSince:
                    description: 'While it is far behind: it lacks what was written since this time.'
                    format: date-time
                    type: string
                  failure:
                    description: Why it cannot be used.
                    type: string
                  holdsTheOnlyCopy:
                    description: Whether records may be only in the archive, so that it cannot simply be removed or changed.
                    type: boolean
                  inForce:
                    description: The settings that the engine runs with.
                    properties:
                      failover:
                        description: With Manual, a lost node waits for the annotation topics.dev/recover. The default is Automatic.
                        enum:
                        - Automatic
                        - Manual
                        type: string
                      history:
                        description: How far back a restore can go. The default is 24h.
                        maxLength: 80
                        type: string
                        x-kubernetes-validations:
                        - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                          rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                      offloadAfter:
                        description: Older records leave the volume and are read from the archive. Younger ones do too when it fills.
                        maxLength: 80
                        type: string
                        x-kubernetes-validations:
                        - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                          rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                      secretName:
                        description: A Secret whose keys are AWS_, GOOGLE_ or AZURE_ variables. Without it, the service account's identity is used.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      shipEvery:
                        description: What an unplanned loss of the node may cost, from 50ms to 1h. The default is 1s.
                        maxLength: 80
                        type: string
                        x-kubernetes-validations:
                        - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                          rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                      url:
                        description: Where it is kept, as s3://bucket/path, gs://bucket/path or az://container/path. Each engine needs its own.
                        maxLength: 1024
                        pattern: ^(s3|gs|az)://[^/@ ]+(/[^/]+)*/?$
                        type: string
                    required:
                    - url
                    type: object
                  isComplete:
                    default: false
                    description: Whether a successor could continue from it.
                    type: boolean
                  isRecalling:
                    description: Whether those records are being brought back, since spec.archive has been removed or changed.
                    type: boolean
                  state:
                    description: Current, Incomplete, FarBehind or Failing.
                    type: string
                required:
                - inForce
                - state
                type: object
              claim:
                description: The claim that the engine runs on.
                type: string
              conditions:
                description: Ready, Reconciling and Stalled. A paused object has no Ready.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              damagedTopics:
                description: The first 20 topics in which a read or the scrub has met damage.
                items:
                  type: string
                type: array
              failoverTerm:
                description: The term of the last failover. Changes from just before it may have been lost.
                format: uint64
                minimum: 0.0
                type: integer
              fittedResources:
                description: The pod's resources, if the namespace's LimitRanges or quotas refused those of the spec.
                properties:
                  asked:
                    description: What the spec asked for. When that changes, they are fitted anew.
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  given:
                    description: What the pod has.
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                required:
                - asked
                - given
                type: object
              foundStore:
                description: A store that is not its own, which the engine has found on its volume or in its archive.
                type: string
              isBackedUp:
                description: Whether the engine has been seen to have a backup of that store.
                type: boolean
              isMoving:
                description: Whether that store never held a record, and is giving way to one in another storage class.
                type: boolean
              lastBackupAt:
                description: When the newest whole backup of that store was taken.
                format: date-time
                type: string
              lastTakeover:
                description: The last handover or failover.
                properties:
                  at:
                    description: When the successor began to serve.
                    format: date-time
                    type: string
                  cause:
                    description: What set it off.
                    type: string
                  claim:
                    description: The claim that took over.
                    type: string
                  kind:
                    description: Handover if the old engine stopped cleanly, so that nothing was lost. Otherwise Failover.
                    type: string
                  term:
                    description: A number that is new with each takeover.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - at
                - cause
                - claim
                - kind
                - term
                type: object
              lostOrphans:
                description: The orphans that were on the lost volume. Readers are told if one is declared again.
                items:
                  type: string
                type: array
              node:
                description: The node that the engine's pod is on.
                type: string
              observedGeneration:
                default: -1
                description: The generation that the conditions describe; -1 until the operator has looked.
                format: int64
                type: integer
              oldClaims:
                description: The claims that were left behind by failovers. Each may hold records that were never shipped.
                items:
                  type: string
                type: array
              openPrefixes:
                description: The open prefixes that it serves. No other engine can take one of these.
                items:
                  type: string
                type: array
              orphans:
                description: The first 100 topics that are kept with no Topic.
                items:
                  type: string
                type: array
              podRefusedSince:
                description: Since when Kubernetes has refused the engine's pod.
                format: date-time
                type: string
              recoveredAt:
                description: When that store took the place of a lost one, was restored or failed over. Topics made since then lost nothing.
                format: date-time
                type: string
              storeId:
                description: The id of the store on the volume. A volume without it is taken for lost.
                type: string
              task:
                description: The last verify or repair.
                properties:
                  outcome:
                    description: Absent while it runs. A verify that finds damage has Failed.
                    enum:
                    - Succeeded
                    - Failed
                    - Cancelled
                    type: string
                  output:
                    description: The last 100 lines that it printed or, while it runs, the last one.
                    items:
                      type: string
                    type: array
                  request:
                    description: The value of the annotation topics.dev/task that asked for it.
                    type: string
                  startedAt:
                    description: When the operator took it up.
                    format: date-time
                    type: string
                required:
                - request
                - startedAt
                type: object
              warnings:
                description: What could cost data later, though the engine serves.
                items:
                  type: string
                type: array
            type: object
        title: TopicEngine
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 40 lowercase letters, digits and dashes
          rule: self.metadata.name.matches('^[-a-z0-9]{1,40}$')
        - message: spec.restoreFrom takes a time in an archive or a backup, not both
          rule: '!has(self.spec.restoreFrom) || !has(self.spec.restoreFrom.time) || !has(self.spec.restoreFrom.backup)'
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
