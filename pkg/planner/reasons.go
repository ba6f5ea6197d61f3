package planner

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// A reason is cut to these lengths, so that it fits in an event.
const (
	maxPoolsNamed  = 5
	maxValuesNamed = 6
	// maxReasonBytes bounds what is said of one pool, which may quote the pod.
	maxReasonBytes = 600
)

// cause is why a pool launches nothing for a pod. A higher one is a nearer miss, and is named first.
type cause int

const (
	// farOff means that several things are in the way, so that the pool is probably not meant for the pod.
	farOff cause = iota
	// notSelected means that the pod asks for a label that no node of the pool has.
	notSelected
	// lacksResource means that the pod asks for a resource of which no node of the pool has any.
	lacksResource
	poolUnusable
	// untolerated means that a taint is all that is known to be in the way.
	untolerated
	screenedOut
	// selectedButUnusable means that the pod asks for this very pool, which launches nothing just now.
	selectedButUnusable
	tooLarge
	soldOut
	// constraintUnmet means that a topology spread, an affinity, a host port or minValues is in the way.
	constraintUnmet
	overLimit
	refusedBefore
)

// finding is a cause, and the text for the pod's owner.
type finding struct {
	cause cause
	text  string
}

// explainer says why pods were left out of a plan.
type explainer struct {
	problem        *model.Problem
	restrictions   []assign.Restriction
	relaxMinValues bool
	// counts and budgets are as the plan leaves them.
	counts  *model.DomainCounts
	budgets []int64

	// ownCauses, screenedOut and largest are caches, since many groups may be left out for one cause.
	ownCauses   map[*model.Screening]string
	screenedOut map[screeningOfPool]finding
	largest     map[*model.Template][]*model.Offering
}

type screeningOfPool struct {
	screening *model.Screening
	pool      *model.Pool
}

func newExplainer(s *solver, assigned *assign.Result, budgets []int64) *explainer {
	return &explainer{
		problem: s.problem, restrictions: s.restrictions, relaxMinValues: s.relaxMinValues, counts: &assigned.DomainCounts, budgets: budgets,
		ownCauses: map[*model.Screening]string{}, screenedOut: map[screeningOfPool]finding{}, largest: map[*model.Template][]*model.Offering{},
	}
}

// explain returns the Reason and the Pools of an Unplaced.
func (e *explainer) explain(g *model.Group) (string, []Objection) {
	// If the filters have only ruled some nodes out, the pools say why no other is bought.
	if r := &e.restrictions[g.Index]; r.Reason != "" && (r.MaxPods < len(g.Names) || len(e.problem.Pools) == 0) {
		return abridge(r.Reason), nil
	}
	if objections := g.Screening.Objections; len(objections) > 0 && strings.HasSuffix(objections[0], OnEveryNode) {
		return abridge(objections[0]), nil
	}
	if len(e.problem.Pools) == 0 {
		return "there is no NodePool", nil
	}
	objections, causes := make([]Objection, len(e.problem.Pools)), map[Objection]cause{}
	for n, p := range e.problem.Pools {
		f := e.examine(g, p)
		objections[n] = Objection{p.Name(), abridge(f.text), f.cause == overLimit}
		causes[objections[n]] = f.cause
	}
	slices.SortStableFunc(objections, func(a, b Objection) int { return cmp.Compare(causes[b], causes[a]) })
	if _, known := e.ownCauses[g.Screening]; !known && len(objections) > 1 {
		e.ownCauses[g.Screening] = abridge(whyNoPoolIsSelected(g, e.problem.Pools))
	}
	if text := e.ownCauses[g.Screening]; text != "" {
		return text, objections
	}
	var parts []string
	for _, o := range objections[:min(len(objections), maxPoolsNamed)] {
		parts = append(parts, fmt.Sprintf("NodePool %s: %s", o.NodePool, o.Reason))
	}
	if more := len(objections) - maxPoolsNamed; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more NodePools", more))
	}
	return strings.Join(parts, "; "), objections
}

// abridge cuts the middle out of a long reason. The end is kept because it says what the pool offers.
func abridge(reason string) string {
	if len(reason) <= maxReasonBytes {
		return reason
	}
	return strings.ToValidUTF8(reason[:maxReasonBytes/2]+" ... "+reason[len(reason)-maxReasonBytes/2:], "")
}

