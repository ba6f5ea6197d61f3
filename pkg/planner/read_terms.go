package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// termReader turns topology spread constraints, pod affinities and host ports into the problem's terms and
// counters. read makes them, and count gives them their values once the templates are known.
type termReader struct {
	snapshot cluster.Objects
	problem  *model.Problem
	used     labelUse

	// byID finds an equal counter, and bySelector the counters that may select a pod.
	byID       map[string]*model.Counter
	bySelector cluster.SelectorIndex[*model.Counter]
	// byClaim has the counters for volume claims that several pods share.
	byClaim map[string]*model.Counter
	// scopes is indexed by counter.
	scopes []spreadScope
	// exclusions caches the results of exclusionsOf.
	exclusions map[*corev1.Pod][]*model.Counter
	// usesHostPorts is set if some group has a host port. If none has, those of other pods do not matter.
	usesHostPorts bool
}

// spreadScope says on which nodes a topology spread constraint counts pods. The zero value is all nodes.
type spreadScope struct {
	// owner has the constraint.
	owner *model.Group
	// honorAffinity and honorTaints are its nodeAffinityPolicy and nodeTaintsPolicy.
	honorAffinity, honorTaints bool
	// keys must all be on the node. They are the topology keys of the owner's required constraints.
	keys []string
}

func (s spreadScope) id() string {
	if s.owner == nil {
		return ""
	}
	return fmt.Sprint(s.honorAffinity, s.honorTaints, s.keys, nodeSelectionID(s.owner.Pod))
}

func newTermReader(snapshot cluster.Objects, problem *model.Problem, used labelUse) *termReader {
	return &termReader{
		snapshot: snapshot, problem: problem, used: used,
		byID: map[string]*model.Counter{}, byClaim: map[string]*model.Counter{}, exclusions: map[*corev1.Pod][]*model.Counter{},
	}
}

// read gives the groups their terms. It also makes counters for the anti-affinities and host ports of the
// pods that run, or that DaemonSets will bring, since those keep the groups' pods away.
func (r *termReader) read(groups []*groupReading, ignorePreferences bool) {
	for _, g := range groups {
		r.readSpreads(g.Group, ignorePreferences)
		r.readRequired(g.Group)
		if !ignorePreferences {
			r.readPreferred(g.Group)
		}
	}
	r.readSharedClaims(groups)

	r.usesHostPorts = slices.ContainsFunc(r.problem.Counters, func(c *model.Counter) bool { return c.Kind == model.HostPort })
	for _, daemon := range r.problem.Daemons {
		r.exclusionsOf(daemon.Pod)
	}
	exclusions := cluster.NewBySignature(r.exclusionsOf)
	for i := range r.snapshot.Nodes {
		for range exclusions.On(&r.snapshot.Nodes[i]) {
			// Asking for a pod's exclusions makes their counters.
			continue
		}
	}
}

// counterFor returns the problem's counter that equals c in this scope, adding it if there is none.
func (r *termReader) counterFor(c model.Counter, scope spreadScope) *model.Counter {
	id := counterID(c, scope)
	if r.byID[id] == nil {
		c.ID = len(r.problem.Counters)
		r.byID[id], r.problem.Counters, r.scopes = &c, append(r.problem.Counters, &c), append(r.scopes, scope)
		if len(c.Selectors) > 0 {
			r.bySelector.Add(c.Selectors[0], &c)
		}
		if !c.ByHostname() {
			r.used.add(anyValue(c.Key))
		}
	}
	return r.byID[id]
}

func counterID(c model.Counter, scope spreadScope) string {
	parts := []string{strconv.Itoa(int(c.Kind)), strconv.FormatBool(c.Preferred), c.Key, c.Name, c.SparedLabel, scope.id()}
	for _, selector := range c.Selectors {
		parts = append(parts, selector.ID())
	}
	return strings.Join(parts, "|")
}

// addTerm gives the group a term that counts on all nodes.
func (r *termReader) addTerm(g *model.Group, c model.Counter) {
	g.Terms = append(g.Terms, &model.Term{Counter: r.counterFor(c, spreadScope{})})
}

