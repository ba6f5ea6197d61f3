package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// classTimeout is how long plans wait for a new or edited node class to be resolved. Without the wait,
	// the pods of its pools would preempt, or land in a pool of lower weight.
	// The class's resolution ends the wait. The timeout is for a cloud that does not answer.
	classTimeout = 10 * time.Second
	// firstClassTimeout is that time for a new leader, which has to look up every class and first the region's prices.
	// The cloud itself gives up on those after a minute. A class whose lookup fails gets no more than classTimeout.
	firstClassTimeout = 90 * time.Second
	// createErrorBackoff is how long a pool is not used after the API server has rejected one of its claims.
	createErrorBackoff = 30 * time.Second
)

// createError is why the API server would not create a claim for one generation of a pool.
type createError struct {
	cause      string
	generation int64
	until      time.Time
}

// classGeneration is a node class as one edit has left it.
type classGeneration struct {
	name       string
	generation int64
}

// Pools returns what each pool can launch, and how much of its limits the nodes use. A claim counts
// until it is deleted, except for the share that its replacements have taken over.
func (l Locked) Pools(nodes []*Node, now time.Time) []planner.Pool {
	used := map[string]cluster.Resources{}
	for _, n := range nodes {
		if n.Claim == nil || n.Phase == Draining {
			continue
		}
		pool := n.Claim.Labels[karpv1.LabelNodePool]
		if used[pool] == nil {
			used[pool] = cluster.Resources{}
		}
		addUsage(used[pool], n.Charge())
		if n.Phase == Moving {
			used[pool].Add(n.Move.Ceded, -1)
		}
	}
	all, _ := l.c.env.Cache.NodePools.List(labels.Everything()) // Listers return no errors.
	slices.SortFunc(all, func(a, b *karpv1.NodePool) int { return cmp.Compare(a.Name, b.Name) })
	pools := make([]planner.Pool, len(all))
	for i, pool := range all {
		pools[i] = planner.Pool{NodePool: pool, Used: used[pool.Name].List()}
		pools[i].InstanceTypes, pools[i].Unusable = l.InstanceTypes(pool, now)
	}
	return pools
}

// InstanceTypes returns a pool's instance types, and why it launches nothing if that is so.
func (l Locked) InstanceTypes(pool *karpv1.NodePool, now time.Time) (instanceTypes []offering.InstanceType, unusable string) {
	ref := pool.Spec.Template.Spec.NodeClassRef
	switch {
	case pool.DeletionTimestamp != nil:
		return nil, "it is being deleted"
	case !ref.IsEC2NodeClass():
		return nil, fmt.Sprintf("its node class is a %s of %s, which another controller serves", ref.Kind, ref.Group)
	case pool.Spec.Replicas != nil:
		return nil, "it has spec.replicas, so it does not grow for pods"
	}
	if errs := pool.Validate(); len(errs) > 0 {
		return nil, "it is invalid: " + errs.ToAggregate().Error()
	}
	instanceTypes, err := l.c.env.Offerings.TypesOfPool(pool)
	if err != nil {
		return nil, err.Error()
	}
	if last := l.c.createErrors[pool.Name]; now.Before(last.until) && last.generation == pool.Generation {
		return instanceTypes, "its NodeClaims cannot be created: " + last.cause
	}
	delete(l.c.createErrors, pool.Name)
	return instanceTypes, provisioner.LaunchBackoff(pool, now)
}

// ClassesPending reports whether it is too early to say what the pools can launch.
func (l Locked) ClassesPending(now time.Time) bool {
	all, _ := l.c.env.Cache.NodePools.List(labels.Everything()) // Listers return no errors.
	pendingSince, awaited := map[classGeneration]time.Time{}, false
	isNewLeader := l.c.syncedAt.IsZero() || now.Sub(l.c.syncedAt) < firstClassTimeout
	for _, pool := range all {
		ref := pool.Spec.Template.Spec.NodeClassRef
		if status := l.c.env.Cloud.Class(ref.Name); ref.IsEC2NodeClass() && status.Pending {
			class := classGeneration{ref.Name, status.Generation}
			pendingSince[class] = cmp.Or(l.c.classesPendingSince[class], now)
			awaited = awaited || now.Sub(pendingSince[class]) < classTimeout || isNewLeader && !status.LookupFailed
		}
	}
	l.c.classesPendingSince = pendingSince
	return awaited
}

// ClassesPending implements provisioner.Room.
func (c *Cluster) ClassesPending() bool {
	l := c.Lock()
	defer l.Unlock()
	return l.ClassesPending(time.Now())
}

// Charge is what the node's claim counts against its pool's limits. Until it is launched, that is the most that it may.
func (n *Node) Charge() corev1.ResourceList {
	switch {
	case len(n.Claim.Status.Capacity) > 0:
		return n.Claim.Status.Capacity
	case n.Purchase != nil:
		return n.Purchase.Charge
	}
	charge := corev1.ResourceList{}
	maps.Copy(charge, n.Claim.Spec.Resources.Requests)
	for _, r := range n.Claim.Spec.Requirements {
		if r.Key != corev1.LabelInstanceTypeStable || r.Operator != corev1.NodeSelectorOpIn {
			continue
		}
		for _, name := range r.Values {
			if t := n.findInstanceType(name); t != nil {
				raiseTo(charge, t.Capacity)
			}
		}
	}
	return charge
}

func raiseTo(resources, floor corev1.ResourceList) {
	for name, quantity := range floor {
		if quantity.Cmp(resources[name]) > 0 {
			resources[name] = quantity
		}
	}
}

// Usage returns how much of a pool's limits one node with this charge uses, the limit on nodes included.
func Usage(charge corev1.ResourceList) cluster.Resources {
	usage := cluster.Resources{}
	addUsage(usage, charge)
	return usage
}

func addUsage(used cluster.Resources, charge corev1.ResourceList) {
	for name, quantity := range charge {
		if name != karpv1.ResourceNodes {
			used[name] += cluster.Amount(name, quantity)
		}
	}
	used[karpv1.ResourceNodes]++
}
