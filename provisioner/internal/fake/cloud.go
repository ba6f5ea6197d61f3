package fake

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// The one instance type, its zone unless a claim requires another, and how long an instance takes to come and to go.
const (
	InstanceType = "m6i.large"
	Zone         = "us-east-1a"
	BootTime     = 30 * time.Second
	ShutdownTime = 3 * time.Second
)

// GPUReady is a node condition that calls for repair after 10 minutes. A reboot may clear it if its reason is Transient.
const GPUReady corev1.NodeConditionType = "GPUReady"

var transientFault = regexp.MustCompile("^Transient$")

// Behaviour is what a test can change about the cloud.
type Behaviour struct {
	Class cloud.ClassStatus
	// Drift is the result for the claims that exist when it is set. Later ones have not drifted.
	Drift cloud.Drift
	Types []offering.InstanceType
	// Launch, if set, is called before each launch and may fail it or hang.
	Launch func(context.Context, *karpv1.NodeClaim) error
	// Boot, if set, changes a Node before it joins, and may keep it from joining.
	Boot                                       func(*corev1.Node) (joins bool)
	TypesErr, ListErr, TerminateErr, RebootErr error
	// Rebooted, if set, changes a Node as it comes back from a reboot, and may keep it from coming back.
	Rebooted func(*corev1.Node) (returns bool)
	// Reservation, if set, is the capacity reservation that all instances are launched into.
	Reservation string
	// Failure, if set, is why the cloud says that it ended any instance that is terminating or gone.
	Failure string
	// Unlisted hides all instances from List, as eventual consistency can.
	Unlisted     bool
	StatusChecks []cloud.Interruption
}

type instance struct {
	cloud.Instance
	claim      types.UID
	terminated time.Time
	reboots    int
}

func (i *instance) gone() bool {
	return !i.terminated.IsZero() && time.Since(i.terminated) >= ShutdownTime
}

// Cloud is a cloud.Provider in memory.
type Cloud struct {
	world *World
	Queue *Queue

	mu        sync.Mutex
	behaviour Behaviour
	changed   time.Time
	instances []*instance
	watchers  []func(string)
	avoided   map[string]bool
}

func newCloud(w *World) *Cloud {
	return &Cloud{world: w, Queue: newQueue(), avoided: map[string]bool{}, behaviour: Behaviour{
		Class: cloud.ClassStatus{Exists: true, Ready: true, Generation: 1},
		Drift: cloud.Drift{Known: true},
		Types: []offering.InstanceType{{Name: InstanceType, Offerings: []offering.Offering{{Zone: Zone, CapacityType: offering.Spot}}}},
	}}
}

// Set changes the cloud's behaviour.
func (c *Cloud) Set(change func(*Behaviour)) {
	c.mu.Lock()
	change(&c.behaviour)
	c.changed = time.Now()
	watchers := c.watchers
	c.mu.Unlock()
	for _, notify := range watchers {
		notify(classRef.Name)
	}
}

func (c *Cloud) now() Behaviour {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.behaviour
}

// Stray starts an instance that no claim has asked for.
func (c *Cloud) Stray(awaited bool) (providerID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stray := c.add("none")
	stray.Awaited = awaited
	return stray.ProviderID
}

func (c *Cloud) add(claim types.UID) *instance {
	added := &instance{claim: claim, Instance: cloud.Instance{
		ProviderID: fmt.Sprintf("aws:///%s/i-%d", Zone, len(c.instances)), State: cloud.InstanceRunning, LaunchTime: time.Now(),
	}}
	c.instances = append(c.instances, added)
	return added
}

// Counts returns how many instances there have been, and how many have not been told to terminate.
func (c *Cloud) Counts() (launched, running int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range c.instances {
		if i.terminated.IsZero() {
			running++
		}
	}
	return len(c.instances), running
}

// TerminatedAt is zero for an instance that has not been told to terminate.
func (c *Cloud) TerminatedAt(providerID string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instances[slices.IndexFunc(c.instances, func(i *instance) bool { return i.ProviderID == providerID })].terminated
}

// Avoided reports whether the cloud was told that the claim is losing its offering.
func (c *Cloud) Avoided(claimName string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.avoided[claimName]
}

// Launch implements cloud.Provider.
func (c *Cloud) Launch(ctx context.Context, claim *karpv1.NodeClaim, _ *overlay.Layer) (*cloud.Launched, error) {
	if launch := c.now().Launch; launch != nil {
		if err := launch(ctx, claim); err != nil {
			return nil, err
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	capacity := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("8Gi")}
	if sized := offering.Find(c.now().Types, InstanceType); sized != nil && sized.Capacity != nil {
		capacity = sized.Capacity
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	started := c.find(claim)
	if started == nil {
		started = c.add(claim.UID)
		time.AfterFunc(BootTime, func() { c.boot(started.ProviderID, capacity) })
	}
	launched := &cloud.Launched{
		ProviderID: started.ProviderID, ImageID: "ami-1", Capacity: capacity, Allocatable: capacity,
		Labels: map[string]string{corev1.LabelInstanceTypeStable: InstanceType, corev1.LabelTopologyZone: Zone, karpv1.LabelCapacityType: karpv1.CapacityTypeSpot},
	}
	for _, r := range claim.Spec.Requirements {
		if r.Key == corev1.LabelTopologyZone && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			launched.Labels[r.Key] = r.Values[0]
		}
	}
	if c.behaviour.Reservation != "" {
		launched.Labels[awsv1.LabelCapacityReservationID] = c.behaviour.Reservation
	}
	return launched, nil
}

func (c *Cloud) boot(providerID string, capacity corev1.ResourceList) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-" + cloud.InstanceID(providerID)},
		Spec:       corev1.NodeSpec{ProviderID: providerID, Taints: []corev1.Taint{karpv1.TaintUnregistered}},
		Status:     corev1.NodeStatus{Capacity: capacity.DeepCopy(), Allocatable: capacity.DeepCopy()},
	}
	Ready(corev1.ConditionTrue)(node)
	if boot := c.now().Boot; (boot == nil || boot(node)) && c.TerminatedAt(providerID).IsZero() {
		// A node whose name is taken fails to join, as a real one does.
		_ = c.world.api.create(node)
	}
}

