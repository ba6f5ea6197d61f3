package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// Some nodes pass the filters for pods that cannot run on them, and are cheaper than those on which they can:
//
//   - A node with a fraction of a GPU advertises one GPU, but may lack the memory that a pod needs. Pods without a GPU do not get
//     one either, since the scheduler would bind others to their node.
//   - A Windows node runs none of the Linux DaemonSets, and so has more room. Few Linux pods say that they need Linux.
//
// So a plan uses them only on request.

const (
	fractionObjection = "a node with a fraction of a GPU is bought only if the pool or the pod names its family or type, or bounds " + awsv1.LabelInstanceGPUMemory
	windowsObjection  = "a Windows node is planned only for a pod that asks for one, as by the node selector " + corev1.LabelOSStable + ": windows"
)

// onRequest is a template that a group may use only if it asks for it.
type onRequest struct {
	*model.Template
	askedForBy func(*model.Group, *model.Template) bool
	objection  string
}

func templatesOnRequest(problem *model.Problem) (templates []onRequest) {
	for _, t := range problem.Templates {
		if isWindows(t.Node.Labels) {
			templates = append(templates, onRequest{t, asksForWindows, windowsObjection})
		}
		if t.Pool != nil && device.HasGPUFraction(t.Node.Labels[corev1.LabelInstanceTypeStable]) && !namesFraction(t.Pool.InstanceRequirements, t) {
			templates = append(templates, onRequest{t, asksForFraction, fractionObjection})
		}
	}
	return templates
}

// refuseUnasked adds an objection to each of the templates that the group does not ask for, unless it has one.
// Other templates may share their place in the sample, so the objection gets a place of its own.
func refuseUnasked(g *model.Group, templates []onRequest, sample templateSample, objections []string) []string {
	for _, t := range templates {
		if objections[sample.nodeOf[t.ID]] != "" || t.askedForBy(g, t.Template) {
			continue
		}
		if !slices.Contains(objections, t.objection) {
			objections = append(slices.Clip(objections), t.objection)
		}
		sample.nodeOf[t.ID] = int32(slices.Index(objections, t.objection))
	}
	return objections
}

func asksForFraction(g *model.Group, t *model.Template) bool {
	return namesFraction(g.LabelRequirements, t)
}

// namesFraction reports whether a requirement that the template meets names its family or type, or bounds its GPU's memory.
func namesFraction(requirements []karpv1.Requirement, t *model.Template) bool {
	return slices.ContainsFunc(requirements, func(r karpv1.Requirement) bool {
		key := karpv1.CanonicalLabel(r.Key)
		names := (key == awsv1.LabelInstanceFamily || key == corev1.LabelInstanceTypeStable) && r.Operator == corev1.NodeSelectorOpIn
		bounds := key == awsv1.LabelInstanceGPUMemory && r.Operator != corev1.NodeSelectorOpExists && r.Operator != corev1.NodeSelectorOpNotIn
		value, present := t.Node.Labels[key]
		return (names || bounds) && requirement.Allows(r, value, present)
	})
}

func isWindows(labels map[string]string) bool {
	return labels[corev1.LabelOSStable] == string(corev1.Windows)
}

// asksForWindows reports whether the pod says that it is for Windows, or names the template's pool, one of its own labels or one of its taints.
func asksForWindows(g *model.Group, t *model.Template) bool {
	names := func(r karpv1.Requirement) bool {
		key := karpv1.CanonicalLabel(r.Key)
		value, present := t.Node.Labels[key]
		switch {
		case !requirement.Allows(r, value, present):
			return false
		case key == corev1.LabelOSStable:
			return r.Operator == corev1.NodeSelectorOpIn || !requirement.Allows(r, string(corev1.Linux), true)
		case key == corev1.LabelWindowsBuild:
			return !requirement.Allows(r, "", false)
		}
		return r.Operator == corev1.NodeSelectorOpIn && (key == karpv1.LabelNodePool || !karpv1.IsWellKnownLabel(key))
	}
	namesTaint := func(toleration corev1.Toleration) bool {
		return slices.ContainsFunc(t.Node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == toleration.Key })
	}
	return g.Pod.Spec.OS != nil && g.Pod.Spec.OS.Name == corev1.Windows ||
		slices.ContainsFunc(g.LabelRequirements, names) || slices.ContainsFunc(g.Pod.Spec.Tolerations, namesTaint)
}
