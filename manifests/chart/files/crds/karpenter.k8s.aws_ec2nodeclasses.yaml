---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  names:
    categories:
    - karpenter
    kind: EC2NodeClass
    listKind: EC2NodeClassList
    plural: ec2nodeclasses
    shortNames:
    - ec2nc
    - ec2ncs
    singular: ec2nodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.role
      name: Role
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: EC2NodeClass holds the AWS settings of the nodes that name it.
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
            description: |-
              EC2NodeClassSpec describes how instances are launched. In each list of selector terms, a resource
              is selected if it matches every field of any one term.
            properties:
              amiFamily:
                description: AMIFamily decides the format of the user data and the
                  default disks. An alias implies it.
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Windows2019
                - Windows2022
                - Windows2025
                - Custom
                maxLength: 16
                type: string
              amiSelectorTerms:
                description: AMISelectorTerms select the images. An instance type
                  boots the newest that suits it.
                items:
                  description: AMISelectorTerm selects machine images.
                  properties:
                    alias:
                      description: 'Alias selects the EKS-optimised images of a family,
                        as family@version: al2023@latest, say.'
                      maxLength: 30
                      type: string
                      x-kubernetes-validations:
                      - message: an alias has the form family@version, such as al2023@latest
                        rule: self.matches('^[^@]+@.+$')
                      - message: the family must be al2, al2023, bottlerocket, windows2019,
                          windows2022 or windows2025
                        rule: self.matches('^(al2|al2023|bottlerocket|windows(2019|2022|2025))(@|$)')
                      - message: the only version of a Windows alias is latest
                        rule: '!self.startsWith(''windows'') || self.endsWith(''@latest'')'
                    id:
                      description: ID is an image's ID.
                      pattern: ^ami-[0-9a-z]+$
                      type: string
                    name:
                      description: Name is the image's own name, not its Name tag.
                        It may hold wildcards.
                      type: string
                    owner:
                      description: Owner is an account ID, self, amazon or aws-marketplace.
                      type: string
                    ssmParameter:
                      description: SSMParameter is the name or ARN of a parameter
                        that holds an image's ID.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags must all be present. The value * matches any
                        value.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag's key and value cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs an alias, an id, a name, tags or an ssmParameter
                    rule: has(self.alias) || has(self.id) || has(self.name) || has(self.tags)
                      || has(self.ssmParameter)
                  - message: id cannot be combined with alias, name, tags or owner
                    rule: '!has(self.id) || !(has(self.alias) || has(self.name) ||
                      has(self.tags) || has(self.owner))'
                  - message: alias cannot be combined with name, tags or owner
                    rule: '!has(self.alias) || !(has(self.name) || has(self.tags)
                      || has(self.owner))'
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: an alias must be the only term
                  rule: size(self) == 1 || !self.exists(t, has(t.alias))
              associatePublicIPAddress:
                description: AssociatePublicIPAddress overrides the subnet's choice
                  of whether instances get a public address.
                type: boolean
              blockDeviceMappings:
                description: BlockDeviceMappings are the instances' disks. Without
                  them the AMI family's defaults apply.
                items:
                  description: BlockDeviceMapping is one disk of an instance.
                  properties:
                    deviceName:
                      description: DeviceName is the name that the instance sees,
                        such as /dev/xvda.
                      type: string
                    ebs:
                      description: EBS describes the volume.
                      properties:
                        deleteOnTermination:
                          description: DeleteOnTermination says whether the volume
                            goes with the instance.
                          type: boolean
                        encrypted:
                          description: Encrypted says whether the volume is encrypted.
                          type: boolean
                        iops:
                          description: IOPS is the provisioned number of operations
                            a second.
                          format: int64
                          type: integer
                        kmsKeyID:
                          description: KMSKeyID is the key that encrypts the volume.
                          type: string
                        snapshotID:
                          description: SnapshotID is the snapshot that the volume
                            starts from.
                          type: string
                        throughput:
                          description: Throughput is the provisioned MiB/s of a gp3
                            volume.
                          format: int64
                          type: integer
                        volumeInitializationRate:
                          description: VolumeInitializationRate is the MiB/s at which
                            the snapshot is read.
                          format: int32
                          maximum: 300
                          minimum: 100
                          type: integer
                        volumeSize:
                          description: VolumeSize is a whole number of Gi (up to 59000),
                            G (64000), Ti (58) or T (64).
                          pattern: ^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$
                          type: string
                        volumeType:
                          description: VolumeType is the EBS volume type.
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - gp3
                          - sc1
                          - st1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: volumeSize or snapshotID must be set
                        rule: has(self.volumeSize) || has(self.snapshotID)
                      - message: volumeInitializationRate needs a snapshotID
                        rule: '!has(self.volumeInitializationRate) || (has(self.snapshotID)
                          && size(self.snapshotID) > 0)'
                    rootVolume:
                      description: RootVolume marks the disk that holds the kubelet's
                        directory, and so ephemeral storage.
                      type: boolean
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-validations:
                - message: at most one mapping can be the rootVolume
                  rule: size(self.filter(m, has(m.rootVolume) && m.rootVolume)) <=
                    1
              capacityReservationSelectorTerms:
                description: CapacityReservationSelectorTerms select the reservations
                  that give "reserved" capacity.
                items:
                  description: CapacityReservationSelectorTerm selects capacity reservations.
                  properties:
                    id:
                      description: ID is a reservation's ID.
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      description: InstanceMatchCriteria is how the reservation accepts
                        launches.
                      enum:
                      - open
                      - targeted
                      type: string
                    ownerID:
                      description: OwnerID is the account that owns the reservation.
                      pattern: ^[0-9]{12}$
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags must all be present. The value * matches any
                        value.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag's key and value cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs an id, tags or instanceMatchCriteria
                    rule: has(self.id) || has(self.tags) || has(self.instanceMatchCriteria)
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: id cannot be combined with other fields in a term
                  rule: size(self) == 0 || self.exists(t, !(has(t.id) && (has(t.tags)
                    || has(t.ownerID) || has(t.instanceMatchCriteria))))
              connectionTracking:
                description: ConnectionTracking sets the idle timeouts of the instances'
                  network interfaces.
                properties:
                  tcpEstablishedTimeout:
                    description: TCPEstablishedTimeout applies to established TCP
                      connections.
                    format: int32
                    maximum: 432000
                    minimum: 60
                    type: integer
                  udpStreamTimeout:
                    description: UDPStreamTimeout applies to UDP flows with more than
                      one exchange.
                    format: int32
                    maximum: 180
                    minimum: 60
                    type: integer
                  udpTimeout:
                    description: UDPTimeout applies to other UDP flows.
                    format: int32
                    maximum: 60
                    minimum: 30
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: at least one timeout must be set
                  rule: has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout)
                    || has(self.udpTimeout)
              context:
                description: Context is passed to EC2 Fleet's reserved field of that
                  name.
                type: string
              cpuOptions:
                description: CPUOptions configure the instances' processors.
                properties:
                  nestedVirtualization:
                    description: NestedVirtualization lets the instance run virtual
                      machines.
                    enum:
                    - enabled
                    - disabled
                    type: string
                type: object
              detailedMonitoring:
                description: DetailedMonitoring turns on CloudWatch's one-minute metrics.
                type: boolean
              enclaveOptions:
                description: EnclaveOptions configure Nitro Enclaves.
                properties:
                  enabled:
                    description: Enabled lets the instances run enclaves, and leaves
                      out the instance types that cannot.
                    type: boolean
                required:
                - enabled
                type: object
              instanceProfile:
                description: InstanceProfile is an existing instance profile, used
                  in place of a role.
                minLength: 1
                type: string
              instanceStorePolicy:
                description: InstanceStorePolicy RAID0 makes an instance's local disks
                  its ephemeral storage.
                enum:
                - RAID0
                type: string
              ipPrefixCount:
                description: IPPrefixCount is the number of address prefixes assigned
                  to the primary interface at launch.
                format: int32
                minimum: 0
                type: integer
              kubelet:
                description: Kubelet configures the kubelet, and with it the nodes'
                  allocatable resources.
                properties:
                  clusterDNS:
                    description: ClusterDNS are the addresses of the cluster's DNS
                      service.
                    items:
                      type: string
                    type: array
                  cpuCFSQuota:
                    description: CPUCFSQuota says whether CPU limits are enforced.
                    type: boolean
                  evictionHard:
                    additionalProperties:
                      type: string
                    description: EvictionHard holds the quantities or percentages
                      below which pods are evicted at once.
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be memory.available, pid.available, nodefs.available,
                        nodefs.inodesFree, imagefs.available or imagefs.inodesFree
                      rule: self.all(k, k in ['memory.available', 'pid.available',
                        'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree'])
                  evictionMaxPodGracePeriod:
                    description: EvictionMaxPodGracePeriod caps, in seconds, a pod's
                      own grace period in a soft eviction.
                    format: int32
                    type: integer
                  evictionSoft:
                    additionalProperties:
                      type: string
                    description: EvictionSoft holds those below which pods are evicted
                      after a grace period.
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be memory.available, pid.available, nodefs.available,
                        nodefs.inodesFree, imagefs.available or imagefs.inodesFree
                      rule: self.all(k, k in ['memory.available', 'pid.available',
                        'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree'])
                  evictionSoftGracePeriod:
                    additionalProperties:
                      type: string
                    description: EvictionSoftGracePeriod holds the grace period of
                      each soft threshold, such as 1m30s.
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be memory.available, pid.available, nodefs.available,
                        nodefs.inodesFree, imagefs.available or imagefs.inodesFree
                      rule: self.all(k, k in ['memory.available', 'pid.available',
                        'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree'])
                  imageGCHighThresholdPercent:
                    description: ImageGCHighThresholdPercent is the disk usage at
                      which unused images are deleted.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  imageGCLowThresholdPercent:
                    description: ImageGCLowThresholdPercent is the disk usage at which
                      that stops.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      type: string
                    description: KubeReserved is set aside for the kubelet and the
                      container runtime.
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be cpu, memory, ephemeral-storage or
                        pid
                      rule: self.all(k, k in ['cpu', 'memory', 'ephemeral-storage',
                        'pid'])
                    - message: a reservation cannot be negative
                      rule: self.all(k, !self[k].startsWith('-'))
                  maxPods:
                    description: |-
                      MaxPods replaces the pod limit that follows from the instance's network interfaces.
                      A string is an expression for Karpenter, and leaves the class not Ready here.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: maxPods must be from 0 to 2147483647
                      rule: type(self) == string || (self >= 0 && self <= 2147483647)
                  podsPerCore:
                    description: PodsPerCore lowers the pod limit to this many for
                      each vCPU. 0 turns it off.
                    format: int32
                    minimum: 0
                    type: integer
                  systemReserved:
                    additionalProperties:
                      type: string
                    description: SystemReserved is set aside for the operating system.
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be cpu, memory, ephemeral-storage or
                        pid
                      rule: self.all(k, k in ['cpu', 'memory', 'ephemeral-storage',
                        'pid'])
                    - message: a reservation cannot be negative
                      rule: self.all(k, !self[k].startsWith('-'))
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                  rule: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent)
                    || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent'
                - message: each signal in evictionSoft needs an evictionSoftGracePeriod
                  rule: '!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod)
                    && k in self.evictionSoftGracePeriod)'
                - message: each signal in evictionSoftGracePeriod needs an evictionSoft
                    threshold
                  rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k,
                    has(self.evictionSoft) && k in self.evictionSoft)'
              metadataOptions:
                default:
                  httpEndpoint: enabled
                  httpProtocolIPv6: disabled
                  httpPutResponseHopLimit: 1
                  httpTokens: required
                description: MetadataOptions configure the instance metadata service.
                properties:
                  httpEndpoint:
                    default: enabled
                    description: HTTPEndpoint turns the service on or off.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpProtocolIPv6:
                    default: disabled
                    description: HTTPProtocolIPv6 turns the service's IPv6 address
                      on or off.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpPutResponseHopLimit:
                    default: 1
                    description: HTTPPutResponseHopLimit is how far a token travels.
                      At 1, only pods on the host's network get one.
                    format: int64
                    maximum: 64
                    minimum: 1
                    type: integer
                  httpTokens:
                    default: required
                    description: HTTPTokens says whether requests need a token (IMDSv2).
                    enum:
                    - required
                    - optional
                    type: string
                type: object
              networkInterfaces:
                description: NetworkInterfaces are attached at launch, in place of
                  the single default interface.
                items:
                  description: NetworkInterface is an interface attached at launch.
                  properties:
                    deviceIndex:
                      description: DeviceIndex is the position on that card.
                      format: int32
                      minimum: 0
                      type: integer
                    interfaceType:
                      description: InterfaceType is interface for IP traffic, or efa-only.
                      enum:
                      - interface
                      - efa-only
                      type: string
                    networkCardIndex:
                      description: NetworkCardIndex is the card to attach to.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - deviceIndex
                  - interfaceType
                  - networkCardIndex
                  type: object
                maxItems: 150
                type: array
                x-kubernetes-validations:
                - message: network card 0, device 0 must be of type interface
                  rule: size(self) == 0 || self.exists(n, n.networkCardIndex == 0
                    && n.deviceIndex == 0 && n.interfaceType == 'interface')
                - message: each pair of networkCardIndex and deviceIndex can be used
                    once
                  rule: self.all(a, self.exists_one(b, a.networkCardIndex == b.networkCardIndex
                    && a.deviceIndex == b.deviceIndex))
                - message: a network card can have one efa-only interface
                  rule: self.all(a, a.interfaceType != 'efa-only' || self.exists_one(b,
                    a.networkCardIndex == b.networkCardIndex && b.interfaceType ==
                    'efa-only'))
              placementGroupSelector:
                description: PlacementGroupSelector names the placement group to launch
                  in.
                properties:
                  id:
                    description: ID is the group's ID.
                    pattern: ^pg-[0-9a-z]+$
                    type: string
                  name:
                    description: Name is the group's name.
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of name and id must be set
                  rule: has(self.name) != has(self.id)
              role:
                description: Role is the nodes' IAM role, for which an instance profile
                  is managed.
                minLength: 1
                type: string
              securityGroupSelectorTerms:
                description: SecurityGroupSelectorTerms select the security groups
                  that every instance joins.
                items:
                  description: SecurityGroupSelectorTerm selects security groups.
                  properties:
                    id:
                      description: ID is a security group's ID.
                      pattern: ^sg-[0-9a-z]+$
                      type: string
                    name:
                      description: Name is the group's own name, not its Name tag.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags must all be present. The value * matches any
                        value.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag's key and value cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs tags, an id or a name
                    rule: has(self.tags) || has(self.id) || has(self.name)
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: id cannot be combined with tags or name in a term
                  rule: size(self) == 0 || self.exists(t, !(has(t.id) && (has(t.tags)
                    || has(t.name))))
                - message: name cannot be combined with tags or id in a term
                  rule: size(self) == 0 || self.exists(t, !(has(t.name) && (has(t.tags)
                    || has(t.id))))
              subnetSelectorTerms:
                description: SubnetSelectorTerms select the subnets, and so the zones,
                  to launch in.
                items:
                  description: SubnetSelectorTerm selects subnets.
                  properties:
                    id:
                      description: ID is a subnet's ID.
                      pattern: ^subnet-[0-9a-z]+$
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags must all be present. The value * matches any
                        value.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag's key and value cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs tags or an id
                    rule: has(self.tags) || has(self.id)
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: id cannot be combined with tags in a term
                  rule: size(self) == 0 || self.exists(t, !(has(t.id) && has(t.tags)))
              tags:
                additionalProperties:
                  type: string
                description: Tags are put on the instances and the resources launched
                  with them.
                type: object
                x-kubernetes-validations:
                - message: a tag's key cannot be empty
                  rule: '!('''' in self)'
                - message: tags that begin with kubernetes.io/cluster are restricted
                  rule: self.all(k, !k.startsWith('kubernetes.io/cluster'))
                - message: the tags eks:eks-cluster-name, karpenter.sh/nodepool, karpenter.sh/nodeclaim
                    and karpenter.k8s.aws/ec2nodeclass are restricted
                  rule: '![''eks:eks-cluster-name'', ''karpenter.sh/nodepool'', ''karpenter.sh/nodeclaim'',
                    ''karpenter.k8s.aws/ec2nodeclass''].exists(k, k in self)'
              userData:
                description: UserData is merged with the generated bootstrap. With
                  the Custom family it is passed unchanged.
                type: string
            required:
            - amiSelectorTerms
            - securityGroupSelectorTerms
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: exactly one of role and instanceProfile must be set
              rule: has(self.role) != has(self.instanceProfile)
            - message: amiFamily is required unless amiSelectorTerms holds an alias
              rule: has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))
            - message: amiFamily must be the alias's family or Custom
              rule: '!has(self.amiFamily) || self.amiFamily == ''Custom'' || self.amiSelectorTerms.all(t,
                !has(t.alias) || t.alias.startsWith(self.amiFamily.lowerAscii() +
                ''@''))'
          status:
            description: EC2NodeClassStatus holds what the class's selectors found.
            properties:
              amis:
                description: AMIs are the selected images.
                items:
                  description: AMI is a selected image.
                  properties:
                    deprecated:
                      description: Deprecated says whether the image's deprecation
                        time has passed.
                      type: boolean
                    id:
                      description: ID is the image's ID.
                      type: string
                    name:
                      description: Name is the image's name.
                      type: string
                    requirements:
                      description: Requirements select the instance types that the
                        image suits.
                      items:
                        description: |-
                          A node selector requirement is a selector that contains values, a key, and an operator
                          that relates the key and values.
                        properties:
                          key:
                            description: The label key that the selector applies to.
                            type: string
                          operator:
                            description: |-
                              Represents a key's relationship to a set of values.
                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                            type: string
                          values:
                            description: |-
                              An array of string values. If the operator is In or NotIn,
                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                              the values array must be empty. If the operator is Gt or Lt, the values
                              array must have a single element, which will be interpreted as an integer.
                              This array is replaced during a strategic merge patch.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                  required:
                  - id
                  - requirements
                  type: object
                type: array
              capacityReservations:
                description: CapacityReservations are the selected reservations.
                items:
                  description: CapacityReservation is a selected reservation.
                  properties:
                    availabilityZone:
                      description: AvailabilityZone is the zone that it is in.
                      type: string
                    endTime:
                      description: EndTime is when it ends, if it does.
                      format: date-time
                      type: string
                    id:
                      description: ID is the reservation's ID.
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      description: InstanceMatchCriteria is how it accepts launches.
                      enum:
                      - open
                      - targeted
                      type: string
                    instanceType:
                      description: InstanceType is the type that it holds.
                      type: string
                    interruptible:
                      description: Interruptible says whether its owner can take it
                        back.
                      type: boolean
                    ownerID:
                      description: OwnerID is the account that owns it.
                      pattern: ^[0-9]{12}$
                      type: string
                    reservationType:
                      default: default
                      description: ReservationType tells capacity blocks from ordinary
                        reservations.
                      enum:
                      - default
                      - capacity-block
                      type: string
                    state:
                      default: active
                      description: State is expiring once the reservation is too near
                        its end to launch in.
                      enum:
                      - active
                      - expiring
                      type: string
                  required:
                  - availabilityZone
                  - id
                  - instanceMatchCriteria
                  - instanceType
                  - ownerID
                  type: object
                type: array
              conditions:
                description: Conditions say whether instances can be launched.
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
              instanceProfile:
                description: InstanceProfile is the profile that instances launch
                  with.
                type: string
              securityGroups:
                description: SecurityGroups are the selected security groups.
                items:
                  description: SecurityGroup is a selected security group.
                  properties:
                    id:
                      description: ID is the group's ID.
                      type: string
                    name:
                      description: Name is the group's name.
                      type: string
                  required:
                  - id
                  type: object
                type: array
              subnets:
                description: Subnets are the selected subnets.
                items:
                  description: Subnet is a selected subnet.
                  properties:
                    id:
                      description: ID is the subnet's ID.
                      type: string
                    zone:
                      description: Zone is the name of its availability zone.
                      type: string
                    zoneID:
                      description: ZoneID is the zone's ID, which is the same in every
                        account.
                      type: string
                  required:
                  - id
                  - zone
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