// examine applies the planner's tests to the pool's templates one after another, and returns the first that
// leaves none.
func (e *explainer) examine(g *model.Group, p *model.Pool) finding {
	if p.Unusable != "" {
		return finding{unusableCause(g, p), p.Unusable}
	}
	var templates []*model.Template
	for _, t := range p.Templates {
		if g.Screening.Allowed.Has(t.ID) {
			templates = append(templates, t)
		}
	}
	if len(templates) == 0 {
		return e.examineScreenedOut(g, p)
	}
	if reason := g.RefusingPools[p.Name()]; reason != "" {
		return finding{refusedBefore, reason}
	}
	if g.WhyNoDevices != nil {
		if text := g.WhyNoDevices(templates); text != "" {
			return finding{lacksResource, text}
		}
	}
	if r := &e.restrictions[g.Index]; r.Reason != "" && r.Excluded != nil {
		if templates = slices.DeleteFunc(templates, func(t *model.Template) bool { return r.Excluded.Has(t.ID) }); len(templates) == 0 {
			return finding{refusedBefore, r.Reason}
		}
	}
	if f := e.whyTooLarge(g.Size, templates); f.text != "" {
		return f
	}
	templates = slices.DeleteFunc(templates, func(t *model.Template) bool { return cheapestOffering(t, g.Size) == nil })
	if len(templates) == 0 {
		return finding{soldOut, whyUnavailable(g, p)}
	}
	templates, text := e.meetingTerms(g, templates)
	if len(templates) == 0 {
		if cut := whyLabelSetsAreCut(g, p); cut != "" {
			text = cut + "; among those, " + text
		}
		return finding{constraintUnmet, text}
	}
	if text := unmetMinValues(g.Size, p, templates); text != "" && !e.relaxMinValues {
		return finding{constraintUnmet, text}
	}
	return finding{overLimit, e.tightestBudget(cheapestOffering(templates[0], g.Size))}
}

func (e *explainer) examineScreenedOut(g *model.Group, p *model.Pool) finding {
	key := screeningOfPool{g.Screening, p}
	if _, known := e.screenedOut[key]; !known {
		e.screenedOut[key] = whyScreenedOut(g, p)
	}
	f := e.screenedOut[key]
	if f.cause == untolerated {
		if size := e.whyTooLarge(g.Size, p.Templates); size.text != "" {
			return finding{farOff, f.text + ", and " + size.text}
		}
	}
	return f
}

// unusableCause ranks a pool that launches nothing by how likely the pod is to be meant for it.
func unusableCause(g *model.Group, p *model.Pool) cause {
	_, ruledOut := firstUnmet(g.Pod, func(r karpv1.Requirement) bool { return mayOffer(p, r) })
	switch {
	case ruledOut:
		return farOff
	case selectsPool(g.LabelRequirements, p):
		return selectedButUnusable
	case p.NodePool.Spec.Replicas != nil:
		return farOff
	default:
		return poolUnusable
	}
}

// selectsPool reports whether a requirement names the pool, its class or one of its template's labels.
func selectsPool(requirements []karpv1.Requirement, p *model.Pool) bool {
	own := p.NodePool.OwnLabels()
	return slices.ContainsFunc(requirements, func(r karpv1.Requirement) bool {
		value, set := own[r.Key]
		return set && r.Operator == corev1.NodeSelectorOpIn && slices.Contains(r.Values, value)
	})
}

// whyNoTemplates names the requirement that leaves a pool nothing to launch.
func whyNoTemplates(p *model.Pool) string {
	catalog := p.Catalog
	if len(catalog.InstanceTypes) == 0 {
		return "its node class has no instance types"
	}
	for n, r := range p.InstanceRequirements {
		soFar := p.InstanceRequirements[:n+1]
		if !slices.ContainsFunc(catalog.InstanceTypes, func(it model.InstanceType) bool {
			return catalog.AllowsInstanceType(soFar, &it) &&
				slices.ContainsFunc(it.LabelsOfOffering, func(i int) bool { return catalog.AllowsOfferingLabels(soFar, catalog.OfferingLabels[i]) })
		}) {
			return "no instance type is left after its requirement " + requirement.Text(r)
		}
	}
	for _, key := range requirement.Keys(p.CustomRequirements) {
		if len(labelValues(p, key, nil)) == 0 {
			return "its labels and requirements allow no value for " + key
		}
	}
	return "its node class offers no instance type in any zone"
}

// whyTooLarge describes the instance type that comes closest to holding the pod, or finds nothing if one holds it.
func (e *explainer) whyTooLarge(size pack.Vector, templates []*model.Template) finding {
	var nearest *model.Offering
	best, scarcest := math.Inf(-1), 0
	for _, t := range templates {
		for _, o := range e.largestOfferings(t) {
			// share is the fraction of the pod that fits, in the resource of which the least does.
			share, r := math.Inf(1), 0
			for n, amount := range size {
				if part := float64(o.Room[n]) / float64(max(amount, 1)); o.Room[n] < amount && part < share {
					share, r = part, n
				}
			}
			if share > best {
				nearest, best, scarcest = o, share, r
			}
		}
	}
	if math.IsInf(best, 1) {
		return finding{}
	}
	name := e.problem.Dimensions[scarcest]
	needed, room := cluster.Quantity(name, size[scarcest]), cluster.Quantity(name, max(nearest.Room[scarcest], 0))
	switch {
	case size[scarcest] == 0:
		return finding{tooLarge, fmt.Sprintf("its DaemonSets alone need more %s than %s has", name, nearest.InstanceType.Name)}
	case nearest.InstanceType.Room[scarcest] == 0:
		return finding{lacksResource, fmt.Sprintf("the pod needs %s %s, and no instance type that it may use has any", &needed, name)}
	default:
		return finding{tooLarge, fmt.Sprintf("the pod needs %s %s, and the nearest type, %s, has %s after DaemonSets", &needed, name, nearest.InstanceType.Name, &room)}
	}
}

