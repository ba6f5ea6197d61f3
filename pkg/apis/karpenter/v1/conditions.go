package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
)

// ConditionReady sums up the ReadyDependencies of a pool or a claim.
const ConditionReady = condition.Ready

// The conditions of a NodePool.
const (
	ConditionValidationSucceeded     = "ValidationSucceeded"
	ConditionNodeClassReady          = "NodeClassReady"
	ConditionNodeRegistrationHealthy = "NodeRegistrationHealthy"
)

// The conditions of a NodeClaim. Consolidatable and Drifted are removed rather than made False.
const (
	ConditionLaunched             = "Launched"
	ConditionRegistered           = "Registered"
	ConditionInitialized          = "Initialized"
	ConditionConsolidatable       = "Consolidatable"
	ConditionDrifted              = "Drifted"
	ConditionDisruptionReason     = "DisruptionReason"
	ConditionDrained              = "Drained"
	ConditionVolumesDetached      = "VolumesDetached"
	ConditionInstanceTerminating  = "InstanceTerminating"
	ConditionConsistentStateFound = "ConsistentStateFound"
	ConditionRebooting            = "Rebooting"
)

// The reasons of ConditionRebooting. It is True for the first two.
const (
	ReasonRebootRequested = "RebootRequested"
	ReasonRebootIssued    = "RebootIssued"
	ReasonRebootSucceeded = "RebootSucceeded"
	ReasonRebootFailed    = "RebootFailed"
)

// StatusConditions implements condition.Object.
func (p *NodePool) StatusConditions() *[]metav1.Condition { return &p.Status.Conditions }

// ReadyDependencies implements condition.Object.
func (*NodePool) ReadyDependencies() []string {
	return []string{ConditionValidationSucceeded, ConditionNodeClassReady}
}

// StatusConditions implements condition.Object.
func (c *NodeClaim) StatusConditions() *[]metav1.Condition { return &c.Status.Conditions }

// ReadyDependencies implements condition.Object.
func (*NodeClaim) ReadyDependencies() []string {
	return []string{ConditionLaunched, ConditionRegistered, ConditionInitialized}
}