func (c *Cloud) find(claim *karpv1.NodeClaim) *instance {
	for _, i := range c.instances {
		if (i.claim == claim.UID || i.ProviderID == claim.Status.ProviderID) && !i.gone() {
			return i
		}
	}
	return nil
}

// Find implements cloud.Provider.
func (c *Cloud) Find(_ context.Context, claim *karpv1.NodeClaim) (cloud.Instance, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if found := c.find(claim); found != nil {
		instance := found.Instance
		if instance.State == cloud.InstanceTerminating {
			instance.Failure = c.behaviour.Failure
		}
		return instance, nil
	}
	return cloud.Instance{Failure: c.behaviour.Failure}, cloud.ErrInstanceNotFound
}

// List implements cloud.Provider.
func (c *Cloud) List(context.Context) ([]cloud.Instance, error) {
	launching := map[types.UID]bool{}
	for _, claim := range List[*karpv1.NodeClaim](c.world) {
		launching[claim.UID] = claim.Status.ProviderID == ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var live []cloud.Instance
	for _, i := range c.instances {
		if !i.gone() && !c.behaviour.Unlisted && c.behaviour.ListErr == nil {
			listed := i.Instance
			listed.Awaited = listed.Awaited || launching[i.claim]
			live = append(live, listed)
		}
	}
	return live, c.behaviour.ListErr
}

// Terminate implements cloud.Provider.
func (c *Cloud) Terminate(ctx context.Context, providerID string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.find(&karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ProviderID: providerID}})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.behaviour.TerminateErr != nil:
		return c.behaviour.TerminateErr
	case found == nil:
		return cloud.ErrInstanceNotFound
	case found.terminated.IsZero():
		found.terminated, found.State = time.Now(), cloud.InstanceTerminating
	}
	return nil
}

// Reboot implements cloud.Provider. The node is back after BootTime, with a new boot ID.
func (c *Cloud) Reboot(ctx context.Context, providerID string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.find(&karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ProviderID: providerID}})
	if err := cmp.Or(ctx.Err(), c.behaviour.RebootErr); err != nil {
		return err
	} else if found == nil {
		return cloud.ErrInstanceNotFound
	}
	found.reboots++
	bootID := fmt.Sprint("boot-", found.reboots)
	time.AfterFunc(BootTime, func() {
		rebooted := c.now().Rebooted
		// The node may be gone by now.
		_ = edit(c.world, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-" + cloud.InstanceID(providerID)}}, func(node *corev1.Node) {
			if rebooted == nil || rebooted(node) {
				node.Status.NodeInfo.BootID = bootID
			}
		})
	})
	return nil
}

// Reboots counts the reboots of all instances.
func (c *Cloud) Reboots() (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range c.instances {
		count += i.reboots
	}
	return count
}

// Tag implements cloud.Provider.
func (c *Cloud) Tag(context.Context, *karpv1.NodeClaim) (map[string]string, error) {
	return map[string]string{"tagged": "true"}, nil
}

// Drift implements cloud.Provider.
func (c *Cloud) Drift(claim *karpv1.NodeClaim) cloud.Drift {
	c.mu.Lock()
	defer c.mu.Unlock()
	if found := c.find(claim); found != nil && !found.LaunchTime.Before(c.changed) {
		return cloud.Drift{Known: true}
	}
	return c.behaviour.Drift
}

// OnChange implements cloud.Provider.
func (c *Cloud) OnChange(notify func(string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, notify)
}

// Interrupted implements cloud.Provider.
func (c *Cloud) Interrupted(claim *karpv1.NodeClaim, _ cloud.InterruptionKind) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.avoided[claim.Name] = true
}

// InstanceTypes implements cloud.Provider.
func (c *Cloud) InstanceTypes(string) ([]offering.InstanceType, error) {
	now := c.now()
	return now.Types, now.TypesErr
}

// StatusChecks implements cloud.Provider.
func (c *Cloud) StatusChecks(context.Context) ([]cloud.Interruption, error) {
	return c.now().StatusChecks, nil
}

// RepairPolicies implements cloud.Provider.
func (c *Cloud) RepairPolicies() []cloud.RepairPolicy {
	return []cloud.RepairPolicy{
		{Condition: corev1.NodeReady, Status: corev1.ConditionFalse, Toleration: 30 * time.Minute},
		{Condition: GPUReady, Status: corev1.ConditionFalse, Toleration: 10 * time.Minute, Rebootable: transientFault},
	}
}

// DefaultSchedulerScoring implements cloud.Classes.
func (*Cloud) DefaultSchedulerScoring() cluster.ResourceScoring { return cluster.ResourceScoring{} }

// ClassLabel implements cloud.Provider.
func (c *Cloud) ClassLabel() string { return karpv1.NodeClassLabel(classRef) }

// Class implements cloud.Provider.
func (c *Cloud) Class(string) cloud.ClassStatus { return c.now().Class }

// Interruptions implements cloud.Provider.
func (c *Cloud) Interruptions() cloud.Queue { return c.Queue }

// Observe implements cloud.Provider.
func (c *Cloud) Observe(*karpv1.NodeClaim, *corev1.Node) {}

// Run implements cloud.Provider.
func (c *Cloud) Run(context.Context) {}
