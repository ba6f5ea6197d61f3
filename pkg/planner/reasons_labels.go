package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// byNodeAffinity ends a reason with the name under which the scheduler's own events report it.
const byNodeAffinity = " (filter NodeAffinity)"

// firstUnmet returns a requirement of the pod's node selector or required affinity that fails the test and so rules the
// pod out. Of an affinity's terms one is enough, so that is a requirement of the first, if each term has such a one.
func firstUnmet(pod *corev1.Pod, met func(karpv1.Requirement) bool) (karpv1.Requirement, bool) {
	unmet := func(r karpv1.Requirement) bool { return !met(r) }
	selected := requirement.Mentioned(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector}})
	if i := slices.IndexFunc(selected, unmet); i >= 0 {
		return selected[i], true
	}
	a := pod.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return karpv1.Requirement{}, false
	}
	var first karpv1.Requirement
	for _, term := range slices.Backward(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms) {
		required := requirement.InSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}})
		i := slices.IndexFunc(required, unmet)
		if i < 0 {
			return karpv1.Requirement{}, false
		}
		first = required[i]
	}
	return first, first.Key != ""
}

// mayOffer reports whether some node of the pool could meet the requirement, if the pool were usable and
// the plan covered all of its label sets.
func mayOffer(p *model.Pool, r karpv1.Requirement) bool {
	if p.Unusable == "" && (p.LabelSetLimit == 0 || !isCustomLabel(p, r.Key)) {
		return slices.ContainsFunc(p.Templates, func(t *model.Template) bool {
			value, ok := t.Node.Labels[r.Key]
			return requirement.Allows(r, value, ok)
		})
	}
	key := karpv1.CanonicalLabel(r.Key)
	if value, set := p.NodePool.OwnLabels()[key]; set {
		return requirement.Allows(r, value, true)
	}
	if isCustomLabel(p, key) {
		return slices.ContainsFunc(labelValues(p, key, []karpv1.Requirement{r}), func(v labelValue) bool { return requirement.Allows(r, v.value, v.present) })
	}
	// An unusable pool may have no instance types to show which labels come with them. Those all have a domain.
	return strings.Contains(key, "kubernetes.io/") || strings.Contains(key, "k8s.aws/") || strings.HasPrefix(key, karpv1.Group+"/") || requirement.Allows(r, "", false)
}

func isCustomLabel(p *model.Pool, key string) bool {
	return slices.ContainsFunc(p.CustomRequirements, func(own karpv1.Requirement) bool { return own.Key == key })
}

// whyNoPoolIsSelected names a label that the pod needs and no pool offers, as after a typing error, or returns "".
func whyNoPoolIsSelected(g *model.Group, pools []*model.Pool) string {
	r, found := firstUnmet(g.Pod, func(r karpv1.Requirement) bool {
		return slices.ContainsFunc(pools, func(p *model.Pool) bool { return mayOffer(p, r) })
	})
	if !found {
		return ""
	}
	if r.Key == corev1.LabelHostname {
		return unmetLabelText(r, pools[0])
	}
	values := offeredValues(r.Key, pools...)
	if len(values) == 0 {
		return fmt.Sprintf("the pod needs %s, and no NodePool sets that label", requirement.Text(r)) + byNodeAffinity
	}
	return fmt.Sprintf("the pod needs %s, and the NodePools offer %s", requirement.Text(r), someOf(values)) + byNodeAffinity
}

func offeredValues(key string, pools ...*model.Pool) map[string]bool {
	values := map[string]bool{}
	for _, p := range pools {
		for _, t := range p.Templates {
			if value, ok := t.Node.Labels[key]; ok {
				values[value] = true
			}
		}
	}
	return values
}

func someOf(values map[string]bool) string {
	names := slices.Sorted(maps.Keys(values))
	if more := len(names) - maxValuesNamed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxValuesNamed], ", "), more)
	}
	return strings.Join(names, ", ")
}

func unmetLabelText(r karpv1.Requirement, p *model.Pool) string {
	if r.Key == corev1.LabelHostname {
		return "the pod is tied to other nodes by name: it needs " + requirement.Text(r)
	}
	if values := offeredValues(r.Key, p); len(values) > 0 {
		return fmt.Sprintf("the pod needs %s, and the pool offers %s", requirement.Text(r), someOf(values))
	}
	return fmt.Sprintf("the pod needs %s, and the pool sets no such label", requirement.Text(r))
}

// whyScreenedOut explains why no template of the pool passed the filters. A taint is named first only if
// nothing else is known to be in the way, since most tainted pools are simply meant for other pods.
func whyScreenedOut(g *model.Group, p *model.Pool) finding {
	if len(p.Templates) == 0 {
		return finding{screenedOut, whyNoTemplates(p)}
	}
	f := whyLabelsRefuse(g, p)
	taint, blocked := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), p.Templates[0].Node.Spec.Taints, g.Pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	switch {
	case !blocked:
		return f
	case f.cause == screenedOut:
		return finding{untolerated, "the pod does not tolerate its taint " + taint.ToString()}
	default:
		return finding{farOff, f.text + ", and the pod does not tolerate its taint " + taint.ToString()}
	}
}

// whyLabelsRefuse finds the cause screenedOut, with the filters' own words, if no label is to blame.
func whyLabelsRefuse(g *model.Group, p *model.Pool) finding {
	offered := func(r karpv1.Requirement) bool { return mayOffer(p, r) }
	if r, found := firstUnmet(g.Pod, offered); found {
		return finding{notSelected, unmetLabelText(r, p) + byNodeAffinity}
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(g.Pod)
	nearest := slices.IndexFunc(p.Templates, func(t *model.Template) bool {
		matches, _ := affinity.Match(t.Node) // A broken term matches nothing.
		return matches
	})
	mentioned := requirement.Mentioned(g.Pod)
	if nearest < 0 {
		if text := whyLabelSetsAreCut(g, p); text != "" {
			return finding{constraintUnmet, text}
		}
		return finding{notSelected, "no one node of the pool has all that the pod needs of the labels " + strings.Join(requirement.Keys(mentioned), ", ")}
	}
	objection := g.Screening.Objections[g.Screening.ObjectionOf[p.Templates[nearest].ID]]
	// The other requirements are those of its volumes and its profile.
	for _, r := range g.LabelRequirements {
		isOwn := slices.ContainsFunc(mentioned, func(own karpv1.Requirement) bool {
			return own.Key == r.Key && own.Operator == r.Operator && slices.Equal(own.Values, r.Values)
		})
		if !isOwn && !offered(r) {
			return finding{notSelected, objection + ": " + unmetLabelText(r, p)}
		}
	}
	return finding{screenedOut, objection}
}

// whyLabelSetsAreCut says so if the plan has left out values of a label that the pod reads, or returns "".
func whyLabelSetsAreCut(g *model.Group, p *model.Pool) string {
	if p.LabelSetLimit == 0 {
		return ""
	}
	keys := requirement.Keys(g.LabelRequirements)
	for _, t := range g.Terms {
		keys = append(keys, t.Counter.Key)
	}
	i := slices.IndexFunc(keys, func(key string) bool { return isCustomLabel(p, key) })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("one plan covers at most %d combinations of values for %s and the pool's other labels, and the pending pods need more", p.LabelSetLimit, keys[i])
}