func (r *termReader) readSpreads(g *model.Group, ignorePreferences bool) {
	constraints := g.Pod.Spec.TopologySpreadConstraints
	for i := range constraints {
		constraint := &constraints[i]
		c := model.Counter{
			Kind: model.TopologySpread, Key: constraint.TopologyKey, Preferred: constraint.WhenUnsatisfiable == corev1.ScheduleAnyway,
			Selectors: []cluster.PodSelector{cluster.SpreadSelector(g.Pod, constraint)},
		}
		if c.Preferred && ignorePreferences {
			continue
		}
		var scope spreadScope
		if !c.ByHostname() {
			scope = spreadScope{
				owner:         g,
				honorAffinity: ptr.Deref(constraint.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor,
				honorTaints:   ptr.Deref(constraint.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor,
			}
			for _, other := range constraints {
				if !c.Preferred && other.WhenUnsatisfiable == corev1.DoNotSchedule && other.TopologyKey != corev1.LabelHostname {
					scope.keys = append(scope.keys, other.TopologyKey)
				}
			}
		}
		g.Terms = append(g.Terms, &model.Term{
			Counter: r.counterFor(c, scope), MaxSkew: int(constraint.MaxSkew), MinDomains: int(ptr.Deref(constraint.MinDomains, 1)),
		})
	}
}

// readRequired reads the group's required pod affinities and anti-affinities, and its host ports.
func (r *termReader) readRequired(g *model.Group) {
	affinities, _ := cluster.RequiredAffinity(g.Pod)
	// The scheduler counts only the pods that match all of the required affinity terms.
	var selectors []cluster.PodSelector
	for i := range affinities {
		selectors = append(selectors, cluster.AffinitySelector(g.Pod, &affinities[i]))
	}
	for _, t := range affinities {
		r.addTerm(g, model.Counter{Kind: model.Affinity, Key: t.TopologyKey, Selectors: selectors})
	}
	for _, c := range exclusiveCounters(g.Pod) {
		r.addTerm(g, c)
	}
}

// readPreferred reads the group's preferred pod affinities and anti-affinities, each the lightest first.
func (r *termReader) readPreferred(g *model.Group) {
	if g.Pod.Spec.Affinity == nil {
		return
	}
	add := func(kind model.TermKind, terms []corev1.WeightedPodAffinityTerm) {
		terms = slices.Clone(terms)
		slices.SortStableFunc(terms, func(a, b corev1.WeightedPodAffinityTerm) int { return int(a.Weight - b.Weight) })
		for i := range terms {
			c := affinityCounter(kind, g.Pod, &terms[i].PodAffinityTerm)
			c.Preferred = true
			r.addTerm(g, c)
		}
	}
	if a := g.Pod.Spec.Affinity.PodAffinity; a != nil {
		add(model.Affinity, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := g.Pod.Spec.Affinity.PodAntiAffinity; a != nil {
		add(model.AntiAffinity, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

// readSharedClaims gives the pods that share an unprovisioned volume an affinity to each other's zone. The
// first of them decides the zone for all, and the filters cannot see that.
func (r *termReader) readSharedClaims(groups []*groupReading) {
	users := map[string]int{}
	for _, g := range groups {
		for _, claim := range g.unprovisionedClaims {
			users[claim] += len(g.Names)
		}
	}
	for _, g := range groups {
		for _, claim := range g.unprovisionedClaims {
			if users[claim] > 1 {
				r.byClaim[claim] = r.counterFor(model.Counter{Kind: model.Affinity, Key: sharedClaimTopology(g.Pod, r.snapshot.Listers), Name: claim}, spreadScope{})
				g.Terms = append(g.Terms, &model.Term{Counter: r.byClaim[claim]})
			}
		}
	}
}

// exclusionsOf returns the counters of the pods that a running pod, or a DaemonSet's, keeps away.
func (r *termReader) exclusionsOf(pod *corev1.Pod) []*model.Counter {
	if _, antiAffinities := cluster.RequiredAffinity(pod); len(antiAffinities) == 0 && !r.usesHostPorts {
		return nil
	}
	if r.exclusions[pod] == nil {
		for _, c := range exclusiveCounters(pod) {
			r.exclusions[pod] = append(r.exclusions[pod], r.counterFor(c, spreadScope{}))
		}
	}
	return r.exclusions[pod]
}

// exclusiveCounters describes a counter for each required anti-affinity of the pod, and for each host port
// that it needs to itself.
func exclusiveCounters(pod *corev1.Pod) (counters []model.Counter) {
	_, antiAffinities := cluster.RequiredAffinity(pod)
	for i := range antiAffinities {
		counters = append(counters, affinityCounter(model.AntiAffinity, pod, &antiAffinities[i]))
	}
	for _, port := range hostPorts(pod) {
		if port.exclusive {
			counters = append(counters, port.counter())
		}
	}
	return counters
}

func affinityCounter(kind model.TermKind, owner *corev1.Pod, t *corev1.PodAffinityTerm) model.Counter {
	c := model.Counter{Kind: kind, Key: t.TopologyKey}
	if kind == model.AntiAffinity && c.ByHostname() {
		t, c.SparedLabel = cluster.WithoutOwnValue(owner, t)
	}
	c.Selectors = []cluster.PodSelector{cluster.AffinitySelector(owner, t)}
	return c
}

// portUse is a pod's use of a host port. A pod that binds the port on all addresses needs "80/TCP" to itself.
// One that binds it on one address needs "10.0.0.1:80/TCP" to itself, and shares "80/TCP" with others like it.
type portUse struct {
	name      string
	exclusive bool
}

func (u portUse) counter() model.Counter {
	return model.Counter{Kind: model.HostPort, Key: corev1.LabelHostname, Name: u.name}
}

// hostPorts returns the uses of the pod's containers and sidecars, each name once.
func hostPorts(pod *corev1.Pod) []portUse {
	var uses []portUse
	add := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if port.HostPort <= 0 {
				continue
			}
			name := fmt.Sprintf("%d/%s", port.HostPort, cmp.Or(port.Protocol, corev1.ProtocolTCP))
			if port.HostIP == "" || port.HostIP == "0.0.0.0" {
				uses = append(uses, portUse{name, true})
			} else {
				uses = append(uses, portUse{name, false}, portUse{port.HostIP + ":" + name, true})
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			add(c)
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	slices.SortFunc(uses, func(a, b portUse) int {
		return cmp.Or(strings.Compare(a.name, b.name), compare.Bools(b.exclusive, a.exclusive))
	})
	return slices.CompactFunc(uses, func(a, b portUse) bool { return a.name == b.name })
}
