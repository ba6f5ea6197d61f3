// Package consolidation is a cluster in virtual time around the real planner, filters and
// consolidation search. It plays a quarter of an hour in seconds, with the timings of the sandbox's replay.
package consolidation

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

const (
	tick = time.Second
	// bootTime includes the wait for the batch to close.
	bootTime     = 33 * time.Second
	podStartTime = 6 * time.Second
	podStopTime  = 2 * time.Second
	// A drain begins leadTime after its move, and takes at least drainTime.
	leadTime, drainTime = 2 * time.Second, 6 * time.Second
	confirmEmpty        = 15 * time.Second
	// slotGrace is how long a slot is kept that no pod needs or takes.
	slotGrace = 10 * time.Second
)

// Epoch is when every cluster begins.
var Epoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Cluster is the simulation. Its exported fields may be changed between calls.
type Cluster struct {
	Pools      []*karpv1.NodePool
	Types      []offering.InstanceType
	DaemonSets []*appsv1.DaemonSet
	Workloads  []*Workload
	Nodes      []*Node
	// OtherScheduler leaves all binding to the default scheduler, which knows nothing of slots.
	OtherScheduler bool
	// DeletionCosts and SpotToSpot are the feature gates. Our own pods have deletion costs without the first.
	DeletionCosts, SpotToSpot bool
	Now                       time.Time
	// Trace, if set, gets a line for each move.
	Trace io.Writer

	Totals
	// Report is that of the last pass.
	Report *consolidate.Report

	filters  *simulator.Filters
	listers  cluster.Listers
	search   *consolidate.Search
	nextPass time.Time
	moves    []*move
	pending  []*Pod
	byUID    map[types.UID]*Pod
	byID     map[workload.ID]*Workload
	records  workload.Records
	// current is the view of the search's pass.
	current *workload.View
	// requested caches what pods request, by the first container, which the pods of a workload share.
	requested map[*corev1.Container]cluster.Resources
	serial    int
	history   trend.History
}

// Totals is what has happened so far.
type Totals struct {
	// Moves are those that were started, and Backfires those that were noticed.
	Moves     []*consolidate.Move
	Backfires []consolidate.Backfire
	// Bought counts the nodes that were launched for pending pods.
	Evictions, Bought int
	// Reevictions are evictions of pods that succeeded an evicted one.
	Reevictions  int
	LastEviction time.Time
	// PendingSeconds is summed over pods.
	PendingSeconds float64
	// Spent is in dollars, and Peak in dollars an hour.
	Spent, Peak float64
	// Searching is the real time that the passes took.
	Searching time.Duration
}

// Workload is a ReplicaSet, and its PodDisruptionBudget if it has one.
type Workload struct {
	// Template has the pods' namespace, and the workload's name.
	Template       *corev1.Pod
	Replicas       int
	MaxUnavailable *int
	// NeverReady keeps the pods that are not Ready yet from becoming so.
	NeverReady bool
	// RunFor, if set, makes it a Job: each pod ends after running so long, and is not replaced.
	RunFor time.Duration

	key  nodeless.Key
	pods []*Pod
	// costs are the pods' deletion costs, as the last pass left them.
	costs map[types.UID]int32
	// missingSuccessors counts the evicted pods that have no successor yet.
	missingSuccessors int
	surplusSince      time.Time
	// lastReplicas is Replicas as the controller last saw it, and grown when that last rose.
	lastReplicas int
	grown        time.Time
}

// Pod is a pod that has not been deleted.
type Pod struct {
	*corev1.Pod
	workload  *Workload
	node      *Node
	readyAt   time.Time
	successor bool
	// outdated is set for a pod that a rollout is to replace.
	outdated bool
}

