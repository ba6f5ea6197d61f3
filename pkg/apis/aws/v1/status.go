package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
)

// The conditions of an EC2NodeClass. Ready sums up all the others.
const (
	ConditionReady                     = condition.Ready
	ConditionAMIsReady                 = "AMIsReady"
	ConditionSubnetsReady              = "SubnetsReady"
	ConditionSecurityGroupsReady       = "SecurityGroupsReady"
	ConditionInstanceProfileReady      = "InstanceProfileReady"
	ConditionPlacementGroupReady       = "PlacementGroupReady"
	ConditionCapacityReservationsReady = "CapacityReservationsReady"
	ConditionValidationSucceeded       = "ValidationSucceeded"
)

// ConditionPermissionsGranted names the IAM actions that the controller was last refused. Ready does
// not depend on it, since launches can do without some, such as reading prices.
const ConditionPermissionsGranted = "PermissionsGranted"

// ConditionFieldsHonored is False while the class has a field that this release does not know, and ignores.
const ConditionFieldsHonored = "FieldsHonored"

// StatusConditions implements condition.Object.
func (c *EC2NodeClass) StatusConditions() *[]metav1.Condition { return &c.Status.Conditions }

// ReadyDependencies implements condition.Object.
func (*EC2NodeClass) ReadyDependencies() []string {
	return []string{
		ConditionAMIsReady, ConditionSubnetsReady, ConditionSecurityGroupsReady, ConditionInstanceProfileReady,
		ConditionPlacementGroupReady, ConditionCapacityReservationsReady, ConditionValidationSucceeded,
	}
}

// EC2NodeClassStatus holds what the class's selectors found.
type EC2NodeClassStatus struct {
	// InstanceProfile is the profile that instances launch with.
	InstanceProfile string `json:"instanceProfile,omitempty"`
	// Subnets are the selected subnets.
	Subnets []Subnet `json:"subnets,omitempty"`
	// SecurityGroups are the selected security groups.
	SecurityGroups []SecurityGroup `json:"securityGroups,omitempty"`
	// AMIs are the selected images.
	AMIs []AMI `json:"amis,omitempty"`
	// CapacityReservations are the selected reservations.
	CapacityReservations []CapacityReservation `json:"capacityReservations,omitempty"`
	// Conditions say whether instances can be launched.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Subnet is a selected subnet.
type Subnet struct {
	// ID is the subnet's ID.
	ID string `json:"id"`
	// Zone is the name of its availability zone.
	Zone string `json:"zone"`
	// ZoneID is the zone's ID, which is the same in every account.
	ZoneID string `json:"zoneID,omitempty"`
}

// SecurityGroup is a selected security group.
type SecurityGroup struct {
	// ID is the group's ID.
	ID string `json:"id"`
	// Name is the group's name.
	Name string `json:"name,omitempty"`
}

// AMI is a selected image.
type AMI struct {
	// ID is the image's ID.
	ID string `json:"id"`
	// Name is the image's name.
	Name string `json:"name,omitempty"`
	// Deprecated says whether the image's deprecation time has passed.
	Deprecated bool `json:"deprecated,omitempty"`
	// Requirements select the instance types that the image suits.
	Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
}

// CapacityReservationType is a kind of reservation.
type CapacityReservationType string

// The reservation types.
const (
	CapacityReservationTypeDefault       CapacityReservationType = "default"
	CapacityReservationTypeCapacityBlock CapacityReservationType = "capacity-block"
)

// CapacityReservationState says whether a reservation takes new instances.
type CapacityReservationState string

// The reservation states.
const (
	CapacityReservationStateActive   CapacityReservationState = "active"
	CapacityReservationStateExpiring CapacityReservationState = "expiring"
)

// CapacityReservation is a selected reservation.
type CapacityReservation struct {
	// ID is the reservation's ID.
	// +kubebuilder:validation:Pattern=`^cr-[0-9a-z]+$`
	ID string `json:"id"`
	// AvailabilityZone is the zone that it is in.
	AvailabilityZone string `json:"availabilityZone"`
	// InstanceType is the type that it holds.
	InstanceType string `json:"instanceType"`
	// OwnerID is the account that owns it.
	// +kubebuilder:validation:Pattern=`^[0-9]{12}$`
	OwnerID string `json:"ownerID"`
	// InstanceMatchCriteria is how it accepts launches.
	// +kubebuilder:validation:Enum=open;targeted
	InstanceMatchCriteria string `json:"instanceMatchCriteria"`
	// EndTime is when it ends, if it does.
	EndTime *metav1.Time `json:"endTime,omitempty"`
	// Interruptible says whether its owner can take it back.
	Interruptible bool `json:"interruptible,omitempty"`
	// ReservationType tells capacity blocks from ordinary reservations.
	// +kubebuilder:default=default
	// +kubebuilder:validation:Enum=default;capacity-block
	ReservationType CapacityReservationType `json:"reservationType,omitempty"`
	// State is expiring once the reservation is too near its end to launch in.
	// +kubebuilder:default=active
	// +kubebuilder:validation:Enum=active;expiring
	State CapacityReservationState `json:"state,omitempty"`
}
