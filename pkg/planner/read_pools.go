package planner

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// plannedNodeName is the name under which the filters see a node that does not exist yet.
const plannedNodeName = "not-yet-launched"

// poolReader sorts the pools' offerings into templates.
type poolReader struct {
	problem *model.Problem
	// keys are the canonical names of the problem's LabelKeys.
	keys []string
	// ofDaemons has, for each of the keys that only DaemonSets read, what they require of it.
	ofDaemons [][]karpv1.Requirement
	// signatures numbers the distinct combinations of values for keys.
	signatures numbering
	// originals and twinOf are explained in read_twins.go.
	originals map[twinKey][]*model.Template
	twinOf    map[*model.Template]*model.Template
}

// readPools adds the pools to the problem, with their budgets and the templates of all that they can launch.
func readPools(pools []Pool, problem *model.Problem, used labelUse) {
	r := poolReader{problem: problem, signatures: numbering{}, originals: map[twinKey][]*model.Template{}, twinOf: map[*model.Template]*model.Template{}}
	for _, key := range problem.LabelKeys {
		var ofDaemons []karpv1.Requirement
		if !used.beyondDaemons.Has(key) {
			ofDaemons = used.byKey[key]
		}
		r.keys, r.ofDaemons = append(r.keys, karpv1.CanonicalLabel(key)), append(r.ofDaemons, ofDaemons)
	}
	// Pools of one node class share its slice of instance types, which is recognised by its first element.
	catalogs := map[*offering.InstanceType]*model.Catalog{}
	usedOfLimits := map[*model.Pool]corev1.ResourceList{}
	for _, in := range pools {
		var first *offering.InstanceType
		if len(in.InstanceTypes) > 0 {
			first = &in.InstanceTypes[0]
		}
		if c := catalogs[first]; c == nil || len(c.InstanceTypes) != len(in.InstanceTypes) {
			catalogs[first] = model.NewCatalog(in.InstanceTypes)
		}
		p := model.NewPool(in.NodePool, catalogs[first])
		if p.Unusable = in.Unusable; p.Unusable == "" && in.NodePool.Spec.Replicas != nil {
			p.Unusable = "it has a fixed number of replicas"
		}
		problem.Pools, usedOfLimits[p] = append(problem.Pools, p), in.Used
	}
	slices.SortFunc(problem.Pools, func(a, b *model.Pool) int { return cmp.Or(b.Weight-a.Weight, cmp.Compare(b.Name(), a.Name())) })
	for i, p := range problem.Pools {
		if p.Index = i; p.Unusable != "" {
			continue
		}
		addLimitBudgets(problem, p, usedOfLimits[p])
		for n, labels := range labelSets(p, problem.Groups, used, func() int { return r.templatesPerLabelSet(p) }) {
			r.addTemplates(p, n, labels)
		}
	}
	addStockBudgets(problem)
	r.addAllOfferingSets()
}

// signature is equal for offerings' labels that agree on every key that is read.
func (r poolReader) signature(labels map[string]string) int {
	var text strings.Builder
	for _, key := range r.keys {
		if value, ok := labels[key]; ok {
			text.WriteByte('=')
			text.WriteString(value)
		}
		text.WriteByte(0)
	}
	return r.signatures.of(text.String())
}

// typeSignature is equal for instance types that nothing tells apart by their labels. Of a label that only DaemonSets
// read, it matters only which of their requirements it meets. The EBS driver names a few instance types, and that
// must not give each of the hundreds of others a template of its own.
func (r poolReader) typeSignature(it *model.InstanceType) int {
	// See read_onrequest.go.
	text := strconv.AppendBool(nil, device.HasGPUFraction(it.Name))
	for i, key := range r.keys {
		value, present := it.Label(key)
		if r.ofDaemons[i] == nil {
			text = appendTexts(strconv.AppendBool(text, present), value)
		}
		for _, required := range r.ofDaemons[i] {
			text = strconv.AppendBool(text, requirement.Allows(required, value, present))
		}
	}
	return r.signatures.of(string(text))
}

// forbidden stands in place of a signature for labels that a pool does not allow.
const forbidden = -1

// offeringSignatures returns a signature for each of the OfferingLabels of the pool's catalog.
func (r poolReader) offeringSignatures(p *model.Pool) []int {
	signatures := slices.Repeat([]int{forbidden}, len(p.Catalog.OfferingLabels))
	for n, labels := range p.Catalog.OfferingLabels {
		if p.Catalog.AllowsOfferingLabels(p.InstanceRequirements, labels) {
			signatures[n] = r.signature(labels)
		}
	}
	return signatures
}

// instanceTypes yields the types that the pool allows, measured.
func (r poolReader) instanceTypes(p *model.Pool) iter.Seq[*model.InstanceType] {
	return func(yield func(*model.InstanceType) bool) {
		for i := range p.Catalog.InstanceTypes {
			it := &p.Catalog.InstanceTypes[i]
			if !p.Catalog.AllowsInstanceType(p.InstanceRequirements, it) {
				continue
			}
			if it.Room == nil {
				if r.problem.Stopped() {
					return
				}
				it.Measure(r.problem.Dimensions, r.typeSignature(it))
			}
			if !yield(it) {
				return
			}
		}
	}
}

