package planner

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Lists in a reason are cut to these lengths, so that it fits in an event.
const (
	mostPoolsNamed  = 5
	mostValuesNamed = 6
)

// stage is how far a pod got with a pool. The pools that it got furthest with are named first.
type stage int

const (
	notSelected stage = iota
	poolUnusable
	screenedOut
	// selectedButUnusable is nearer than any pool that the pod rules out.
	selectedButUnusable
	tooLarge
	soldOut
	outOfPlace
	overLimit
	refusedBefore
)

type finding struct {
	stage stage
	pool  *pool
	text  string
}

// explainer says why pods were left out.
type explainer struct {
	*purchase
	screened map[screenedKey]finding
	roomiest map[*site][]*launch
}

type screenedKey struct {
	screening *screening
	pool      *pool
}

func newExplainer(p *purchase) *explainer {
	return &explainer{purchase: p, screened: map[screenedKey]finding{}, roomiest: map[*site][]*launch{}}
}

func (e *explainer) reason(d *demand) (string, []Objection) {
	if d.refusal != "" {
		return abridge(d.refusal), nil
	}
	if len(e.pools) == 0 {
		return "there is no NodePool", nil
	}
	findings := make([]finding, len(e.pools))
	for n, p := range e.pools {
		stage, text := e.examine(d, p)
		findings[n] = finding{stage, p, abridge(text)}
	}
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(b.stage, a.stage) })
	var parts []string
	for _, f := range findings[:min(len(findings), mostPoolsNamed)] {
		parts = append(parts, fmt.Sprintf("NodePool %s: %s", f.pool.name(), f.text))
	}
	if more := len(findings) - mostPoolsNamed; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more NodePools", more))
	}
	objections := make([]Objection, len(findings))
	for n, f := range findings {
		objections[n] = Objection{f.pool.name(), f.text}
	}
	return strings.Join(parts, "; "), objections
}

func (e *explainer) examine(d *demand, p *pool) (stage, string) {
	if p.Unusable != "" && p.isSelectedBy(d.mentioned) {
		return selectedButUnusable, p.Unusable
	} else if p.Unusable != "" {
		return poolUnusable, p.Unusable
	}
	var sites []*site
	for _, at := range p.sites {
		if d.screening.allowed.Has(at.id) {
			sites = append(sites, at)
		}
	}
	if len(sites) == 0 {
		id := screenedKey{d.screening, p}
		f, known := e.screened[id]
		if !known {
			f.stage, f.text = objection(d, p)
			e.screened[id] = f
		}
		return f.stage, f.text
	}
	if reason := d.refusingPools[p.name()]; reason != "" {
		return refusedBefore, reason
	}
	if miss := e.nearestMiss(d.size, sites); miss != "" {
		return tooLarge, miss
	}
	sites = slices.DeleteFunc(sites, func(at *site) bool { return e.cheapestOn(at, d.size) == nil })
	if len(sites) == 0 {
		return soldOut, unavailability(d, p)
	}
	return e.examineOffer(d, p, sites)
}

// isSelectedBy reports whether a requirement names the pool, its class or one of its template's labels.
func (p *pool) isSelectedBy(requirements []karpv1.Requirement) bool {
	own := p.NodePool.OwnLabels()
	return slices.ContainsFunc(requirements, func(r karpv1.Requirement) bool {
		value, set := own[r.Key]
		return set && r.Operator == corev1.NodeSelectorOpIn && slices.Contains(r.Values, value)
	})
}

// objection explains why no node of the pool passed the filters.
func objection(d *demand, p *pool) (stage, string) {
	if len(p.sites) == 0 {
		return screenedOut, emptiness(p)
	}
	reached, text := screenedOut, d.screening.objections[d.screening.verdict[p.sites[0].id]]
	if unmet := unmetLabel(d, p); unmet != "" {
		reached, text = notSelected, text+": "+unmet
	}
	if taint, blocked := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), p.sites[0].node.Spec.Taints, d.Pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true); blocked {
		text = "the pod does not tolerate its taint " + taint.ToString()
	}
	return reached, text
}

// unmetLabel names a label that the pod asks for and no node of the pool has, or returns "".
func unmetLabel(d *demand, p *pool) string {
	for _, r := range d.mentioned {
		values := map[string]bool{}
		if !slices.ContainsFunc(p.sites, func(at *site) bool {
			value, ok := at.node.Labels[r.Key]
			if ok {
				values[value] = true
			}
			return requirement.Allows(r, value, ok)
		}) {
			if len(values) == 0 || r.Key == corev1.LabelHostname {
				return fmt.Sprintf("the pod needs %s, and the pool sets no such label", requirement.Text(r))
			}
			return fmt.Sprintf("the pod needs %s, and the pool offers %s", requirement.Text(r), someOf(values))
		}
	}
	return ""
}

func someOf(values map[string]bool) string {
	names := slices.Sorted(maps.Keys(values))
	if more := len(names) - mostValuesNamed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostValuesNamed], ", "), more)
	}
	return strings.Join(names, ", ")
}

// emptiness names the requirement that leaves a pool nothing to launch.
func emptiness(p *pool) string {
	if len(p.catalog.machines) == 0 {
		return "its node class has no instance types"
	}
	for n, r := range p.cloud {
		soFar := p.cloud[:n+1]
		if !slices.ContainsFunc(p.catalog.machines, func(m machine) bool {
			return p.allowsMachine(soFar, &m) &&
				slices.ContainsFunc(m.outlets, func(outlet int) bool { return p.allowsOutlet(soFar, p.catalog.outlets[outlet]) })
		}) {
			return "no instance type is left after its requirement " + requirement.Text(r)
		}
	}
	for _, key := range requirement.Keys(p.custom) {
		if len(p.settings(key, nil)) == 0 {
			return "its labels and requirements allow no value for " + key
		}
	}
	return "its node class offers no instance type in any zone"
}

