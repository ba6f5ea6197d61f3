package planner

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// templateIndex runs tests that read only a few labels. Templates differ in every label that anything reads, so
// for one such test most are alike, and it needs to see only one of each sort.
type templateIndex struct {
	problem *model.Problem
	samples map[string]templateSample
	// meeting has, by requirementsID, the templates that meet a requirement.
	meeting map[string]bitset.Set
	// preferNoSchedule is set if any template has a taint of that effect.
	preferNoSchedule bool
}

// templateSample has a node for each way in which the templates differ in some labels or in their taints.
type templateSample struct {
	nodes []*corev1.Node
	// nodeOf has, for each template, an index into nodes.
	nodeOf []int32
}

func newTemplateIndex(problem *model.Problem) *templateIndex {
	return &templateIndex{
		problem: problem, samples: map[string]templateSample{}, meeting: map[string]bitset.Set{},
		preferNoSchedule: slices.ContainsFunc(problem.Templates, func(t *model.Template) bool {
			return slices.ContainsFunc(t.Node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect == corev1.TaintEffectPreferNoSchedule })
		}),
	}
}

func (x *templateIndex) sample(keys []string, byTaints bool) templateSample {
	id := string(strconv.AppendBool(appendTexts(nil, keys...), byTaints))
	sample, known := x.samples[id]
	if !known {
		seen, untainted := numbering{}, &corev1.Node{}
		for _, t := range x.problem.Templates {
			node := t.Node
			if !byTaints {
				untainted.Labels, untainted.Spec.Unschedulable, node = node.Labels, node.Spec.Unschedulable, untainted
			}
			n := seen.of(cluster.NodeSignature(node, keys))
			if n == len(sample.nodes) {
				sample.nodes = append(sample.nodes, t.Node)
			}
			sample.nodeOf = append(sample.nodeOf, int32(n))
		}
		x.samples[id] = sample
	}
	return sample
}

// sampleFor returns a node for each way in which the templates differ in which of the group's requirements they
// meet, and in whether it tolerates them. A requirement on the instance type thus makes two sorts, and not hundreds.
func (x *templateIndex) sampleFor(g *model.Group) templateSample {
	// One that asks for no value in particular may stand for something that reads the value. See anyValue.
	readsValue := func(r karpv1.Requirement) bool {
		return r.Operator == corev1.NodeSelectorOpExists || r.Key == corev1.LabelHostname
	}
	byValue := slices.DeleteFunc(slices.Clone(g.LabelRequirements), func(r karpv1.Requirement) bool { return !readsValue(r) })
	sample := x.sample(requirement.Keys(byValue), false)
	sample.nodeOf = slices.Clone(sample.nodeOf)
	if len(x.sample(nil, true).nodes) > 1 {
		sample.divide(x.where(nil, func(node *corev1.Node) bool {
			return cluster.Tolerates(g.Pod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute)
		}), x.problem.Templates)
	}
	for _, r := range g.LabelRequirements {
		if !readsValue(r) {
			sample.divide(x.templatesMeeting(r), x.problem.Templates)
		}
	}
	return sample
}

func (x *templateIndex) templatesMeeting(r karpv1.Requirement) bitset.Set {
	id := requirementsID(r)
	if x.meeting[id] == nil {
		x.meeting[id] = x.where([]string{r.Key}, func(node *corev1.Node) bool {
			value, ok := node.Labels[r.Key]
			return requirement.Allows(r, value, ok)
		})
	}
	return x.meeting[id]
}

// divide splits each sort into its templates that are in the set, and those that are not. It overwrites nodeOf.
func (s *templateSample) divide(set bitset.Set, templates []*model.Template) {
	halves := slices.Repeat([]int32{-1}, 2*len(s.nodes))
	s.nodes = make([]*corev1.Node, 0, len(halves))
	for id, node := range s.nodeOf {
		half := 2*node + int32(set.Bit(id))
		if halves[half] < 0 {
			halves[half], s.nodes = int32(len(s.nodes)), append(s.nodes, templates[id].Node)
		}
		s.nodeOf[id] = halves[half]
	}
}

