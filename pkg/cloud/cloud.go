// Package cloud is the contract between the provisioner and the cloud that it buys instances from.
package cloud

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// Provider is a whole cloud. Its methods are safe for concurrent use.
type Provider interface {
	Classes
	Instances
	Health

	// Run keeps node classes, offerings and prices current until the context ends. It writes to the
	// cluster, so only the leader calls it. It keeps retrying through any outage of the cloud.
	Run(ctx context.Context)
}

// Classes tells what can be launched from each node class. It answers from memory: no method does I/O.
type Classes interface {
	// ClassLabel is the label whose presence marks a Node as this provider's.
	ClassLabel() string
	// Class describes the named node class.
	Class(name string) ClassStatus
	// InstanceTypes returns what the class can launch, sorted by name, or a *ClassNotReadyError.
	// The result is shared, and is the same slice until something changes.
	InstanceTypes(class string) ([]offering.InstanceType, error)
	// OnChange registers a function that is called, and must not block, when a class's status,
	// instance types or drift may have changed.
	OnChange(notify func(class string))
	// Observe learns an instance type's true memory from the Node that registered for a claim. It is cheap to
	// repeat, and nothing is stored: call it for every registered claim after a start.
	Observe(claim *karpv1.NodeClaim, node *corev1.Node)
	// Drift says why a launched claim no longer matches its class, or nothing if it does or if
	// that is not known just now: see Drift.Known.
	Drift(claim *karpv1.NodeClaim) Drift
	// DefaultSchedulerScoring is how the scheduler of the cloud's control plane is set to rank nodes. It is
	// Kubernetes' default while that is not known.
	DefaultSchedulerScoring() cluster.ResourceScoring
}

// ClassStatus is the state of a node class.
type ClassStatus struct {
	// Exists is false for a class that is missing.
	Exists bool
	Ready  bool
	// Pending means that the class is not ready only because this process has yet to resolve it.
	// Wait for it: it is no reason to delete a claim or to mark a pool as not ready.
	Pending bool
	// LookupFailed means that a pending class has had an error for an answer, so that it may stay pending for long.
	LookupFailed bool
	Generation   int64
	// Message says why the class is not ready.
	Message string
}

// Drift says whether a claim still matches its node class. The zero value means that this is not known.
type Drift struct {
	// Known is false while a failed or unfinished lookup leaves the answer open. The claim's
	// Drifted condition should then stay as it is.
	Known bool
	// Reason is the Drifted condition's reason, such as AMIDrift, or empty if nothing has drifted.
	Reason  string
	Message string
}

// DriftSubnet is the reason of a Drift for a node whose subnet its class no longer selects.
const DriftSubnet = "SubnetDrift"

// MaxFleetSize is the most claims that can be launched together: see cluster.GangClaim.
const MaxFleetSize = 100

// Instances launches, finds and terminates instances. Concurrent calls are batched into few requests and
// block until theirs is answered, so callers should allow hundreds at once.
type Instances interface {
	// Launch returns the claim's instance, starting it unless an earlier call, in this process or
	// a dead one, already has. To that end it first annotates the claim, which changes the claim's
	// resourceVersion. The order of the claim's instance types and zones is the order of preference.
	// The overlays, which may be nil, change the prices that are compared and the capacity that is reported.
	// The claims of a gang's fleet wait for each other, and all get an instance or none does.
	//
	// A *CapacityError or a *ClassNotReadyError is final: nothing runs for the claim, which should
	// be deleted and planned again. After any other error, call again.
	Launch(ctx context.Context, claim *karpv1.NodeClaim, overlays *overlay.Layer) (*Launched, error)
	// Find returns the claim's instance, or ErrInstanceNotFound if it has none or it has terminated.
	// For a claim without a provider ID it finds what an unrecorded launch started, so call it
	// before releasing such a claim. An instance too new to be visible is reported as pending.
	Find(ctx context.Context, claim *karpv1.NodeClaim) (Instance, error)
	// List returns all of this cluster's instances that have not terminated, or an error; never a partial list.
	List(ctx context.Context) ([]Instance, error)
	// Terminate returns nil while the instance is shutting down, and ErrInstanceNotFound once it is gone.
	Terminate(ctx context.Context, providerID string) error
	// Reboot asks for a restart in place, and does not wait for it. After ErrRebootRefused or
	// ErrInstanceNotFound it is of no use to call again.
	Reboot(ctx context.Context, providerID string) error
	// Tag names a registered claim's instance after the claim and its Node, and returns annotations
	// to add to the claim. Once the claim has them, it does nothing and returns none.
	Tag(ctx context.Context, claim *karpv1.NodeClaim) (map[string]string, error)
}

// Launched describes a new instance, for its claim's status, labels and annotations.
type Launched struct {
	ProviderID string
	ImageID    string
	// Labels and Annotations are to be added to the claim, before or with the provider ID.
	Labels      map[string]string
	Annotations map[string]string
	Capacity    corev1.ResourceList
	Allocatable corev1.ResourceList
}

// InstanceState is where an instance is in its life.
type InstanceState string

// The states of an instance that has not terminated.
const (
	InstancePending     InstanceState = "pending"
	InstanceRunning     InstanceState = "running"
	InstanceStopped     InstanceState = "stopped"
	InstanceTerminating InstanceState = "terminating"
)

// Instance is an instance that was launched for this cluster.
type Instance struct {
	ProviderID string
	State      InstanceState
	LaunchTime time.Time
	// Awaited means that a claim without a provider ID may yet take this instance: it is not garbage.
	Awaited bool
	// Failure is why the cloud has ended the instance, unless it was asked to or reclaimed it.
	// Find sets it even where it returns ErrInstanceNotFound.
	Failure string
}
