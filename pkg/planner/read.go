package planner

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// read is the planner's first stage. It turns an input into a problem, and returns with it the restriction
// that each group starts with. It fails with ErrTooManySelections if the groups are selected by more than
// selectionLimit counters in all.
//
// The order matters. Templates can be told apart only by the labels that something reads, so everything that
// reads a label comes before the templates are made, and everything that refers to a template comes after.
func read(ctx context.Context, in Input, selectionLimit int) (*model.Problem, []assign.Restriction, error) {
	problem := &model.Problem{Stopped: func() bool { return ctx.Err() != nil }}
	in = withStaticVolumeLimits(in)
	used := newLabelUse()
	readDaemons(in.Cluster, problem, used)
	groups := readGroups(in, problem, used)
	terms := newTermReader(in.Cluster, problem, used)
	terms.read(groups, in.IgnorePreferences)
	if spreadsByDefault(in, problem) {
		used.add(anyValue(corev1.LabelTopologyZone))
	}
	problem.LabelKeys = slices.Sorted(maps.Keys(used.byKey))

	readPools(in.Pools, problem, used)
	refused := readNodes(in.Cluster, problem, groups)
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}

	templates := newTemplateIndex(problem)
	if err := screen(ctx, in.Filters, groups, templates); err != nil {
		return nil, nil, err
	}
	if err := terms.count(templates, selectionLimit); err != nil {
		return nil, nil, err
	}
	restrictions := make([]assign.Restriction, len(groups))
	for i, g := range groups {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if !in.IgnorePreferences {
			g.Preferences = preferencesOf(g.Group, templates)
		}
		g.applySpotShare(templates)
		restrictions[i] = g.restriction
	}
	excludeRefusing(in.Cluster, problem, refused, restrictions)
	if err := excludePoolsWithoutVolumes(ctx, in.Filters, problem, groups, restrictions); err != nil {
		return nil, nil, err
	}
	if spreadsByDefault(in, problem) {
		readReplicas(in, problem)
	}
	return problem, restrictions, nil
}

// labelUse collects every requirement on node labels that a pod, a volume or a DaemonSet has.
type labelUse struct {
	byKey map[string][]karpv1.Requirement
	seen  map[string]bool
	// beyondDaemons has the keys that anything but a DaemonSet reads.
	beyondDaemons sets.Set[string]
}

func newLabelUse() labelUse {
	return labelUse{byKey: map[string][]karpv1.Requirement{}, seen: map[string]bool{}, beyondDaemons: sets.New[string]()}
}

func (u labelUse) add(requirements ...karpv1.Requirement) {
	u.addOfDaemon(requirements...)
	for _, r := range requirements {
		u.beyondDaemons.Insert(r.Key)
	}
}

func (u labelUse) addOfDaemon(requirements ...karpv1.Requirement) {
	for _, r := range requirements {
		if id := requirementsID(r); !u.seen[id] {
			u.seen[id] = true
			u.byKey[r.Key] = append(u.byKey[r.Key], r)
		}
	}
}

// anyValue is the requirement of something that reads a label, but asks for no value in particular.
func anyValue(key string) karpv1.Requirement {
	return karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpExists}
}

// requirementsID is equal only for equal requirements, whatever text their values hold.
func requirementsID(requirements ...karpv1.Requirement) string {
	var id []byte
	for _, r := range requirements {
		id = appendTexts(appendTexts(id, r.Key, string(r.Operator)), r.Values...)
	}
	return string(id)
}

// appendTexts appends bytes that are equal only for equal lists.
func appendTexts(id []byte, texts ...string) []byte {
	id = binary.AppendUvarint(id, uint64(len(texts)))
	for _, text := range texts {
		id = append(binary.AppendUvarint(id, uint64(len(text))), text...)
	}
	return id
}

// numbering gives each distinct text a number, from 0 up in the order in which they are first seen.
type numbering map[string]int

func (n numbering) of(text string) int {
	number, ok := n[text]
	if !ok {
		number = len(n)
		n[text] = number
	}
	return number
}

// addTemplate gives a template its ID and zone, and adds it to the problem.
func addTemplate(problem *model.Problem, t *model.Template) *model.Template {
	t.ID = len(problem.Templates)
	if _, zonesMatter := slices.BinarySearch(problem.LabelKeys, corev1.LabelTopologyZone); zonesMatter {
		t.ZoneName = t.Node.Labels[corev1.LabelTopologyZone]
	}
	problem.Templates = append(problem.Templates, t)
	return t
}
