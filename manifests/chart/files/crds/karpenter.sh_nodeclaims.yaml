---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeClaim
    listKind: NodeClaimList
    plural: nodeclaims
    singular: nodeclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
      name: Type
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/capacity-type
      name: Capacity
      type: string
    - jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
      name: Zone
      type: string
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.imageID
      name: ImageID
      priority: 1
      type: string
    - jsonPath: .status.providerID
      name: ID
      priority: 1
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/nodepool
      name: NodePool
      priority: 1
      type: string
    - jsonPath: .spec.nodeClassRef.name
      name: NodeClass
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drifted")].status
      name: Drifted
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: NodeClaim asks for one node, and follows it from launch to termination.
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
            description: NodeClaimSpec describes the node that is wanted.
            properties:
              expireAfter:
                default: 720h
                description: ExpireAfter is how long after its creation the node is
                  removed, or Never.
                pattern: ^(([0-9]+[hms])+|Never)$
                type: string
              nodeClassRef:
                description: NodeClassRef names the object that holds the cloud's
                  settings for the node.
                properties:
                  group:
                    description: 'Group is the class''s API group, without a version:
                      karpenter.k8s.aws.'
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
              requirements:
                description: Requirements constrain the node's labels, and so its
                  instance type, zone and capacity type.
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
                      - message: the label domain karpenter.sh is restricted to its
                          well-known labels
                        rule: '!self.matches(''^([^/]*[.])?karpenter[.]sh/'') || self
                          in [''karpenter.sh/capacity-type'', ''karpenter.sh/nodepool'']'
                      - message: the label domain karpenter.k8s.aws is restricted
                          to its well-known labels
                        rule: '!self.matches(''^([^/]*[.])?karpenter[.]k8s[.]aws/'')
                          || self.matches(''^karpenter[.]k8s[.]aws/(instance-(category|family|generation|size|cpu|cpu-manufacturer|cpu-sustained-clock-speed-mhz|memory|hypervisor|local-nvme|ebs-bandwidth|network-bandwidth|encryption-in-transit-supported|capability-flex|tenancy|gpu-(name|manufacturer|count|memory)|accelerator-(name|manufacturer|count))|capacity-reservation-(id|type|interruptible)|placement-group-(id|partition)|ec2nodeclass)$'')'
                    minValues:
                      description: MinValues is how many different values of the label
                        a launch must be able to choose from.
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
                      description: Values are label values for In and NotIn, or one
                        whole number for a comparison.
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
                  - message: operator In needs at least one value
                    rule: self.operator != 'In' || (has(self.values) && size(self.values)
                      > 0)
                  - message: operator In needs at least minValues values
                    rule: self.operator != 'In' || !has(self.minValues) || !has(self.values)
                      || size(self.values) >= self.minValues
                  - message: operators Gt, Lt, Gte and Lte need exactly one value,
                      a whole number of 0 or more
                    rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte''])
                      || (has(self.values) && size(self.values) == 1 && self.values[0].matches(''^[0-9]+$''))'
                maxItems: 100
                type: array
              resources:
                description: Resources are what the node must have room for.
                properties:
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Requests are the least allocatable resources that
                      will do.
                    type: object
                type: object
              startupTaints:
                description: StartupTaints are put on the node for something else
                  to remove. Pods need not tolerate them.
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
                      description: Required. The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: TimeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: The taint value corresponding to the taint key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                  x-kubernetes-validations:
                  - message: a taint needs a key
                    rule: self.key != ''
                  - message: effect must be NoSchedule, PreferNoSchedule or NoExecute
                    rule: self.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']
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
                      description: Required. The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: TimeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: The taint value corresponding to the taint key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                  x-kubernetes-validations:
                  - message: a taint needs a key
                    rule: self.key != ''
                  - message: effect must be NoSchedule, PreferNoSchedule or NoExecute
                    rule: self.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']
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
            x-kubernetes-validations:
            - message: a NodeClaim's spec cannot be changed
              rule: self == oldSelf
          status:
            description: NodeClaimStatus describes the node that was launched.
            properties:
              allocatable:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Allocatable is the part of the capacity that is expected
                  to be left for pods.
                type: object
              capacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Capacity is the node's expected capacity.
                type: object
              conditions:
                description: Conditions follow the node's life. Ready sums up Launched,
                  Registered and Initialized.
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
              imageID:
                description: ImageID is the machine image that the instance booted
                  from.
                type: string
              lastPodEventTime:
                description: LastPodEventTime is when a pod last came or went. consolidateAfter
                  runs from it.
                format: date-time
                type: string
              nodeName:
                description: NodeName is set once the Node has registered.
                type: string
              providerID:
                description: ProviderID identifies the instance, as the Node's spec.providerID
                  does.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
