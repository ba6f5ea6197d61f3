package planner

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// The API server bounds a pod only by its size in bytes. These keep one pod from making a whole batch slow.
const (
	// Giving up preferences one at a time takes cubic time in mostTerms.
	mostTerms = 100
	// Every launch and every node is compared by each label that any pod reads.
	mostLabelRequirements = 1000
	mostHostPorts         = 2000
	// Every size and every room has an amount for each resource that any pod asks for. Beyond
	// manyResources, those that nothing offers are left out, along with the pods that ask for them.
	manyResources = 32
	// mostTies bounds the pairs of a group and a term that selects it, which take memory in the square of the pods.
	mostTies = 2_000_000
	// A survey reads the pods that run, which cannot be taken a few at a time.
	mostSurveyedTies = 10 * mostTies
	// mostReasonBytes bounds what is said of one pool, which may quote the pod.
	mostReasonBytes = 600
)

// ErrEntangled means that the pods can be planned only some at a time.
var ErrEntangled = errors.New("the pods' affinities and spread constraints select one another in too many ways")

// excess says which of the bounds a pod is beyond, or returns "".
func excess(pod *corev1.Pod) string {
	near, apart := cluster.RequiredAffinity(pod)
	terms := len(near) + len(apart) + len(pod.Spec.TopologySpreadConstraints)
	if a := pod.Spec.Affinity; a != nil {
		if a.NodeAffinity != nil {
			terms += len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if a.PodAffinity != nil {
			terms += len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if a.PodAntiAffinity != nil {
			terms += len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
	for _, bound := range []struct {
		count, most int
		what        string
	}{
		{terms, mostTerms, "preferences, pod affinity terms and spread constraints"},
		{len(requirement.Mentioned(pod)), mostLabelRequirements, "requirements on node labels"},
		{len(hostPorts(pod)), mostHostPorts, "host ports"},
	} {
		if bound.count > bound.most {
			return fmt.Sprintf("the pod has %d %s, and nodes are bought for pods with up to %d", bound.count, bound.what, bound.most)
		}
	}
	return ""
}

// setAside leaves the demand out of the plan, and forgets all that its pod asks.
func (d *demand) setAside(reason string) {
	d.View = View{Pod: &corev1.Pod{ObjectMeta: d.Pod.ObjectMeta}, Requests: cluster.Resources{corev1.ResourcePods: 1}}
	d.allowance, d.refusal, d.aside = 0, reason, true
}

// setAsideUnoffered sets aside, if too many resources are asked for, the demands for one that no
// instance type and no node has.
func (s *solver) setAsideUnoffered() {
	asked := map[corev1.ResourceName]bool{}
	for _, d := range s.demands {
		for name := range d.Requests {
			asked[name] = true
		}
	}
	if len(asked) <= manyResources {
		return
	}
	offered := corev1.ResourceList{}
	for _, p := range s.in.Pools {
		for i := range p.InstanceTypes {
			maps.Copy(offered, p.InstanceTypes[i].Allocatable)
		}
	}
	for _, node := range s.in.Cluster.Nodes {
		maps.Copy(offered, node.Node.Status.Allocatable)
	}
	for _, d := range s.demands {
		for _, name := range slices.Sorted(maps.Keys(d.Requests)) {
			if _, ok := offered[name]; !ok {
				d.setAside(fmt.Sprintf("the pod needs %s, and no instance type and no node has any", name))
				break
			}
		}
	}
}

// abridge cuts the middle out of a long reason, which ends with what the pool offers.
func abridge(reason string) string {
	if len(reason) <= mostReasonBytes {
		return reason
	}
	return strings.ToValidUTF8(reason[:mostReasonBytes/2]+" ... "+reason[len(reason)-mostReasonBytes/2:], "")
}