// largestOfferings returns the template's offerings, available or not, whose room no other exceeds.
func (e *explainer) largestOfferings(t *model.Template) []*model.Offering {
	if e.largest[t] == nil {
		var largest []*model.Offering
		for i := range t.Offerings {
			o := &t.Offerings[i]
			if !slices.ContainsFunc(largest, func(x *model.Offering) bool { return x.Room.Holds(o.Room) }) {
				largest = append(slices.DeleteFunc(largest, func(x *model.Offering) bool { return o.Room.Holds(x.Room) }), o)
			}
		}
		e.largest[t] = largest
	}
	return e.largest[t]
}

// cheapestOffering returns the cheapest available offering of the template that holds the pod, or nil.
func cheapestOffering(t *model.Template, size pack.Vector) (cheapest *model.Offering) {
	for i := range t.OfferingSets {
		for _, o := range t.OfferingSets[i].ByPrice() {
			if o.Room.Holds(size) {
				if cheapest == nil || model.CompareOfferings(o, cheapest) < 0 {
					cheapest = o
				}
				break
			}
		}
	}
	return cheapest
}

// whyUnavailable quotes the first offering that would hold the pod if it were available.
func whyUnavailable(g *model.Group, p *model.Pool) string {
	for _, t := range p.Templates {
		for i := range t.Offerings {
			if o := &t.Offerings[i]; g.Screening.Allowed.Has(t.ID) && o.Room.Holds(g.Size) {
				return fmt.Sprintf("nothing that holds the pod is available (%s, %s in %s: %s)",
					o.InstanceType.Name, o.CapacityType, o.Zone, cmp.Or(o.Unavailable, "none is left"))
			}
		}
	}
	return "nothing that holds the pod is available"
}

// meetingTerms returns the templates on which a new node would meet the pod's required terms, and what is
// wrong with the last of the others.
func (e *explainer) meetingTerms(g *model.Group, templates []*model.Template) (meeting []*model.Template, text string) {
	c := model.NewConstraints(g, nil, false, e.restrictions[g.Index].Excluded)
	for _, t := range templates {
		if !c.Templates.Has(t.ID) || t.Counts.Copies(c.Rules) == 0 {
			text = "a DaemonSet's pod is in the way of the pod's host ports, anti-affinity or spread"
		} else if counter := e.counts.Obstacle(&c, t.ID); counter != nil {
			text = fmt.Sprintf("the %s allows no more pods in any domain where the pool can launch", counter)
		} else if !e.counts.MeetsHostAffinities(&c, t.Counts) {
			text = fmt.Sprintf("the %s finds no such pod on a node with room", c.HostAffinities[0].Counter)
		} else {
			meeting = append(meeting, t)
		}
	}
	return meeting, text
}

// unmetMinValues names a minValues of the pool that the offerings which hold the pod cannot meet, or returns "".
func unmetMinValues(size pack.Vector, p *model.Pool, templates []*model.Template) string {
	var offerings []*model.Offering
	for _, t := range templates {
		for i := range t.OfferingSets {
			offerings = append(offerings, t.OfferingSets[i].Offerings...)
		}
	}
	for _, m := range p.MinValues {
		if have := len(m.Examples(offerings, size)); have < m.Count {
			return fmt.Sprintf("minValues asks for %d values of %s, and the types that hold the pod have %d", m.Count, m.Key, have)
		}
	}
	return ""
}

// tightestBudget names the budget that has room for the fewest further nodes of the offering.
func (e *explainer) tightestBudget(o *model.Offering) string {
	pool := o.Template.Pool
	text, fewest := "the pod must keep step with others, which a limit or minValues holds back", math.Inf(1)
	for n, draw := range e.problem.Draws(o) {
		nodes := float64(e.budgets[draw.Budget]) / float64(draw.PerBin+draw.PerPod)
		if nodes >= fewest || draw.PerBin == 0 {
			continue
		}
		switch fewest = nodes; {
		case n < len(pool.Limits):
			text = limitText(pool.Limits[n].Resource, o)
		case draw.PerPod > 0:
			text = "its subnets in " + o.Zone + " have too few free addresses"
		default:
			text = fmt.Sprintf("no more %s %s can be launched in %s just now", o.CapacityType, o.InstanceType.Name, o.Zone)
		}
	}
	return text
}

func limitText(resource corev1.ResourceName, o *model.Offering) string {
	limit := o.Template.Pool.NodePool.Spec.Limits[resource]
	if resource == karpv1.ResourceNodes {
		return fmt.Sprintf("another node would exceed limits.nodes of %s", &limit)
	}
	charge := cluster.Quantity(resource, o.Charge(resource))
	return fmt.Sprintf("another node would exceed limits.%s of %s (the cheapest that holds the pod, %s, counts %s)", resource, &limit, o.InstanceType.Name, &charge)
}