// nearestMiss describes the type that comes closest to holding the pod, or returns "" if one does.
func (e *explainer) nearestMiss(size pack.Vector, sites []*site) string {
	var nearest *launch
	best, scarcest := math.Inf(-1), 0
	for _, at := range sites {
		for _, l := range e.roomiestOn(at) {
			share, r := math.Inf(1), 0
			for n, amount := range size {
				if part := float64(l.room[n]) / float64(max(amount, 1)); l.room[n] < amount && part < share {
					share, r = part, n
				}
			}
			if share > best {
				nearest, best, scarcest = l, share, r
			}
		}
	}
	if math.IsInf(best, 1) {
		return ""
	}
	name := e.dims[scarcest]
	needed, room := cluster.Quantity(name, size[scarcest]), cluster.Quantity(name, max(nearest.room[scarcest], 0))
	switch {
	case size[scarcest] == 0:
		return fmt.Sprintf("its DaemonSets alone need more %s than %s has", name, nearest.machine.Name)
	case nearest.machine.room[scarcest] == 0:
		return fmt.Sprintf("the pod needs %s %s, and no instance type that it may use has any", &needed, name)
	default:
		return fmt.Sprintf("the pod needs %s %s, and the nearest type, %s, has %s after DaemonSets", &needed, name, nearest.machine.Name, &room)
	}
}

// roomiestOn returns the launches that no other on the site exceeds, on sale or not.
func (e *explainer) roomiestOn(at *site) []*launch {
	if e.roomiest[at] == nil {
		var largest []*launch
		for i := range at.launches {
			l := &at.launches[i]
			if !slices.ContainsFunc(largest, func(x *launch) bool { return x.room.Holds(l.room) }) {
				largest = append(slices.DeleteFunc(largest, func(x *launch) bool { return l.room.Holds(x.room) }), l)
			}
		}
		e.roomiest[at] = largest
	}
	return e.roomiest[at]
}

func (e *explainer) cheapestOn(at *site, size pack.Vector) *launch {
	var cheapest *launch
	for i := range at.shelves {
		for _, l := range at.shelves[i].sorted() {
			if l.room.Holds(size) {
				if cheapest == nil || compareLaunches(l, cheapest) < 0 {
					cheapest = l
				}
				break
			}
		}
	}
	return cheapest
}

func unavailability(d *demand, p *pool) string {
	for _, at := range p.sites {
		for i := range at.launches {
			if l := &at.launches[i]; d.screening.allowed.Has(at.id) && l.room.Holds(d.size) {
				return fmt.Sprintf("nothing that holds the pod is available (%s, %s in %s: %s)",
					l.machine.Name, l.CapacityType, l.Zone, cmp.Or(l.Unavailable, "none is left"))
			}
		}
	}
	return "nothing that holds the pod is available"
}

// examineOffer explains why nothing was bought on sites where something on sale holds the pod.
func (e *explainer) examineOffer(d *demand, p *pool, sites []*site) (stage, string) {
	st := e.newStance(d, nil, false)
	var open []*site
	var text string
	for _, at := range sites {
		n := slices.IndexFunc(st.cells, func(c *cell) bool { return c.sites.Has(at.id) })
		if n < 0 {
			text = "a DaemonSet's pod is in the way of the pod's host ports, anti-affinity or spread"
		} else if c := e.obstacle(st, st.cells[n]); c != nil {
			text = fmt.Sprintf("the %s allows no more pods in any domain where the pool can launch", &term{counter: c})
		} else if !e.accompanied(st, at.tally) {
			text = fmt.Sprintf("the %s finds no such pod on a node with room", st.near[0])
		} else {
			open = append(open, at)
		}
	}
	if len(open) == 0 {
		return outOfPlace, text
	}
	var launches []*launch
	for _, at := range open {
		for i := range at.shelves {
			launches = append(launches, at.shelves[i].launches...)
		}
	}
	for _, v := range minValuesOnly.varieties(p, "") {
		if have := len(witnesses(launches, d.size, v)); have < v.values && !e.in.RelaxMinValues {
			return outOfPlace, fmt.Sprintf("minValues asks for %d values of %s, and the types that hold the pod have %d", v.values, v.key, have)
		}
	}
	return overLimit, e.shortage(e.cheapestOn(open[0], d.size))
}

// shortage names the budget that leaves the least room for the launch.
func (e *explainer) shortage(l *launch) string {
	p := l.site.pool
	text, least := "the pod must keep step with others, which a limit or minValues holds back", math.Inf(1)
	for n, draw := range e.draws(l) {
		room := float64(e.left[draw.Budget]) / float64(draw.PerBin+draw.PerPod)
		if room >= least || draw.PerBin == 0 {
			continue
		}
		switch least = room; {
		case n < len(p.limits):
			text = limitText(p, p.limits[n].resource, l)
		case draw.PerPod > 0:
			text = "its subnets in " + l.Zone + " have too few free addresses"
		default:
			text = fmt.Sprintf("no more %s %s can be launched in %s just now", l.CapacityType, l.machine.Name, l.Zone)
		}
	}
	return text
}

func limitText(p *pool, resource corev1.ResourceName, l *launch) string {
	limit := p.NodePool.Spec.Limits[resource]
	if resource == karpv1.ResourceNodes {
		return fmt.Sprintf("another node would exceed limits.nodes of %s", &limit)
	}
	charge := cluster.Quantity(resource, l.charge(resource))
	return fmt.Sprintf("another node would exceed limits.%s of %s (the cheapest that holds the pod, %s, counts %s)", resource, &limit, l.machine.Name, &charge)
}