// Node is a node and its claim, from the launch on.
type Node struct {
	*corev1.Node
	// Claim is nil for a node that is not managed.
	Claim *karpv1.NodeClaim
	Price float64
	// Protected stands for do-not-disrupt.
	Protected bool

	pods      []*Pod
	daemons   []*corev1.Pod
	stopping  []*corev1.Pod
	slots     []slot
	readyAt   time.Time
	lastEvent time.Time
	leaving   bool
	// tainted stands for consolidate.TaintConsolidating.
	tainted bool
	// drainSince is zero until the claim is deleted.
	drainSince time.Time
}

type slot struct {
	workload *Workload
	move     bool
}

// New returns an empty cluster that can launch these types.
func New(ctx context.Context, types []offering.InstanceType, pools ...*karpv1.NodePool) (*Cluster, error) {
	filters, listers, err := simulator.Offline(ctx, simulator.Objects{})
	return &Cluster{Pools: pools, Types: types, Now: Epoch, filters: filters, listers: listers, search: consolidate.NewSearch(),
		requested: map[*corev1.Container]cluster.Resources{}, byID: map[workload.ID]*Workload{}}, err
}

// Add adds a workload whose pods are like this one.
func (c *Cluster) Add(template *corev1.Pod, replicas int) *Workload {
	template.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: template.Name, Controller: new(true)}}
	w := &Workload{Template: template, Replicas: replicas, key: nodeless.KeyOf(template)}
	c.Workloads, c.byID[workload.ControllerID(template)] = append(c.Workloads, w), w
	return w
}

// Launch adds a node that is ready, and runs a new replica of each of the workloads on it.
func (c *Cluster) Launch(pool *karpv1.NodePool, instanceType, zone string, capacityType offering.CapacityType, workloads ...*Workload) (*Node, error) {
	for i := range c.Types {
		t := &c.Types[i]
		if t.Name != instanceType {
			continue
		}
		for _, o := range t.Offerings {
			if o.Zone != zone || o.CapacityType != capacityType {
				continue
			}
			n := c.launch(&planner.Node{Pool: pool, InstanceType: t, Offering: o, Labels: map[string]string{karpv1.LabelNodePool: pool.Name}})
			n.readyAt, n.lastEvent = c.Now, c.Now
			condition.SetTrue(n.Claim, karpv1.ConditionInitialized, c.Now)
			for _, w := range workloads {
				w.Replicas++
				pod := c.create(w)
				c.bind(pod, n)
				pod.readyAt = c.Now
				c.start(pod)
				w.lastReplicas = w.Replicas
			}
			return n, nil
		}
	}
	return nil, fmt.Errorf("%s is not sold in %s as %s", instanceType, zone, capacityType)
}

func (c *Cluster) name(prefix string) string {
	c.serial++
	// The digits are mixed, so that names do not sort by age.
	return fmt.Sprintf("%s-%06x", prefix, c.serial*0x9e3779%(1<<24))
}

