package gang

import (
	"cmp"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// AnnotationSingleZone with the value "true" keeps a gang from ever spanning zones. It goes on a PodGroup, and is a
// parameter of a request.
const AnnotationSingleZone = "karpenter-scheduler/single-zone"

// defaultBindTimeout is the coscheduling plugin's.
const defaultBindTimeout = time.Minute

// Gang is what one object asks for.
type Gang struct {
	ID      cluster.GangID
	Created time.Time
	// Min is how many members must have room at once.
	Min int
	// Sets are the pods that a request announces. A PodGroup has none, so it waits until Min members exist.
	Sets []PodSet
	// SingleZone forbids a plan that spans zones. BuysNothing forbids one that has new nodes.
	SingleZone, BuysNothing bool
	// BindTimeout is how long a member that has a node waits for the others to have theirs.
	BindTimeout time.Duration
	// Unsupported, if set, is why no plan can be made for the gang.
	Unsupported string
}

// FromCoscheduling reads the coscheduling plugin's PodGroup.
func FromCoscheduling(group *coscheduling.PodGroup) *Gang {
	g := fromPodGroup(cluster.GangOfCoscheduling, group, group.Spec.MinMember)
	if seconds := ptr.Deref(group.Spec.ScheduleTimeoutSeconds, 0); seconds > 0 {
		g.BindTimeout = time.Duration(seconds) * time.Second
	}
	return g
}

// FromKubernetes reads Kubernetes' own PodGroup. It returns nil for one whose pods are scheduled one by one.
func FromKubernetes(group *schedulingv1beta1.PodGroup) *Gang {
	policy := group.Spec.SchedulingPolicy.Gang
	if policy == nil {
		return nil
	}
	g := fromPodGroup(cluster.GangOfKubernetes, group, policy.MinCount)
	for _, topology := range ptr.Deref(group.Spec.SchedulingConstraints, schedulingv1beta1.PodGroupSchedulingConstraints{}).Topology {
		if g.SingleZone = true; topology.Key != corev1.LabelTopologyZone {
			g.Unsupported = fmt.Sprintf("spec.schedulingConstraints.topology: nodes are bought only for the key %s, not for %s", corev1.LabelTopologyZone, topology.Key)
		}
	}
	return g
}

func fromPodGroup(kind cluster.GangKind, group metav1.Object, minMembers int32) *Gang {
	return &Gang{
		ID: cluster.GangID{Kind: kind, Namespace: group.GetNamespace(), Name: group.GetName()}, Created: group.GetCreationTimestamp().Time,
		Min: max(int(minMembers), 1), SingleZone: group.GetAnnotations()[AnnotationSingleZone] == "true", BindTimeout: defaultBindTimeout,
	}
}

// Rank decides the order in which gangs get room.
type Rank struct {
	priority int32
	created  time.Time
	id       cluster.GangID
}

// RankWith returns the rank of the gang, whose priority is the highest among these members and its sets.
func (g *Gang) RankWith(members []*corev1.Pod) Rank {
	rank := Rank{priority: math.MinInt32, created: g.Created, id: g.ID}
	for _, pod := range members {
		rank.priority = max(rank.priority, corehelpers.PodPriority(pod))
	}
	for _, set := range g.Sets {
		rank.priority = max(rank.priority, corehelpers.PodPriority(set.Pod))
	}
	return rank
}

// Compare puts the highest priority first, and then the oldest.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(other.priority, r.priority), r.created.Compare(other.created),
		cmp.Compare(r.id.Namespace, other.id.Namespace), cmp.Compare(r.id.Name, other.id.Name), cmp.Compare(r.id.Kind, other.id.Kind))
}