// addOfferings adds every offering that the pool allows, with one set of the pool's own labels, to the
// template for its signatures.
func (r poolReader) addOfferings(p *model.Pool, labelSet int, labels map[string]string) {
	signatures := r.offeringSignatures(p)
	templates := map[[2]int]*model.Template{}
	for it := range r.instanceTypes(p) {
		// A type's offerings mostly have the template and the room of the one before.
		var last model.Offering
		for j, labelsIndex := range it.LabelsOfOffering {
			if signatures[labelsIndex] == forbidden {
				continue
			}
			o := model.Offering{Template: last.Template, InstanceType: it, Offering: &it.Offerings[j], LabelsIndex: labelsIndex, Room: last.Room}
			if last.Template == nil || signatures[labelsIndex] != signatures[last.LabelsIndex] {
				key := [2]int{it.Signature, signatures[labelsIndex]}
				if templates[key] == nil {
					templates[key] = r.addPoolTemplate(p, labelSet, labels, &o)
				}
				o.Template = templates[key]
			}
			if last.Template == nil || !slices.Equal(o.Template.Overhead, last.Template.Overhead) {
				o.Room = slices.Clone(it.Room)
				o.Room.Add(o.Template.Overhead, -1)
			}
			o.Position = int32(len(o.Template.Offerings))
			o.Template.Offerings = append(o.Template.Offerings, o)
			last = o
		}
	}
}

// templatesPerLabelSet is the most templates that one call of addOfferings makes for the pool.
func (r poolReader) templatesPerLabelSet(p *model.Pool) int {
	ofTypes, ofOfferings := map[int]bool{}, map[int]bool{}
	for _, signature := range r.offeringSignatures(p) {
		if signature != forbidden {
			ofOfferings[signature] = true
		}
	}
	for it := range r.instanceTypes(p) {
		ofTypes[it.Signature] = true
	}
	return max(len(ofTypes)*len(ofOfferings), 1)
}

// addPoolTemplate adds the template of which the offering is an example, with the daemons that would run on it.
func (r poolReader) addPoolTemplate(p *model.Pool, labelSet int, labels map[string]string, example *model.Offering) *model.Template {
	t := addTemplate(r.problem, &model.Template{
		Pool: p, LabelSet: labelSet, Labels: labels, Overhead: make(pack.Vector, len(r.problem.Dimensions)),
		Node: ExpectedNode(plannedNodeName, labels, p.NodePool.Spec.Template.Spec.Taints, example.InstanceType.InstanceType, *example.Offering),
	})
	for _, daemon := range r.problem.Daemons {
		if cluster.RunsOn(daemon.Pod, t.Node) {
			t.Daemons = append(t.Daemons, daemon)
			t.Overhead.Add(r.problem.Dimensions.Size(daemon.Requests), 1)
		}
	}
	p.Templates = append(p.Templates, t)
	return t
}

// addLimitBudgets adds a budget for what is left of each of the pool's limits.
func addLimitBudgets(problem *model.Problem, p *model.Pool, used corev1.ResourceList) {
	limits := p.NodePool.Spec.Limits
	for _, resource := range slices.Sorted(maps.Keys(limits)) {
		p.Limits = append(p.Limits, model.Limit{Resource: resource, Budget: len(problem.Budgets)})
		problem.Budgets = append(problem.Budgets, max(0, cluster.Amount(resource, limits[resource])-cluster.Amount(resource, used[resource])))
	}
}

// addStockBudgets adds a budget for each stock, and for each subnet's addresses that could run out.
func addStockBudgets(problem *model.Problem) {
	problem.StockBudgets = map[string]int{}
	add := func(stock *offering.Stock) {
		if _, known := problem.StockBudgets[stock.Name]; !known {
			problem.StockBudgets[stock.Name] = len(problem.Budgets)
			problem.Budgets = append(problem.Budgets, int64(max(stock.Left, 0)))
		}
	}
	for _, t := range problem.Templates {
		for i := range t.Offerings {
			o := &t.Offerings[i]
			if o.Stock != nil {
				add(o.Stock)
			}
			if problem.ShortOfAddresses(o) {
				add(o.Addresses)
			}
		}
	}
}

// addOfferingSets sorts into sets the template's offerings that are available and hold its daemons.
func addOfferingSets(problem *model.Problem, t *model.Template) {
	for i := range t.Offerings {
		o := &t.Offerings[i]
		if o.Unavailable != "" || slices.Min(o.Room) < 0 || o.Stock != nil && o.Stock.Left <= 0 {
			continue
		}
		discouraged, accelerators := o.Discouraged(), o.InstanceType.Accelerators
		n := slices.IndexFunc(t.OfferingSets, func(set model.OfferingSet) bool {
			return set.CapacityType == o.CapacityType && set.Discouraged == discouraged && slices.Equal(set.Accelerators, accelerators)
		})
		if n < 0 {
			n = len(t.OfferingSets)
			t.OfferingSets = append(t.OfferingSets, model.OfferingSet{
				Template: t, ID: model.SetID{Template: t.ID, Index: n}, CapacityType: o.CapacityType, Discouraged: discouraged, Accelerators: accelerators,
			})
		}
		set := &t.OfferingSets[n]
		set.Offerings = append(set.Offerings, o)
		set.Draws = set.Draws || len(t.Pool.Limits) > 0 || problem.Scarce(o)
		if !set.Holds(o.Room) && pack.Affordable(problem.Draws(o), problem.Budgets, 1) {
			set.Largest = append(slices.DeleteFunc(set.Largest, o.Room.Holds), o.Room)
		}
	}
}
