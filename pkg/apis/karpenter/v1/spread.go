package v1

import "k8s.io/apimachinery/pkg/util/validation/field"

// AnnotationDefaultSpread is for a NodePool. The value "false" turns off the spreading of replicas that state no spread.
const AnnotationDefaultSpread = "karpenter-scheduler/default-spread"

// SpreadsByDefault reports whether the pool spreads replicas that state no spread. A bad value is as good as none.
func (p *NodePool) SpreadsByDefault() bool { return p.Annotations[AnnotationDefaultSpread] != "false" }

// ValidateDefaultSpread finds the uses of AnnotationDefaultSpread that have no effect. None stops the pool's launches.
func (p *NodePool) ValidateDefaultSpread() field.ErrorList {
	var errs field.ErrorList
	if value, set := p.Annotations[AnnotationDefaultSpread]; set && value != "true" && value != "false" {
		errs = append(errs, field.NotSupported(field.NewPath("metadata", "annotations").Key(AnnotationDefaultSpread), value, []string{"true", "false"}))
	}
	if _, set := p.Spec.Template.Annotations[AnnotationDefaultSpread]; set {
		path := field.NewPath("spec", "template", "metadata", "annotations").Key(AnnotationDefaultSpread)
		errs = append(errs, field.Forbidden(path, "it belongs in the NodePool's own metadata.annotations"))
	}
	return errs
}
