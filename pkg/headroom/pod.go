package headroom

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

const (
	// uidPrefix marks a spare pod, whose UID is its group's key. The API server assigns UIDs, so no real pod can pass for one.
	uidPrefix = "spare/"
	// labelSpare lets a selector leave spare pods out.
	labelSpare = "karpenter-scheduler/spare"
)

// Of returns the namespace/name of the buffer, if the pod is a spare one.
func Of(pod *corev1.Pod) (buffer string, spare bool) { return BufferOf(nodeless.Key(pod.UID)) }

// IsSpare reports whether the pod stands for a buffer's room.
func IsSpare(pod *corev1.Pod) bool { return strings.HasPrefix(string(pod.UID), uidPrefix) }

// Key returns the group of a buffer's pods. It outlasts changes of their shape, and no real pod has it.
func Key(buffer string) nodeless.Key { return nodeless.Key(uidPrefix + buffer) }

// BufferOf is the reverse of Key. It reports false for a group of real pods.
func BufferOf(key nodeless.Key) (buffer string, spare bool) {
	if buffer, spare = strings.CutPrefix(string(key), uidPrefix); !spare {
		return "", false
	}
	return buffer, true
}

// group returns so many of the buffer's pods, for the planner to place.
func (b *Buffer) group(pods int) nodeless.Group {
	names := make([]string, pods)
	for i := range names {
		names[i] = fmt.Sprintf("%s-spare-%d", b.Pod.Name, i)
	}
	return nodeless.Group{Key: Key(b.Name), Pod: b.Pod, Names: names}
}

// Bound returns the buffer's pods as though they ran on the node. Their names are no real pod's.
func (b *Buffer) Bound(node string, count int) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pod := *b.Pod
		pod.Name, pod.Spec.NodeName = fmt.Sprintf("%s:%s:%d", b.Pod.Name, node, i), node
		pods[i] = &pod
	}
	return pods
}

// Blind returns a real pod whose selectors leave spare pods out, for the filters to judge in a snapshot that has some.
// The scheduler will not see them, so they must meet none of its affinities and even out none of its spreads. A
// DoNotSchedule spread must hold both with them and without, since they stand for pods that are to fit later.
func Blind(pod *corev1.Pod, buffers []Buffer) *corev1.Pod {
	sees := func(selector *metav1.LabelSelector) bool {
		parsed := cluster.AffinitySelector(pod, &corev1.PodAffinityTerm{LabelSelector: selector}).Labels
		return slices.ContainsFunc(buffers, func(b Buffer) bool { return parsed.Matches(labels.Set(b.Pod.Labels)) })
	}
	hasAffinity := pod.Spec.Affinity != nil && pod.Spec.Affinity.PodAffinity != nil
	if len(buffers) == 0 || IsSpare(pod) || len(pod.Spec.TopologySpreadConstraints) == 0 && !hasAffinity {
		return pod
	}
	blind := *pod
	blind.Spec.TopologySpreadConstraints = nil
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		// The scheduler counts nothing for an empty selector.
		if selector := constraint.LabelSelector; sees(selector) && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0 {
			if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
				blind.Spec.TopologySpreadConstraints = append(blind.Spec.TopologySpreadConstraints, constraint)
			}
			constraint.LabelSelector = withoutSpare(selector)
		}
		blind.Spec.TopologySpreadConstraints = append(blind.Spec.TopologySpreadConstraints, constraint)
	}
	if hasAffinity {
		blind.Spec.Affinity = pod.Spec.Affinity.DeepCopy()
		near := blind.Spec.Affinity.PodAffinity
		narrow := func(term *corev1.PodAffinityTerm) {
			if sees(term.LabelSelector) {
				term.LabelSelector = withoutSpare(term.LabelSelector)
			}
		}
		for i := range near.RequiredDuringSchedulingIgnoredDuringExecution {
			narrow(&near.RequiredDuringSchedulingIgnoredDuringExecution[i])
		}
		for i := range near.PreferredDuringSchedulingIgnoredDuringExecution {
			narrow(&near.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm)
		}
	}
	return &blind
}

func withoutSpare(selector *metav1.LabelSelector) *metav1.LabelSelector {
	selector = selector.DeepCopy()
	selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: labelSpare, Operator: metav1.LabelSelectorOpDoesNotExist})
	return selector
}
