---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    shortNames:
    - pg
    - pgs
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.minMember
      name: MinMember
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: PodGroup has pods scheduled together or not at all.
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
            description: PodGroupSpec says how many pods make the group worth starting.
            properties:
              minMember:
                description: MinMember is how many members must have a node before
                  any is bound.
                format: int32
                minimum: 1
                type: integer
              minResources:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: MinResources has no effect in karpenter-scheduler, which
                  goes by the members' own requests.
                type: object
              scheduleTimeoutSeconds:
                description: ScheduleTimeoutSeconds is how long a member that has
                  a node waits for the others to have theirs.
                format: int32
                type: integer
            type: object
          status:
            description: PodGroupStatus belongs to the coscheduling plugin's controller.
              karpenter-scheduler neither reads nor writes it.
            properties:
              failed:
                format: int32
                type: integer
              occupiedBy:
                type: string
              phase:
                type: string
              running:
                format: int32
                type: integer
              scheduleStartTime:
                format: date-time
                type: string
              succeeded:
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