// where returns the templates that pass a test which reads only these labels and the taints.
func (x *templateIndex) where(keys []string, test func(*corev1.Node) bool) bitset.Set {
	sample := x.sample(keys, true)
	passed := make([]bool, len(sample.nodes))
	for i, node := range sample.nodes {
		passed[i] = test(node)
	}
	return sample.templatesOf(func(node int) bool { return passed[node] })
}

// templatesOf returns the templates of the sample's nodes that pass the test.
func (s templateSample) templatesOf(test func(node int) bool) bitset.Set {
	templates := bitset.New(len(s.nodeOf))
	for id, node := range s.nodeOf {
		if test(int(node)) {
			templates.Add(id)
		}
	}
	return templates
}

// screen asks the filters which templates each group could use, by their labels and taints.
func screen(ctx context.Context, filters Filters, groups []*groupReading, templates *templateIndex) error {
	// Pods with volumes of their own are each screened, but share the result if it is the same.
	screenings, byResult := map[string]*model.Screening{}, map[string]*model.Screening{}
	onRequest := templatesOnRequest(templates.problem)
	for _, g := range groups {
		if g.outOfBounds {
			g.Screening = &model.Screening{ID: -1, Allowed: bitset.New(len(templates.problem.Templates))}
			continue
		}
		id := nodeSelectionID(g.Pod)
		if g.hasVolumes || g.WhyNoDevices != nil {
			id = string(g.Source.Key)
		}
		if screenings[id] == nil {
			sample := templates.sampleFor(g.Group)
			objections, err := filters.Screen(ctx, g.Source.Pod, sample.nodes)
			if err != nil {
				return fmt.Errorf("pod %s/%s: %w", g.Pod.Namespace, g.Pod.Name, err)
			}
			objections = refuseUnasked(g.Group, onRequest, sample, objections)
			result := string(appendTexts(appendTexts(nil, nodeSelectionID(g.Pod), requirementsID(g.LabelRequirements...)), objections...))
			if byResult[result] == nil {
				byResult[result] = &model.Screening{
					ID: len(byResult), Objections: objections, ObjectionOf: sample.nodeOf,
					Allowed: sample.templatesOf(func(node int) bool { return objections[node] == "" }),
				}
			}
			screenings[id] = byResult[result]
		}
		g.Screening = screenings[id]
	}
	return nil
}

// nodeSelectionID is equal for pods that ask the same of a node's labels and taints, volumes aside.
func nodeSelectionID(pod *corev1.Pod) string {
	spec := corev1.PodSpec{SchedulerName: pod.Spec.SchedulerName, NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations, OS: pod.Spec.OS}
	if pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	encoded, _ := spec.Marshal() // Generated code that cannot fail.
	return string(encoded)
}

// preferencesOf lists a group's preferences from the weakest to the strongest: pod affinity, pod anti-affinity,
// node affinity, topology spread, and keeping off PreferNoSchedule taints.
func preferencesOf(g *model.Group, templates *templateIndex) (preferences []model.Preference) {
	addTerms := func(kind model.TermKind) {
		for _, t := range g.Terms {
			if t.Counter.Preferred && t.Counter.Kind == kind {
				preferences = append(preferences, model.Preference{Term: t})
			}
		}
	}
	addTerms(model.Affinity)
	addTerms(model.AntiAffinity)
	if a := g.Pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		preferred := slices.Clone(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		slices.SortStableFunc(preferred, func(a, b corev1.PreferredSchedulingTerm) int { return int(a.Weight - b.Weight) })
		keys := requirement.Keys(g.LabelRequirements)
		for _, p := range preferred {
			selector := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{p.Preference}})
			preferences = append(preferences, model.Preference{Templates: templates.where(keys, func(node *corev1.Node) bool {
				matches, _ := selector.Match(node) // A broken term matches nothing.
				return matches
			})})
		}
	}
	addTerms(model.TopologySpread)
	if !templates.preferNoSchedule {
		return preferences
	}
	if tolerated := templates.where(nil, func(node *corev1.Node) bool {
		return cluster.Tolerates(g.Pod, node, corev1.TaintEffectPreferNoSchedule)
	}); !tolerated.Covers(g.Screening.Allowed) {
		preferences = append(preferences, model.Preference{Templates: tolerated})
	}
	return preferences
}
