package check

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Controller is how karpenter-scheduler is installed, or would be, and Karpenter beside it.
type Controller struct {
	Installed Fact[Installations]
	// Planned is our Deployment as the user would install it, or nil, and Default as the chart would with no values.
	Planned, Default *Installation
	// Provisioning is whether some process of ours manages the nodes now.
	Provisioning Fact[bool]
}

// deployment is ours, as it is installed or else as it is planned.
func (c *Controller) deployment() *Installation {
	return cmp.Or(c.Installed.Value.Ours, c.Planned, c.Default)
}

// setting returns ours if we are installed or planned, and else Karpenter's, which a migration carries over.
func (c *Controller) setting(flag string) string {
	return cmp.Or(c.Installed.Value.Ours, c.Planned, c.Installed.Value.Karpenter, &Installation{}).Settings[flag]
}

// runsOutside reports whether the controller is a process outside the cluster, as on a laptop.
func (c *Controller) runsOutside() bool {
	return c.Installed.Err == nil && c.Installed.Value.Ours == nil && c.Provisioning.Value
}

// eksOptional reports whether the controller can do without EKS.
func (c *Controller) eksOptional() bool {
	return c.setting("cluster-endpoint") != "" && !isTrue(c.setting("eks-control-plane"))
}

// reserves reports whether new nodes get the reserved taint, as they do by default.
func (c *Controller) reserves() bool {
	timeout, err := time.ParseDuration(c.setting("reservation-timeout"))
	return err != nil || timeout > 0
}

// replica returns one of our pods, and a variant of it that also has the tolerations of Karpenter's pods.
func (c *Controller) replica() (pod, variant *corev1.Pod) {
	pod = cluster.PodFrom(&c.deployment().Spec.Template)
	variant = pod.DeepCopy()
	if karpenter := c.Installed.Value.Karpenter; karpenter != nil {
		variant.Spec.Tolerations = append(variant.Spec.Tolerations, karpenter.Spec.Template.Spec.Tolerations...)
	}
	return pod, variant
}
