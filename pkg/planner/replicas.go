package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Owner names a ReplicaSet or a StatefulSet. The ReplicaSets of one Deployment are spread separately,
// as the scheduler does it: the old one's pods are about to go, and must not decide where the new one's stay.
type Owner struct{ Namespace, Kind, Name string }

func (o Owner) String() string { return o.Namespace + "/" + o.Kind + "/" + o.Name }

// ReplicaOf returns the pod's owner, if the pod counts for the default spread.
func ReplicaOf(pod *corev1.Pod) (Owner, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != workload.KindReplicaSet && owner.Kind != workload.KindStatefulSet || !workload.Movable(pod) {
		return Owner{}, false
	}
	return Owner{pod.Namespace, owner.Kind, owner.Name}, true
}

// StatesSpread reports whether the pod has a topology spread of its own, which takes the default's place.
func StatesSpread(pod *corev1.Pod) bool { return len(pod.Spec.TopologySpreadConstraints) > 0 }

// Extent is how widely a workload's replicas lie.
type Extent int

// The extents, from the narrowest.
const (
	OneNode Extent = iota
	OneZone
	SeveralZones
)

// BalancedZones is how many zones a pool needs for none to hold over half of its replicas.
const BalancedZones = 3

// ZoneCeiling is the most of a pool's replicas that one zone should hold.
func ZoneCeiling(replicas int) int { return max(replicas/2, 1) }

// replicaSet is a ReplicaSet or StatefulSet that states no spread, has pods in the input, and has two or more in all.
type replicaSet struct {
	index int
	// pods counts those that run and those to plan for.
	pods int
	// former is its extent before its pods began to leave their nodes. A plan keeps that at any price.
	former Extent
	// lead is its first demand.
	lead *demand
}

// replicas is what the default spread needs to know of an input.
type replicas struct {
	sets []*replicaSet
	// zones are the names of all zones, and zoneSites the sites in each.
	zones     []string
	zoneSites []bitset.Set
	// running counts the replicas of the snapshot, and onHost those of each set on each host.
	running *replicaCounts
	onHost  map[setOnHost]int
}

type setOnHost struct{ set, host int }

// replicaCounts is where replicas are, for each set and each pool.
type replicaCounts struct {
	sets  []setCount
	zones int
	// setZones and poolZones have a row of zones for each set and each pool.
	setZones, poolZones []int
}

type setCount struct {
	pods int
	// node and zone are those of the first pod.
	node, zone int
	extent     Extent
}

func (c *replicaCounts) clone() *replicaCounts {
	return &replicaCounts{slices.Clone(c.sets), c.zones, slices.Clone(c.setZones), slices.Clone(c.poolZones)}
}

func (c *replicaCounts) ofSet(set *replicaSet) []int { return c.setZones[set.index*c.zones:][:c.zones] }

func (c *replicaCounts) ofPool(p *pool) []int { return c.poolZones[p.index*c.zones:][:c.zones] }

// add counts replicas on a node. The set and the pool may each be nil.
func (c *replicaCounts) add(set *replicaSet, p *pool, node, zone, pods int) {
	if p != nil {
		c.ofPool(p)[zone] += pods
	}
	if set == nil {
		return
	}
	count := &c.sets[set.index]
	if count.pods == 0 {
		count.node, count.zone = node, zone
	}
	count.pods, count.extent = count.pods+pods, count.with(node, zone)
	c.ofSet(set)[zone] += pods
}

// with returns the extent that the set would have with a pod on this node.
func (c setCount) with(node, zone int) Extent {
	switch {
	case c.pods > 0 && zone != c.zone:
		return SeveralZones
	case c.pods > 0 && node != c.node:
		return max(c.extent, OneZone)
	}
	return c.extent
}

// spreadsByDefault reports whether the input has replicas to plan for, and a pool that spreads them.
func (s *solver) spreadsByDefault() bool {
	return slices.ContainsFunc(s.demands, func(d *demand) bool { return d.replica }) &&
		slices.ContainsFunc(s.in.Pools, func(p Pool) bool { return p.NodePool.SpreadsByDefault() })
}

// numberZones gives each site its zone, and returns the zones' names.
func (s *solver) numberZones() (names []string) {
	zones := numbering{}
	for _, at := range s.sites {
		if at.zone = zones.of(s.zoneOf(at)); at.zone == len(names) {
			names = append(names, s.zoneOf(at))
		}
	}
	return names
}

// readReplicas finds the sets to spread, and counts the replicas that run.
func (s *solver) readReplicas() {
	r := &replicas{zones: s.numberZones(), onHost: map[setOnHost]int{}}
	s.replicas = r
	for zone := range r.zones {
		r.zoneSites = append(r.zoneSites, s.everywhere.Where(func(at int) bool { return s.sites[at].zone == zone }))
	}
	sets := map[Owner]*replicaSet{}
	for _, d := range s.demands {
		if owner, _ := ReplicaOf(d.group.Pod); d.replica && !StatesSpread(d.group.Pod) && !StatesSpread(d.Pod) {
			if sets[owner] == nil {
				sets[owner] = &replicaSet{index: len(r.sets), lead: d}
				r.sets = append(r.sets, sets[owner])
			}
			d.set = sets[owner]
			d.set.pods += len(d.names)
		}
	}
	r.running = &replicaCounts{sets: make([]setCount, len(r.sets)), zones: len(r.zones),
		setZones: make([]int, len(r.sets)*len(r.zones)), poolZones: make([]int, len(s.pools)*len(r.zones))}
	pools := map[string]*pool{}
	for _, p := range s.pools {
		pools[p.name()] = p
	}
	for _, h := range s.hosts {
		h.pool = pools[h.Node.Node.Labels[karpv1.LabelNodePool]]
		for _, pod := range h.Pods {
			if owner, counts := ReplicaOf(pod); counts {
				set := sets[owner]
				if r.running.add(set, h.pool, h.index, h.site.zone, 1); set != nil {
					set.pods++
					r.onHost[setOnHost{set.index, h.index}]++
				}
			}
		}
	}
	s.readFormerExtents(sets, pools)
	for _, d := range s.demands {
		if d.set != nil && d.set.pods < 2 {
			d.set = nil
		}
	}
}

func (s *solver) readFormerExtents(sets map[Owner]*replicaSet, pools map[string]*pool) {
	zones := numbering{}
	for _, name := range s.replicas.zones {
		zones.of(name)
	}
	counts := slices.Clone(s.replicas.running.sets)
	for n := range s.in.Leaving {
		leaving := &s.in.Leaving[n]
		if !spreadsOn(leaving, pools) {
			continue
		}
		node, zone := len(s.hosts)+n, zones.of(leaving.Node.Labels[corev1.LabelTopologyZone])
		for _, pod := range leaving.Pods {
			// A pod that the drain has evicted already still shows where its successor comes from.
			if owner, _ := ReplicaOf(cluster.Recreated(pod)); sets[owner] != nil {
				count := &counts[sets[owner].index]
				if count.pods == 0 {
					count.node, count.zone = node, zone
				}
				count.pods, count.extent = count.pods+1, count.with(node, zone)
				sets[owner].former = count.extent
			}
		}
	}
}

func spreadsOn(node *cluster.Node, pools map[string]*pool) bool {
	p := pools[node.Node.Labels[karpv1.LabelNodePool]]
	return p == nil || p.spreads
}
