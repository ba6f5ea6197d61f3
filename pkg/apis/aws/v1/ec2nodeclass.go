package v1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// EC2NodeClass holds the AWS settings of the nodes that name it.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=ec2nodeclasses,scope=Cluster,categories=karpenter,shortName={ec2nc,ec2ncs}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Role",type=string,priority=1,JSONPath=`.spec.role`
type EC2NodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec EC2NodeClassSpec `json:"spec"`
	// +optional
	Status EC2NodeClassStatus `json:"status,omitzero"`

	// Unread has what the stored object holds and this type cannot.
	Unread decode.Unread `json:"-"`
}

// UnmarshalJSON reads what it can, and lists the rest in Unread.
func (c *EC2NodeClass) UnmarshalJSON(data []byte) (err error) {
	c.Unread, err = decode.Leniently(data, c.Plain())
	return err
}

// Plain returns the object as a type without UnmarshalJSON, for strict decoding.
func (c *EC2NodeClass) Plain() any {
	type plain EC2NodeClass
	return (*plain)(c)
}

// EC2NodeClassList is a list of EC2NodeClasses.
//
// +kubebuilder:object:root=true
type EC2NodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []EC2NodeClass `json:"items"`
}

// EC2NodeClassSpec describes how instances are launched. In each list of selector terms, a resource
// is selected if it matches every field of any one term.
//
// +kubebuilder:validation:XValidation:rule="has(self.role) != has(self.instanceProfile)",message="exactly one of role and instanceProfile must be set"
// +kubebuilder:validation:XValidation:rule="has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))",message="amiFamily is required unless amiSelectorTerms holds an alias"
// +kubebuilder:validation:XValidation:rule="!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(t, !has(t.alias) || t.alias.startsWith(self.amiFamily.lowerAscii() + '@'))",message="amiFamily must be the alias's family or Custom"
type EC2NodeClassSpec struct {
	// SubnetSelectorTerms select the subnets, and so the zones, to launch in.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.exists(t, !(has(t.id) && has(t.tags)))",message="id cannot be combined with tags in a term"
	SubnetSelectorTerms []SubnetSelectorTerm `json:"subnetSelectorTerms"`
	// SecurityGroupSelectorTerms select the security groups that every instance joins.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.exists(t, !(has(t.id) && (has(t.tags) || has(t.name))))",message="id cannot be combined with tags or name in a term"
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.exists(t, !(has(t.name) && (has(t.tags) || has(t.id))))",message="name cannot be combined with tags or id in a term"
	SecurityGroupSelectorTerms []SecurityGroupSelectorTerm `json:"securityGroupSelectorTerms"`
	// AMISelectorTerms select the images. An instance type boots the newest that suits it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="size(self) == 1 || !self.exists(t, has(t.alias))",message="an alias must be the only term"
	AMISelectorTerms []AMISelectorTerm `json:"amiSelectorTerms"`
	// AMIFamily decides the format of the user data and the default disks. An alias implies it.
	// +kubebuilder:validation:Enum=AL2;AL2023;Bottlerocket;Windows2019;Windows2022;Windows2025;Custom
	// +kubebuilder:validation:MaxLength=16
	AMIFamily AMIFamily `json:"amiFamily,omitempty"`
	// Role is the nodes' IAM role, for which an instance profile is managed.
	// +kubebuilder:validation:MinLength=1
	Role string `json:"role,omitempty"`
	// InstanceProfile is an existing instance profile, used in place of a role.
	// +kubebuilder:validation:MinLength=1
	InstanceProfile string `json:"instanceProfile,omitempty"`
	// CapacityReservationSelectorTerms select the reservations that give "reserved" capacity.
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.exists(t, !(has(t.id) && (has(t.tags) || has(t.ownerID) || has(t.instanceMatchCriteria))))",message="id cannot be combined with other fields in a term"
	CapacityReservationSelectorTerms []CapacityReservationSelectorTerm `json:"capacityReservationSelectorTerms,omitempty"`
	// PlacementGroupSelector names the placement group to launch in.
	PlacementGroupSelector *PlacementGroupSelector `json:"placementGroupSelector,omitempty"`
	// Tags are put on the instances and the resources launched with them.
	// +kubebuilder:validation:XValidation:rule="!('' in self)",message="a tag's key cannot be empty"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.startsWith('kubernetes.io/cluster'))",message="tags that begin with kubernetes.io/cluster are restricted"
	// +kubebuilder:validation:XValidation:rule="!['eks:eks-cluster-name', 'karpenter.sh/nodepool', 'karpenter.sh/nodeclaim', 'karpenter.k8s.aws/ec2nodeclass'].exists(k, k in self)",message="the tags eks:eks-cluster-name, karpenter.sh/nodepool, karpenter.sh/nodeclaim and karpenter.k8s.aws/ec2nodeclass are restricted"
	Tags map[string]string `json:"tags,omitempty"`
	// UserData is merged with the generated bootstrap. With the Custom family it is passed unchanged.
	UserData string `json:"userData,omitempty"`
	// Kubelet configures the kubelet, and with it the nodes' allocatable resources.
	Kubelet *KubeletConfiguration `json:"kubelet,omitempty"`
	// BlockDeviceMappings are the instances' disks. Without them the AMI family's defaults apply.
	// +kubebuilder:validation:MaxItems=50
	// +kubebuilder:validation:XValidation:rule="size(self.filter(m, has(m.rootVolume) && m.rootVolume)) <= 1",message="at most one mapping can be the rootVolume"
	BlockDeviceMappings []BlockDeviceMapping `json:"blockDeviceMappings,omitempty"`
	// InstanceStorePolicy RAID0 makes an instance's local disks its ephemeral storage.
	// +kubebuilder:validation:Enum=RAID0
	InstanceStorePolicy InstanceStorePolicy `json:"instanceStorePolicy,omitempty"`
	// MetadataOptions configure the instance metadata service.
	// +kubebuilder:default={httpEndpoint: enabled, httpProtocolIPv6: disabled, httpPutResponseHopLimit: 1, httpTokens: required}
	MetadataOptions *MetadataOptions `json:"metadataOptions,omitempty"`
	// NetworkInterfaces are attached at launch, in place of the single default interface.
	// +kubebuilder:validation:MaxItems=150
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.exists(n, n.networkCardIndex == 0 && n.deviceIndex == 0 && n.interfaceType == 'interface')",message="network card 0, device 0 must be of type interface"
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.networkCardIndex == b.networkCardIndex && a.deviceIndex == b.deviceIndex))",message="each pair of networkCardIndex and deviceIndex can be used once"
	// +kubebuilder:validation:XValidation:rule="self.all(a, a.interfaceType != 'efa-only' || self.exists_one(b, a.networkCardIndex == b.networkCardIndex && b.interfaceType == 'efa-only'))",message="a network card can have one efa-only interface"
	NetworkInterfaces []NetworkInterface `json:"networkInterfaces,omitempty"`
	// ConnectionTracking sets the idle timeouts of the instances' network interfaces.
	ConnectionTracking *ConnectionTracking `json:"connectionTracking,omitempty"`
	// CPUOptions configure the instances' processors.
	CPUOptions *CPUOptions `json:"cpuOptions,omitempty"`
	// EnclaveOptions configure Nitro Enclaves.
	EnclaveOptions *EnclaveOptions `json:"enclaveOptions,omitempty"`
	// AssociatePublicIPAddress overrides the subnet's choice of whether instances get a public address.
	AssociatePublicIPAddress *bool `json:"associatePublicIPAddress,omitempty"`
	// DetailedMonitoring turns on CloudWatch's one-minute metrics.
	DetailedMonitoring *bool `json:"detailedMonitoring,omitempty"`
	// IPPrefixCount is the number of address prefixes assigned to the primary interface at launch.
	// +kubebuilder:validation:Minimum=0
	IPPrefixCount *int32 `json:"ipPrefixCount,omitempty"`
	// Context is passed to EC2 Fleet's reserved field of that name.
	Context string `json:"context,omitempty"`
}

