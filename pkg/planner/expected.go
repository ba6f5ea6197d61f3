package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// ExpectedNode returns the Node that an instance of this offering will have become once it is initialised.
func ExpectedNode(name string, poolLabels map[string]string, taints []corev1.Taint, instanceType *offering.InstanceType, o offering.Offering) *corev1.Node {
	labels := make(map[string]string, len(poolLabels)+len(instanceType.Labels)+len(o.Labels)+len(karpv1.LabelAliases)+6)
	maps.Copy(labels, poolLabels)
	requirement.SetLabels(labels, instanceType, o)
	addAliases(labels)
	labels[corev1.LabelHostname] = name
	labels[karpv1.LabelRegistered], labels[karpv1.LabelInitialized] = "true", "true"
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.NodeSpec{Taints: taints},
		// The phase is what cluster.IsStarting looks for.
		Status: corev1.NodeStatus{Phase: corev1.NodePending, Capacity: instanceType.Capacity, Allocatable: instanceType.Allocatable, DeclaredFeatures: kubeletFeatures},
	}
}

// kubeletFeatures are what a new node is taken to declare: all that a pod can need. The API server drops the fields
// of a feature that is off, and a kubelet of its version has the same defaults. An older one's refusal is learnt.
var kubeletFeatures = func() []string {
	names := make([]string, len(features.AllFeatures))
	for i, feature := range features.AllFeatures {
		names[i] = feature.Name()
	}
	slices.Sort(names)
	return names
}()

// WithAliases returns a new node as it will be once it has the other names of its labels. Some come
// late: the EBS driver adds its name for the zone only when its own pod runs.
func WithAliases(node *corev1.Node) *corev1.Node {
	labelled := *node
	labelled.Labels = maps.Clone(node.Labels)
	if addAliases(labelled.Labels); len(labelled.Labels) == len(node.Labels) {
		return node
	}
	return &labelled
}

func addAliases(labels map[string]string) {
	for alias, key := range karpv1.LabelAliases {
		if value, ok := labels[key]; ok {
			labels[alias] = value
		}
	}
}

// Expected is ExpectedNode for a planned node.
func (n *Node) Expected(name string) *corev1.Node {
	return ExpectedNode(name, n.Labels, n.Pool.Spec.Template.Spec.Taints, n.InstanceType, n.Offering)
}