func (c *Cluster) launch(planned *planner.Node) *Node {
	name := c.name(planned.Pool.Name)
	n := &Node{Price: planned.Offering.Price, readyAt: c.Now.Add(bootTime), lastEvent: c.Now.Add(bootTime),
		Node: planned.Expected(name)}
	n.Claim = &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: n.Labels, CreationTimestamp: metav1.NewTime(c.Now)}}
	n.Claim.Spec.ExpireAfter, n.Claim.Status.Capacity = planned.Pool.Spec.Template.Spec.ExpireAfter, planned.InstanceType.Capacity
	for _, set := range c.DaemonSets {
		if pod := cluster.DaemonPod(set); cluster.RunsOn(pod, n.Node) {
			pod.Spec.NodeName = name
			n.daemons = append(n.daemons, pod)
		}
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

func (c *Cluster) node(name string) *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

func (c *Cluster) ready(n *Node) bool { return !n.readyAt.After(c.Now) }

// Pods returns the names of the workloads of a node's pods, sorted.
func (n *Node) Pods() []string {
	var names []string
	for _, pod := range n.pods {
		names = append(names, pod.workload.Template.Name)
	}
	slices.Sort(names)
	return names
}

// Pending is how many pods have no node.
func (c *Cluster) Pending() int { return len(c.pending) }

// Cost is in dollars an hour.
func (c *Cluster) Cost() (cost float64) {
	for _, n := range c.Nodes {
		cost += n.Price
	}
	return cost
}

// Busy reports whether a node is on its way in or out.
func (c *Cluster) Busy() bool {
	return slices.ContainsFunc(c.Nodes, func(n *Node) bool { return n.leaving || !c.ready(n) })
}

// Run lets time pass.
func (c *Cluster) Run(ctx context.Context, length time.Duration) error {
	for end := c.Now.Add(length); c.Now.Before(end); c.Now = c.Now.Add(tick) {
		c.age()
		c.drain()
		c.scale()
		if err := c.schedule(ctx); err != nil {
			return err
		}
		c.removeEmpty()
		if err := c.consolidate(ctx); err != nil {
			return err
		}
		c.PendingSeconds += float64(len(c.pending)) * tick.Seconds()
		c.Peak, c.Spent = max(c.Peak, c.Cost()), c.Spent+c.Cost()*tick.Hours()
	}
	return nil
}

func (c *Cluster) age() {
	for _, n := range c.Nodes {
		for _, pod := range n.pods {
			c.start(pod)
		}
		n.stopping = slices.DeleteFunc(n.stopping, func(pod *corev1.Pod) bool {
			gone := !pod.DeletionTimestamp.After(c.Now)
			if gone {
				c.history.Remove(types.NamespacedName{Name: pod.Name}, false, c.Now)
			}
			return gone
		})
		if n.Claim != nil && n.readyAt.Equal(c.Now) {
			condition.SetTrue(n.Claim, karpv1.ConditionInitialized, c.Now)
		}
	}
}

// view returns a node as a scheduler sees it, or with held as a plan does.
func (n *Node) view(held bool) cluster.Node {
	view := cluster.Node{Node: n.Node, Closed: n.leaving, Pods: slices.Concat(n.daemons, n.stopping)}
	if !held || !n.leaving {
		for _, pod := range n.pods {
			view.Pods = append(view.Pods, pod.Pod)
		}
	}
	if held {
		for _, s := range n.slots {
			view.Pods = append(view.Pods, s.workload.Template)
		}
	}
	return view
}

func (c *Cluster) snapshot() planner.Input {
	in := planner.Input{Filters: c.filters, Cluster: cluster.Objects{DaemonSets: c.DaemonSets, Listers: c.listers}}
	used := map[string]cluster.Resources{}
	for _, pool := range c.Pools {
		used[pool.Name] = cluster.Resources{}
	}
	for _, n := range c.Nodes {
		view := n.view(true)
		view.Requested = cluster.Resources{}
		for _, pod := range view.Pods {
			view.Requested.Add(c.requests(pod), 1)
		}
		in.Cluster.Nodes = append(in.Cluster.Nodes, view)
		if n.Claim != nil && !n.leaving {
			for name, quantity := range n.Claim.Status.Capacity {
				used[n.Labels[karpv1.LabelNodePool]][name] += cluster.Amount(name, quantity)
			}
			used[n.Labels[karpv1.LabelNodePool]][karpv1.ResourceNodes]++
		}
	}
	for _, pool := range c.Pools {
		in.Pools = append(in.Pools, planner.Pool{NodePool: pool, InstanceTypes: c.Types, Used: used[pool.Name].List()})
	}
	return in
}

// place records in the history that a pod of the workload has a node or a slot.
func (c *Cluster) place(name string, w *Workload, n *Node) {
	c.history.Place(types.NamespacedName{Name: name}, n.Labels[karpv1.LabelNodePool], trend.LoadOf(cluster.Requests(w.Template)), c.Now)
}

func (c *Cluster) requests(pod *corev1.Pod) cluster.Resources {
	key := &pod.Spec.Containers[0]
	if c.requested[key] == nil {
		c.requested[key] = cluster.Requests(pod)
	}
	return c.requested[key]
}
