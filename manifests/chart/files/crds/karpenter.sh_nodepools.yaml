---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodePool
    listKind: NodePoolList
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .status.resources.cpu
      name: CPU
      priority: 1
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: NodePool says which nodes may be launched, how many, and when
          they may be removed.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: NodePoolSpec describes a pool.
            properties:
              disruption:
                default:
                  consolidateAfter: 0s
                description: Disruption says when the pool's nodes may be removed
                  or replaced.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: Budgets bound how many nodes are disrupted at once.
                      The tightest active budget applies.
                    items:
                      description: Budget bounds how many of a pool's nodes are disrupted
                        at once.
                      properties:
                        duration:
                          description: Duration is how long the budget stays active
                            each time, in hours and minutes.
                          pattern: ^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$
                          type: string
                        nodes:
                          default: 10%
                          description: Nodes is a count, or a percentage of the pool
                            that is rounded up.
                          pattern: ^((100|[0-9]{1,2})%|[0-9]+)$
                          type: string
                        reasons:
                          description: Reasons are the disruptions that the budget
                            applies to. None means all.
                          items:
                            description: DisruptionReason is why a node is removed
                              by choice.
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                            - Unhealthy
                            type: string
                          maxItems: 50
                          type: array
                          x-kubernetes-list-type: set
                        schedule:
                          description: |-
                            Schedule is when the budget becomes active, in UTC: five cron fields, or a name such as @daily.
                            Without it the budget is always active.
                          pattern: ^(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|\s*\S+(\s+\S+){4,}\s*)$
                          type: string
                      required:
                      - nodes
                      type: object
                      x-kubernetes-validations:
                      - message: schedule and duration must be set together
                        rule: has(self.schedule) == has(self.duration)
                    maxItems: 50
                    type: array
                  consolidateAfter:
                    default: 0s
                    description: ConsolidateAfter is how long a node is left alone
                      after a pod comes or goes, or Never.
                    pattern: ^(([0-9]+[hms])+|Never)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: ConsolidationPolicy says which nodes may be removed
                      to save money.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Limits cap the summed capacity of the pool's nodes. The
                  resource "nodes" caps their number.
                type: object
              replicas:
                description: 'Replicas makes the pool static: it holds this many nodes,
                  whatever pods are pending.'
                format: int64
                minimum: 0
                type: integer
              template:
                description: Template is what each of the pool's NodeClaims starts
                  from.
                properties:
                  metadata:
                    description: ObjectMeta is the metadata that a pool gives its
                      claims and nodes.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations are put on each node.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels are put on each node.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: the label kubernetes.io/hostname is restricted
                          rule: '!(''kubernetes.io/hostname'' in self)'
                        - message: 'the label domain karpenter.sh is restricted: a
                            pool may set only karpenter.sh/capacity-type'
                          rule: self.all(k, !k.matches('^([^/]*[.])?karpenter[.]sh/')
                            || k == 'karpenter.sh/capacity-type')
                        - message: the label domain karpenter.k8s.aws is restricted
                            to its well-known labels
                          rule: self.all(k, !k.matches('^([^/]*[.])?karpenter[.]k8s[.]aws/')
                            || k.matches('^karpenter[.]k8s[.]aws/(instance-(category|family|generation|size|cpu|cpu-manufacturer|cpu-sustained-clock-speed-mhz|memory|hypervisor|local-nvme|ebs-bandwidth|network-bandwidth|encryption-in-transit-supported|capability-flex|tenancy|gpu-(name|manufacturer|count|memory)|accelerator-(name|manufacturer|count))|capacity-reservation-(id|type|interruptible)|placement-group-(id|partition))$'))
                    type: object
                  spec:
                    description: NodeClaimTemplateSpec is a NodeClaimSpec without
                      resources, which depend on the pods.
                    properties:
                      expireAfter:
                        default: 720h
                        description: ExpireAfter is how long after its creation the
                          node is removed, or Never.
                        pattern: ^(([0-9]+[hms])+|Never)$
                        type: string
                      nodeClassRef:
                        description: NodeClassRef names the object that holds the
                          cloud's settings for the node.
                        properties:
                          group:
                            description: 'Group is the class''s API group, without
                              a version: karpenter.k8s.aws.'
                            minLength: 1
                            pattern: ^[^/]*$
                            type: string
                          kind:
                            description: 'Kind is the class''s kind: EC2NodeClass.'
                            minLength: 1
                            type: string
                          name:
                            description: Name is the class's name.
                            minLength: 1
                            type: string
                        required:
                        - group
                        - kind
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: the group and kind of a pool's node class cannot
                            be changed
                          rule: self.group == oldSelf.group && self.kind == oldSelf.kind
                      requirements:
                        description: Requirements constrain the node's labels, and
                          so its instance type, zone and capacity type.
                        items:
                          description: Requirement constrains one label of a node.
                          properties:
                            key:
                              description: Key is the label's key.
                              maxLength: 316
                              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                              x-kubernetes-validations:
                              - message: the label kubernetes.io/hostname is restricted
                                rule: self != 'kubernetes.io/hostname'
                              - message: the label domain karpenter.sh is restricted
                                  to its well-known labels
                                rule: '!self.matches(''^([^/]*[.])?karpenter[.]sh/'')
                                  || self in [''karpenter.sh/capacity-type'', ''karpenter.sh/nodepool'']'
                              - message: the label domain karpenter.k8s.aws is restricted
                                  to its well-known labels
                                rule: '!self.matches(''^([^/]*[.])?karpenter[.]k8s[.]aws/'')
                                  || self.matches(''^karpenter[.]k8s[.]aws/(instance-(category|family|generation|size|cpu|cpu-manufacturer|cpu-sustained-clock-speed-mhz|memory|hypervisor|local-nvme|ebs-bandwidth|network-bandwidth|encryption-in-transit-supported|capability-flex|tenancy|gpu-(name|manufacturer|count|memory)|accelerator-(name|manufacturer|count))|capacity-reservation-(id|type|interruptible)|placement-group-(id|partition)|ec2nodeclass)$'')'
                            minValues:
                              description: MinValues is how many different values
                                of the label a launch must be able to choose from.
                              maximum: 50
                              minimum: 1
                              type: integer
                            operator:
                              description: Operator relates the label to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                              type: string
                            values:
                              description: Values are label values for In and NotIn,
                                or one whole number for a comparison.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: the label karpenter.sh/nodepool is restricted
                              in a pool
                            rule: self.key != 'karpenter.sh/nodepool'
                          - message: operator In needs at least one value
                            rule: self.operator != 'In' || (has(self.values) && size(self.values)
                              > 0)
                          - message: operator In needs at least minValues values
                            rule: self.operator != 'In' || !has(self.minValues) ||
                              !has(self.values) || size(self.values) >= self.minValues
                          - message: operators Gt, Lt, Gte and Lte need exactly one
                              value, a whole number of 0 or more
                            rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte''])
                              || (has(self.values) && size(self.values) == 1 && self.values[0].matches(''^[0-9]+$''))'
                        maxItems: 100
                        type: array
                      startupTaints:
                        description: StartupTaints are put on the node for something
                          else to remove. Pods need not tolerate them.
                        items:
                          description: |-
                            The node this Taint is attached to has the "effect" on
                            any pod that does not tolerate the Taint.
                          properties:
                            effect:
                              description: |-
                                Required. The effect of the taint on pods
                                that do not tolerate the taint.
                                Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: Required. The taint key to be applied to
                                a node.
                              type: string
                            timeAdded:
                              description: TimeAdded represents the time at which
                                the taint was added.
                              format: date-time
                              type: string
                            value:
                              description: The taint value corresponding to the taint
                                key.
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                          x-kubernetes-validations:
                          - message: a taint needs a key
                            rule: self.key != ''
                          - message: effect must be NoSchedule, PreferNoSchedule or
                              NoExecute
                            rule: self.effect in ['NoSchedule', 'PreferNoSchedule',
                              'NoExecute']
                        type: array
                      taints:
                        description: Taints are put on the node.
                        items:
                          description: |-
                            The node this Taint is attached to has the "effect" on
                            any pod that does not tolerate the Taint.
                          properties:
                            effect:
                              description: |-
                                Required. The effect of the taint on pods
                                that do not tolerate the taint.
                                Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: Required. The taint key to be applied to
                                a node.
                              type: string
                            timeAdded:
                              description: TimeAdded represents the time at which
                                the taint was added.
                              format: date-time
                              type: string
                            value:
                              description: The taint value corresponding to the taint
                                key.
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                          x-kubernetes-validations:
                          - message: a taint needs a key
                            rule: self.key != ''
                          - message: effect must be NoSchedule, PreferNoSchedule or
                              NoExecute
                            rule: self.effect in ['NoSchedule', 'PreferNoSchedule',
                              'NoExecute']
                        type: array
                      terminationGracePeriod:
                        description: |-
                          TerminationGracePeriod bounds a drain: when it ends, pods are deleted whatever protects them.
                          Without it a drain may wait for ever.
                        pattern: ^([0-9]+[hms])+$
                        type: string
                    required:
                    - nodeClassRef
                    - requirements
                    type: object
                required:
                - spec
                type: object
              weight:
                description: 'Weight orders pools: heavier ones are used first. No
                  weight counts as 0.'
                format: int32
                maximum: 100
                minimum: 1
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: replicas cannot be added to or removed from an existing pool
              rule: has(self.replicas) == has(oldSelf.replicas)
            - message: a pool with replicas cannot have a weight
              rule: '!has(self.replicas) || !has(self.weight)'
            - message: a pool with replicas can have no limit other than nodes
              rule: '!has(self.replicas) || !has(self.limits) || size(self.limits)
                == 0 || (size(self.limits) == 1 && ''nodes'' in self.limits)'
          status:
            description: NodePoolStatus describes what a pool holds.
            properties:
              conditions:
                description: Conditions say whether the pool can be used. Ready sums
                  up ValidationSucceeded and NodeClassReady.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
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
              nodeClassObservedGeneration:
                description: NodeClassObservedGeneration is the generation of the
                  node class that NodeRegistrationHealthy speaks of.
                format: int64
                type: integer
              nodes:
                default: 0
                description: Nodes is the number of nodes in the pool.
                format: int64
                type: integer
              resources:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Resources is the summed capacity of the pool's nodes.
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
