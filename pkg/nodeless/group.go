package nodeless

import (
	"cmp"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// Group is pods of one namespace that need a node and that the filters cannot tell apart.
type Group struct {
	Key Key
	// Pod is the first of them, and stands for all. It is shared: never modify it.
	Pod *corev1.Pod
	// Names are all of their names, the lowest ordinal first.
	Names []string
	// CapacityType, if set, is the one that their spot share requires of them. Otherwise a planner chooses.
	CapacityType spotshare.CapacityType
}

// Groups is GroupsIn for a cluster that has nothing else.
func Groups(pods iter.Seq[*corev1.Pod]) []Group { return GroupsIn(cluster.Objects{}, pods) }

// GroupsIn sorts pods that are to join a cluster into groups. The order of the pods makes no difference to
// the result. It may go through them twice.
func GroupsIn(objects cluster.Objects, pods iter.Seq[*corev1.Pod]) []Group {
	c := &Context{Listers: objects.Listers}
	if objects.VolumeClaims != nil {
		c.NodeExists = func(name string) bool {
			return slices.ContainsFunc(objects.Nodes, func(n cluster.Node) bool { return n.Node.Name == name })
		}
	}
	for _, set := range objects.DaemonSets {
		c.AddTerms(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace}, Spec: set.Spec.Template.Spec})
	}
	for _, node := range objects.Nodes {
		for _, pod := range node.Pods {
			c.AddTerms(pod)
		}
	}
	groups, version := c.groups(pods), c.Version()
	for _, group := range groups {
		c.AddTerms(group.Pod)
	}
	if c.Version() != version {
		return c.groups(pods)
	}
	return groups
}

func (c *Context) groups(pods iter.Seq[*corev1.Pod]) []Group {
	var groups []Group
	var e encoder
	index := map[string]int{}
	for pod := range pods {
		e.bytes = e.bytes[:0]
		e.pod(pod)
		own := len(e.bytes)
		c.distinguish(&e, pod)
		i, known := index[string(e.bytes)]
		if !known {
			i = len(groups)
			index[string(e.bytes)] = i
			alone := encoder{e.bytes[:own]}
			groups = append(groups, Group{Key: refined(alone.key(), e.bytes[own:]), Pod: pod})
		}
		group := &groups[i]
		group.Names = append(group.Names, pod.Name)
		if compare.Ordinals(pod.Name, group.Pod.Name) < 0 {
			group.Pod = pod
		}
	}
	for _, group := range groups {
		slices.SortFunc(group.Names, compare.Ordinals)
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(a.Pod.Name, b.Pod.Name), cmp.Compare(a.Key, b.Key))
	})
	return groups
}

// Workload names what the group's pods are replicas of: their controller, or else the group itself.
func (g Group) Workload() string {
	if owner := metav1.GetControllerOfNoCopy(g.Pod); owner != nil {
		return g.Pod.Namespace + "/" + owner.Kind + "/" + owner.Name
	}
	return string(g.Key)
}
