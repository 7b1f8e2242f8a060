{{- if .Values.crds.install }}
# Generated from crds/src by: UPDATE_CRDS=1 cargo test -p topics-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: topics.topics.dev
spec:
  group: topics.dev
  names:
    kind: Topic
    plural: topics
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.engine
      name: Engine
      type: string
    - jsonPath: .status.retention.ttl.value
      name: TTL
      type: string
    - jsonPath: .status.retention.capRecords.value
      name: Cap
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
        description: A durable event log. Deleting this object keeps its records, unless deletionPolicy says otherwise.
        properties:
          spec:
            default: {}
            description: The config of the topic with this object's name.
            properties:
              access:
                description: |-
                  Who may use it. Without this field, every pod of the namespace may read and write. With an
                  empty list or null, none may.
                items:
                  properties:
                    allow:
                      description: Working a queue takes read and write. delete is of records only.
                      items:
                        enum:
                        - read
                        - write
                        - delete
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                    groups:
                      description: The groups that it may read as. Without a list, any.
                      items:
                        maxLength: 255
                        pattern: ^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$
                        type: string
                      maxItems: 100
                      type: array
                    namespace:
                      description: Its namespace. The default is the Topic's own.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    serviceAccount:
                      description: The service account that the pods run as.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                  required:
                  - allow
                  - serviceAccount
                  type: object
                maxItems: 100
                nullable: true
                type: array
              awaitArchive:
                description: Acknowledge and show a change only once the engine's archive has it, so that a lost node loses nothing. It needs fsync.
                type: boolean
              compression:
                description: With zstd, records are compressed on their way to data files and the archive. Caps count the bytes before that. The default is none.
                enum:
                - none
                - zstd
                type: string
              deletionPolicy:
                description: What deleting this object does to the records. The default is Retain.
                enum:
                - Retain
                - Delete
                type: string
              durability:
                description: 'When a write is acknowledged. The default is fsync: after it is on the disk.'
                enum:
                - ephemeral
                - memory
                - disk
                - fsync
                type: string
              engine:
                default: default
                description: The TopicEngine in this namespace that holds the topic. It cannot be changed.
                maxLength: 40
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
              groups:
                description: Named positions on a log. Removing one forgets it; groups made on first use are left alone.
                items:
                  properties:
                    backoff:
                      description: The wait before a first retry, such as 1s. It doubles for each later one. The default is none.
                      maxLength: 80
                      type: string
                      x-kubernetes-validations:
                      - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                        rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                    deadLetter:
                      description: Another topic on the same engine.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    fair:
                      description: Whether claims take turns among tenants. A tenant is a tag up to its first colon.
                      type: boolean
                    lease:
                      description: How long a worker has for a record, from 100ms to 1d. The default is 30s.
                      maxLength: 80
                      type: string
                      x-kubernetes-validations:
                      - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                        rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                    maxBackoff:
                      description: The longest such wait, of a year at most. The default is 1h.
                      maxLength: 80
                      type: string
                      x-kubernetes-validations:
                      - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                        rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                    maxDeliveries:
                      description: How often a record is delivered before it goes to deadLetter. Without both, it is for ever.
                      format: int64
                      minimum: 0.0
                      type: integer
                    name:
                      description: What its readers call it.
                      maxLength: 255
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$
                      type: string
                    ordered:
                      description: Whether each tag has one record out at a time, in the order in which they were written.
                      type: boolean
                    start:
                      description: Where it starts when it is made. The default is earliest. A change does not move it.
                      enum:
                      - earliest
                      - latest
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              idempotencyWindow:
                description: How long an idempotency key is remembered, such as 10m. The default is 2m, and 0s turns keys off.
                maxLength: 80
                type: string
                x-kubernetes-validations:
                - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                  rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
              queue:
                description: How jobs are leased. Only for type queue.
                properties:
                  backoff:
                    description: The wait before a first retry, such as 1s. It doubles for each later one. The default is none.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                  deadLetter:
                    description: Another topic on the same engine.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  fair:
                    description: Whether claims take turns among tenants. A tenant is a tag up to its first colon.
                    type: boolean
                  lease:
                    description: How long a worker has for a job, from 100ms to 1d. The default is 30s.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                  leasesDurable:
                    description: Whether leases outlive a restart of the engine.
                    type: boolean
                  maxBackoff:
                    description: The longest such wait, of a year at most. The default is 1h.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                  maxDeliveries:
                    description: How often a job is delivered before it moves to deadLetter. Without both, it is for ever.
                    format: int64
                    minimum: 0.0
                    type: integer
                  ordered:
                    description: Whether each tag has one job out at a time, in the order in which they were written.
                    type: boolean
                type: object
              retention:
                description: What is kept. With no limits, everything is.
                properties:
                  capBytes:
                    description: The most bytes of data and meta kept, such as 10Gi.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)
                      rule: 'type(self) == int ? self >= 0 && self < 1152921504606846976 : self.matches(''^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$'') && quantity(self).isLessThan(quantity(''1Ei''))'
                  capRecords:
                    description: The most records kept.
                    format: int64
                    minimum: 0.0
                    type: integer
                  discard:
                    description: |-
                      What a write does at a cap: evict the oldest records (old), or fail (reject). The default is
                      old for a log, and reject for a queue.
                    enum:
                    - old
                    - reject
                    type: string
                  protectUnread:
                    description: |-
                      Whether the TTL and the caps take only what every group under spec.groups has settled. Writes
                      fail at a cap that unread records fill. A RetentionPolicy's limit on the TTL still holds.
                    type: boolean
                  ttl:
                    description: How long a record is kept, such as 90s, 1h30m or 7d.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                type: object
              routes:
                description: Other topics that get a copy of each later record.
                items:
                  properties:
                    tagPrefix:
                      description: Only records whose tag starts with this are copied. Without it, all are.
                      maxLength: 256
                      minLength: 1
                      type: string
                    to:
                      description: Another Topic on the same engine.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                  required:
                  - to
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - to
                x-kubernetes-list-type: map
              type:
                default: log
                description: The kind of topic. It cannot be changed.
                enum:
                - log
                - queue
                - events
                type: string
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw, in the form that kstatus reads.
            properties:
              access:
                description: The grants in force, if there is a list. They stay if the list is taken away without approval.
                items:
                  properties:
                    allow:
                      description: Working a queue takes read and write. delete is of records only.
                      items:
                        enum:
                        - read
                        - write
                        - delete
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                    groups:
                      description: The groups that it may read as. Without a list, any.
                      items:
                        maxLength: 255
                        pattern: ^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$
                        type: string
                      maxItems: 100
                      type: array
                    namespace:
                      description: Its namespace. The default is the Topic's own.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    serviceAccount:
                      description: The service account that the pods run as.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                  required:
                  - allow
                  - serviceAccount
                  type: object
                type: array
              basis:
                description: Stands for the labels and retention that the Topic had when it was last applied in full.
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
              hold:
                description: A change that would destroy records or open the topic, and waits for approval.
                properties:
                  cost:
                    description: What it would destroy or open.
                    type: string
                  policies:
                    description: The RetentionPolicies on which it can be approved too.
                    items:
                      type: string
                    type: array
                  pricedAt:
                    description: When that was worked out.
                    format: date-time
                    type: string
                  token:
                    description: The value of the annotation topics.dev/approve that lets it through.
                    type: string
                required:
                - cost
                - pricedAt
                - token
                type: object
              isBeingMade:
                description: Whether the operator is making the topic, so that its routes and groups start at its first record.
                type: boolean
              observedGeneration:
                default: -1
                description: The generation that the conditions describe; -1 until the operator has looked.
                format: int64
                type: integer
              retention:
                description: The limits in force on the engine.
                properties:
                  capBytes:
                    description: Absent if there is no such limit.
                    properties:
                      from:
                        description: Topic, RetentionPolicy/NAME, or Held for the value from before a held change.
                        type: string
                      value:
                        description: As a manifest would write it.
                        type: string
                    required:
                    - from
                    - value
                    type: object
                  capRecords:
                    description: Absent if there is no such limit.
                    properties:
                      from:
                        description: Topic, RetentionPolicy/NAME, or Held for the value from before a held change.
                        type: string
                      value:
                        description: As a manifest would write it.
                        type: string
                    required:
                    - from
                    - value
                    type: object
                  ttl:
                    description: Absent if there is no such limit.
                    properties:
                      from:
                        description: Topic, RetentionPolicy/NAME, or Held for the value from before a held change.
                        type: string
                      value:
                        description: As a manifest would write it.
                        type: string
                    required:
                    - from
                    - value
                    type: object
                type: object
              storeId:
                description: The store on which it was last applied in full. On any other, its readers are told of a loss.
                type: string
            type: object
        title: Topic
        type: object
        x-kubernetes-validations:
        - message: 'spec.queue needs spec.type: queue'
          rule: '!has(self.spec.queue) || self.spec.type == ''queue'''
        - message: spec.queue.deadLetter must name another topic
          rule: self.spec.?queue.?deadLetter.orValue('') != self.metadata.name
        - message: 'spec.groups needs spec.type: log'
          rule: '!has(self.spec.groups) || size(self.spec.groups) == 0 || self.spec.type == ''log'''
        - message: spec.groups[].deadLetter must name another topic
          rule: '!has(self.spec.groups) || self.spec.groups.all(it, !has(it.deadLetter) || it.deadLetter != self.metadata.name)'
        - message: 'spec.retention.protectUnread needs spec.type: log'
          rule: '!self.spec.?retention.?protectUnread.orValue(false) || self.spec.type == ''log'''
        - message: spec.routes[].to must name another topic
          rule: '!has(self.spec.routes) || self.spec.routes.all(it, it.to != self.metadata.name)'
        - message: 'spec.type: events are not kept, so they take no durability, retention or routes; a reader who must catch up needs a log'
          rule: self.spec.type != 'events' || !has(self.spec.durability) && !has(self.spec.retention) && size(self.spec.?routes.orValue([])) == 0
        - message: 'spec.awaitArchive: it needs a log or a queue with durability: fsync'
          rule: '!self.spec.?awaitArchive.orValue(false) || self.spec.type != ''events'' && self.spec.?durability.orValue(''fsync'') == ''fsync'''
        - message: 'spec.compression: an events topic stores nothing to compress'
          rule: self.spec.type != 'events' || self.spec.?compression.orValue('none') == 'none'
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
