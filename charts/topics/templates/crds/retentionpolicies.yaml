{{- if .Values.crds.install }}
# Generated from crds/src by: UPDATE_CRDS=1 cargo test -p topics-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: retentionpolicies.topics.dev
spec:
  group: topics.dev
  names:
    kind: RetentionPolicy
    plural: retentionpolicies
    singular: retentionpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.defaults.ttl
      name: Default TTL
      type: string
    - jsonPath: .spec.limits.ttl
      name: Max TTL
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
        description: Retention defaults and ceilings for Topics, across namespaces.
        properties:
          spec:
            default: {}
            description: Which Topics it covers, and their defaults and ceilings. Topics of type events take none.
            properties:
              defaults:
                description: Fills what a Topic leaves out. Of several policies, the strictest wins.
                properties:
                  capBytes:
                    description: The most bytes of data and meta kept, such as 50Gi.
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
                  ttl:
                    description: How long a record is kept, such as 30d.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                type: object
              limits:
                description: Ceilings, also on a Topic that asks for no limit. Of several policies, the strictest wins.
                properties:
                  capBytes:
                    description: The most bytes of data and meta kept, such as 50Gi.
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
                  ttl:
                    description: How long a record is kept, such as 30d.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: 'use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w'
                      rule: self != '' && self.matches('^([0-9]{1,10}w)?([0-9]{1,10}d)?([0-9]{1,10}h)?([0-9]{1,10}m)?([0-9]{1,10}s)?([0-9]{1,10}ms)?$')
                type: object
              namespaceSelector:
                description: Namespaces, by their labels. Without it, all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the others take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              topicSelector:
                description: Topics, by their labels. Without it, all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the others take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw, in the form that kstatus reads.
            properties:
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
              observedGeneration:
                default: -1
                description: The generation that the conditions describe; -1 until the operator has looked.
                format: int64
                type: integer
              token:
                description: The value of the annotation topics.dev/approve that lets this spec through on every Topic.
                type: string
            type: object
        title: RetentionPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
