package provision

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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// classWait is how long a plan waits for a new pool's class to be looked up. Without the wait, pods
// that come with their pool would preempt or land in a pool of lower weight.
const classWait = 10 * time.Second

// question is an input for the planner, and what it takes to act on the answer.
type question struct {
	planner.Input
	sites map[string]*site
	// pods holds each group's pods by name.
	pods    map[nodeless.Key]map[string]*corev1.Pod
	changes int64
}

// newQuestion leaves out the nodes that are about to be emptied and removed. As long as such a node is
// in a plan, its zone counts for topology spreads, and pods could never leave a zone.
func (p *Provisioner) newQuestion(sites []*site) *question {
	q := p.newQuestionWithLeaving(sites)
	q.Cluster.Nodes = slices.DeleteFunc(q.Cluster.Nodes, func(n cluster.Node) bool {
		s := q.sites[n.Node.Name]
		return s.leaving && s.claim != nil && len(s.staying) == 0
	})
	return q
}

func (p *Provisioner) newQuestionWithLeaving(sites []*site) *question {
	q := &question{
		sites:   make(map[string]*site, len(sites)),
		pods:    map[nodeless.Key]map[string]*corev1.Pod{},
		changes: p.changes.Load(),
	}
	q.Filters, q.Options = p.filters, p.Planner
	q.Cluster = cluster.Snapshot{DaemonSets: p.currentDaemons().sets, Listers: p.listers}
	nominated := p.ledger.Nominated()
	for _, s := range sites {
		if s.node == nil && s.leaving {
			continue
		}
		q.sites[s.name()] = s
		if s.leaving {
			q.Leaving = append(q.Leaving, cluster.Node{Node: s.node, Pods: s.pods})
		}
		q.Cluster.Nodes = append(q.Cluster.Nodes, withStandIns(p.snapshotOf(s, nominated[s.name()]), s))
	}
	return q
}

// snapshotOf returns a site as the planner is to see it, but for its slots.
func (p *Provisioner) snapshotOf(s *site, nominated []*corev1.Pod) cluster.Node {
	expected := p.expect(s)
	node := cluster.Node{Node: expected.node, Pods: s.pods, PodIndex: s.roster, Requested: s.requested,
		AwaitsDaemons: s.settling, Closed: s.leaving || s.stalled || expected.guessed}
	p.addStorage(&node, s)
	if s.leaving {
		// A pod that is ending must not seem to stand in the way of its own successor.
		goes := func(pod *corev1.Pod) bool { return workload.Movable(pod) || pod.DeletionTimestamp != nil }
		node.Pods, node.Requested = append(slices.DeleteFunc(slices.Clone(s.pods), goes), s.staying...), nil
	} else if len(nominated) > 0 {
		node.Pods, node.Requested = slices.Concat(s.pods, nominated), nil
	}
	return node
}

func withStandIns(node cluster.Node, s *site) cluster.Node {
	if len(s.slots) == 0 || s.leaving || s.stalled {
		return node
	}
	node.Pods = slices.Clone(node.Pods)
	if node.Requested != nil || len(node.Pods) == 0 {
		requested := cluster.Resources{}
		requested.Add(node.Requested, 1)
		node.Requested = requested
	}
	for _, pl := range s.slots {
		if pl.pod == nil {
			continue
		}
		node.Pods = append(node.Pods, slices.Repeat([]*corev1.Pod{pl.pod}, s.open(pl))...)
		if node.Requested != nil {
			node.Requested.Add(pl.requests, s.open(pl))
		}
	}
	return node
}

// ask adds pods of one group to the question.
func (p *Provisioner) ask(q *question, key nodeless.Key, pods []*corev1.Pod) {
	if len(pods) == 0 {
		return
	}
	byName := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		byName[pod.Name] = pod
	}
	names := slices.SortedFunc(maps.Keys(byName), compare.Ordinals)
	q.pods[key] = byName
	q.Groups = append(q.Groups, nodeless.Group{Key: key, Pod: p.AsJudged(byName[names[0]]), Names: names})
}

// pools returns what can be bought. A claim counts against its limits until it is deleted, but for
// the share that its replacements have taken over.
func (p *Provisioner) pools(sites []*site, now time.Time) []planner.Pool {
	used := map[string]cluster.Resources{}
	for _, s := range sites {
		if s.claim == nil || s.draining {
			continue
		}
		pool := s.claim.Labels[karpv1.LabelNodePool]
		if used[pool] == nil {
			used[pool] = cluster.Resources{}
		}
		used[pool].Add(amounts(p.charge(s)), 1)
		if s.moving {
			used[pool].Add(s.ceded, -1)
		}
	}
	all, _ := p.env.Cache.NodePools.List(labels.Everything())
	slices.SortFunc(all, func(a, b *karpv1.NodePool) int { return cmp.Compare(a.Name, b.Name) })
	pools := make([]planner.Pool, len(all))
	for i, pool := range all {
		pools[i] = planner.Pool{NodePool: pool, Used: used[pool.Name].List()}
		pools[i].InstanceTypes, pools[i].Unusable = p.wares(pool, now)
	}
	return pools
}

// amounts converts the charge of one node.
func amounts(charge corev1.ResourceList) cluster.Resources {
	all := cluster.Resources{}
	for name, quantity := range charge {
		all[name] = cluster.Amount(name, quantity)
	}
	all[karpv1.ResourceNodes] = 1
	return all
}

// charge is what a claim counts against its pool's limits: until it is launched, the most that it may.
func (p *Provisioner) charge(s *site) corev1.ResourceList {
	switch {
	case len(s.claim.Status.Capacity) > 0:
		return s.claim.Status.Capacity
	case s.purchase != nil:
		return s.purchase.Charge
	}
	most := corev1.ResourceList{}
	maps.Copy(most, s.claim.Spec.Resources.Requests)
	for _, r := range s.claim.Spec.Requirements {
		if r.Key != corev1.LabelInstanceTypeStable || r.Operator != corev1.NodeSelectorOpIn {
			continue
		}
		for _, name := range r.Values {
			if t := p.instanceType(s.claim, name); t != nil {
				raise(most, t.Capacity)
			}
		}
	}
	return most
}

func raise(most, other corev1.ResourceList) {
	for name, quantity := range other {
		if quantity.Cmp(most[name]) > 0 {
			most[name] = quantity
		}
	}
}

// classesArePending reports whether it is too early to say what the pools can launch.
func (p *Provisioner) classesArePending(now time.Time) bool {
	all, _ := p.env.Cache.NodePools.List(labels.Everything())
	return slices.ContainsFunc(all, func(pool *karpv1.NodePool) bool {
		ref := pool.Spec.Template.Spec.NodeClassRef
		isNew := now.Sub(p.started) < classWait || now.Sub(pool.CreationTimestamp.Time) < classWait
		return isNew && ref.IsEC2NodeClass() && p.env.Cloud.Class(ref.Name).Pending
	})
}

// wares returns a pool's instance types, and why it launches nothing if that is so.
func (p *Provisioner) wares(pool *karpv1.NodePool, now time.Time) (instanceTypes []offering.InstanceType, unusable string) {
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
	instanceTypes, err := p.env.Offerings.TypesOfPool(pool)
	if err != nil {
		return nil, err.Error()
	}
	if r := p.refusals[pool.Name]; now.Before(r.until) && r.generation == pool.Generation {
		return instanceTypes, "its NodeClaims cannot be created: " + r.cause
	}
	delete(p.refusals, pool.Name)
	return instanceTypes, provisioner.LaunchBackoff(pool, now)
}