// AMIFamily is a kind of machine image with its own way of joining a cluster.
type AMIFamily string

// The AMI families.
const (
	AMIFamilyAL2          AMIFamily = "AL2"
	AMIFamilyAL2023       AMIFamily = "AL2023"
	AMIFamilyBottlerocket AMIFamily = "Bottlerocket"
	AMIFamilyWindows2019  AMIFamily = "Windows2019"
	AMIFamilyWindows2022  AMIFamily = "Windows2022"
	AMIFamilyWindows2025  AMIFamily = "Windows2025"
	AMIFamilyCustom       AMIFamily = "Custom"
)

// AliasVersionLatest is the version of an alias that follows new releases.
const AliasVersionLatest = "latest"

// Alias returns the family and version of the class's AMI alias, if it has one.
func (c *EC2NodeClass) Alias() (family AMIFamily, version string, ok bool) {
	for _, term := range c.Spec.AMISelectorTerms {
		name, version, _ := strings.Cut(term.Alias, "@")
		for _, family := range []AMIFamily{
			AMIFamilyAL2, AMIFamilyAL2023, AMIFamilyBottlerocket,
			AMIFamilyWindows2019, AMIFamilyWindows2022, AMIFamilyWindows2025,
		} {
			if strings.EqualFold(name, string(family)) {
				return family, version, true
			}
		}
	}
	return "", "", false
}

// Family returns the AMI family in effect: the stated one, else the alias's, else Custom.
func (c *EC2NodeClass) Family() AMIFamily {
	if c.Spec.AMIFamily != "" {
		return c.Spec.AMIFamily
	}
	if family, _, ok := c.Alias(); ok {
		return family
	}
	return AMIFamilyCustom
}
