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

// A node with a fraction of a GPU advertises one GPU, and is the cheapest that does, but may lack the memory that a
// pod needs. So one is bought only if the pool or the pod asks for it. That holds for pods without a GPU too, since
// the scheduler would bind others to their node.

const fractionObjection = "a node with a fraction of a GPU is bought only if the pool or the pod names its family or type, or bounds " + awsv1.LabelInstanceGPUMemory

// unaskedFractions returns the templates of new nodes that have a fraction of a GPU which their pool does not ask for.
func unaskedFractions(problem *model.Problem) (templates []*model.Template) {
	for _, t := range problem.Templates {
		if t.Pool != nil && device.HasGPUFraction(t.Node.Labels[corev1.LabelInstanceTypeStable]) && !asksForFraction(t.Pool.InstanceRequirements, t) {
			templates = append(templates, t)
		}
	}
	return templates
}

// asksForFraction reports whether a requirement that the template meets names its family or type, or bounds its GPU's memory.
func asksForFraction(requirements []karpv1.Requirement, t *model.Template) bool {
	return slices.ContainsFunc(requirements, func(r karpv1.Requirement) bool {
		key := karpv1.CanonicalLabel(r.Key)
		names := (key == awsv1.LabelInstanceFamily || key == corev1.LabelInstanceTypeStable) && r.Operator == corev1.NodeSelectorOpIn
		bounds := key == awsv1.LabelInstanceGPUMemory && r.Operator != corev1.NodeSelectorOpExists && r.Operator != corev1.NodeSelectorOpNotIn
		value, present := t.Node.Labels[key]
		return (names || bounds) && requirement.Allows(r, value, present)
	})
}

// refuseFractions adds an objection to each of the templates that the group does not ask for either, unless it has one.
// Other templates may share their place in the sample, so the objection gets a place of its own.
func refuseFractions(g *model.Group, unasked []*model.Template, sample templateSample, objections []string) []string {
	own := len(objections)
	for _, t := range unasked {
		if objections[sample.nodeOf[t.ID]] == "" && !asksForFraction(g.LabelRequirements, t) {
			objections, sample.nodeOf[t.ID] = append(objections[:own:own], fractionObjection), int32(own)
		}
	}
	return objections
}
