package v1

import "k8s.io/apimachinery/pkg/api/resource"

// BlockDeviceMapping is one disk of an instance.
type BlockDeviceMapping struct {
	// DeviceName is the name that the instance sees, such as /dev/xvda.
	DeviceName string `json:"deviceName,omitempty"`
	// EBS describes the volume.
	EBS *BlockDevice `json:"ebs,omitempty"`
	// RootVolume marks the disk that holds the kubelet's directory, and so ephemeral storage.
	RootVolume bool `json:"rootVolume,omitempty"`
}

// BlockDevice is an EBS volume.
//
// +kubebuilder:validation:XValidation:rule="has(self.volumeSize) || has(self.snapshotID)",message="volumeSize or snapshotID must be set"
// +kubebuilder:validation:XValidation:rule="!has(self.volumeInitializationRate) || (has(self.snapshotID) && size(self.snapshotID) > 0)",message="volumeInitializationRate needs a snapshotID"
type BlockDevice struct {
	// VolumeSize is a whole number of Gi (up to 59000), G (64000), Ti (58) or T (64).
	// +kubebuilder:validation:Pattern=`^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$`
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	VolumeSize *resource.Quantity `json:"volumeSize,omitempty"`
	// SnapshotID is the snapshot that the volume starts from.
	SnapshotID string `json:"snapshotID,omitempty"`
	// VolumeType is the EBS volume type.
	// +kubebuilder:validation:Enum=standard;io1;io2;gp2;gp3;sc1;st1
	VolumeType string `json:"volumeType,omitempty"`
	// IOPS is the provisioned number of operations a second.
	IOPS *int64 `json:"iops,omitempty"`
	// Throughput is the provisioned MiB/s of a gp3 volume.
	Throughput *int64 `json:"throughput,omitempty"`
	// Encrypted says whether the volume is encrypted.
	Encrypted *bool `json:"encrypted,omitempty"`
	// KMSKeyID is the key that encrypts the volume.
	KMSKeyID string `json:"kmsKeyID,omitempty"`
	// DeleteOnTermination says whether the volume goes with the instance.
	DeleteOnTermination *bool `json:"deleteOnTermination,omitempty"`
	// VolumeInitializationRate is the MiB/s at which the snapshot is read.
	// +kubebuilder:validation:Minimum=100
	// +kubebuilder:validation:Maximum=300
	VolumeInitializationRate *int32 `json:"volumeInitializationRate,omitempty"`
}

// InstanceStorePolicy says what becomes of an instance's local disks.
type InstanceStorePolicy string

// InstanceStorePolicyRAID0 stripes the local disks and uses them for ephemeral storage.
const InstanceStorePolicyRAID0 InstanceStorePolicy = "RAID0"

// MetadataOptions configure the instance metadata service.
type MetadataOptions struct {
	// HTTPEndpoint turns the service on or off.
	// +kubebuilder:default=enabled
	// +kubebuilder:validation:Enum=enabled;disabled
	HTTPEndpoint string `json:"httpEndpoint,omitempty"`
	// HTTPProtocolIPv6 turns the service's IPv6 address on or off.
	// +kubebuilder:default=disabled
	// +kubebuilder:validation:Enum=enabled;disabled
	HTTPProtocolIPv6 string `json:"httpProtocolIPv6,omitempty"`
	// HTTPPutResponseHopLimit is how far a token travels. At 1, only pods on the host's network get one.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	HTTPPutResponseHopLimit *int64 `json:"httpPutResponseHopLimit,omitempty"`
	// HTTPTokens says whether requests need a token (IMDSv2).
	// +kubebuilder:default=required
	// +kubebuilder:validation:Enum=required;optional
	HTTPTokens string `json:"httpTokens,omitempty"`
}

// InterfaceType is a kind of network interface.
type InterfaceType string

// The interface types.
const (
	InterfaceTypeInterface InterfaceType = "interface"
	InterfaceTypeEFAOnly   InterfaceType = "efa-only"
)

// NetworkInterface is an interface attached at launch.
type NetworkInterface struct {
	// NetworkCardIndex is the card to attach to.
	// +kubebuilder:validation:Minimum=0
	NetworkCardIndex int32 `json:"networkCardIndex"`
	// DeviceIndex is the position on that card.
	// +kubebuilder:validation:Minimum=0
	DeviceIndex int32 `json:"deviceIndex"`
	// InterfaceType is interface for IP traffic, or efa-only.
	// +kubebuilder:validation:Enum=interface;efa-only
	InterfaceType InterfaceType `json:"interfaceType"`
}

// ConnectionTracking holds idle timeouts, in seconds.
//
// +kubebuilder:validation:XValidation:rule="has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) || has(self.udpTimeout)",message="at least one timeout must be set"
type ConnectionTracking struct {
	// TCPEstablishedTimeout applies to established TCP connections.
	// +kubebuilder:validation:Minimum=60
	// +kubebuilder:validation:Maximum=432000
	TCPEstablishedTimeout *int32 `json:"tcpEstablishedTimeout,omitempty"`
	// UDPStreamTimeout applies to UDP flows with more than one exchange.
	// +kubebuilder:validation:Minimum=60
	// +kubebuilder:validation:Maximum=180
	UDPStreamTimeout *int32 `json:"udpStreamTimeout,omitempty"`
	// UDPTimeout applies to other UDP flows.
	// +kubebuilder:validation:Minimum=30
	// +kubebuilder:validation:Maximum=60
	UDPTimeout *int32 `json:"udpTimeout,omitempty"`
}

// CPUOptions configure an instance's processors.
type CPUOptions struct {
	// NestedVirtualization lets the instance run virtual machines.
	// +kubebuilder:validation:Enum=enabled;disabled
	NestedVirtualization string `json:"nestedVirtualization,omitempty"`
}

// EnclaveOptions configure Nitro Enclaves.
type EnclaveOptions struct {
	// Enabled lets the instances run enclaves, and leaves out the instance types that cannot.
	Enabled bool `json:"enabled"`
}

// EnablesEnclaves reports whether the instances are launched with Nitro Enclaves.
func (s *EC2NodeClassSpec) EnablesEnclaves() bool {
	return s.EnclaveOptions != nil && s.EnclaveOptions.Enabled
}
