package provisioning

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

func reserved(id string, left int, unavailable string) offering.Offering {
	return offering.Offering{Zone: "zone-1", CapacityType: offering.Reserved, Price: 1e-7, Unavailable: unavailable,
		Labels: map[string]string{awsv1.LabelCapacityReservationID: id}, Stock: &offering.Stock{Name: id, Left: left}}
}

// runningInReservation returns a node of the reservation cr-1 that has four pods. From then on only these offerings are sold.
func (f *fixture) runningInReservation(offerings ...offering.Offering) *karpv1.NodeClaim {
	f.editPool(func(pool *karpv1.NodePool) {
		pool.Spec.Template.Spec.Requirements = []karpv1.Requirement{{Key: karpv1.LabelCapacityType, Operator: corev1.NodeSelectorOpExists}}
	})
	claim, _ := f.running("web", 4)
	f.offerings.Store(&offerings)
	claim = f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Labels[awsv1.LabelCapacityReservationID] = "cr-1" })
	f.pass(moment)
	return claim
}

func (f *fixture) planAfter(claim *karpv1.NodeClaim) (*provisioner.LateReplacement, error) {
	return f.replacer.Room().PlanAfterTermination(f.Context(), karpv1.DisruptionReasonDrifted, claim)
}

func TestTerminationIsPlannedOnlyIfItFreesWhatIsMissing(t *testing.T) {
	full := reserved("cr-1", 0, "")
	for name, c := range map[string]struct {
		offerings []offering.Offering
		// limit, if set, makes the pool a static one.
		limit string
		want  provisioner.TerminateFirstCause
	}{
		"a full reservation":              {offerings: []offering.Offering{full}, want: provisioner.NoReservedCapacity},
		"a free instance":                 {offerings: []offering.Offering{reserved("cr-1", 1, "")}},
		"on-demand as a fallback":         {offerings: []offering.Offering{full, instanceType.Offerings[0]}},
		"a reservation that is not its":   {offerings: []offering.Offering{reserved("cr-2", 0, "")}},
		"a capacity block that ends":      {offerings: []offering.Offering{reserved("cr-1", 0, "the capacity block is about to end")}},
		"static, a full reservation":      {offerings: []offering.Offering{full}, limit: "2", want: provisioner.NoReservedCapacity},
		"static, at its limit":            {offerings: instanceType.Offerings, limit: "1", want: provisioner.StaticAtLimit},
		"static, at its limit, and full":  {offerings: []offering.Offering{full}, limit: "1", want: provisioner.StaticAtLimit},
		"static, at its limit, sold out":  {offerings: []offering.Offering{reserved("cr-2", 0, "")}, limit: "1"},
		"static, over its limit":          {offerings: instanceType.Offerings, limit: "0"},
		"static, with room for a further": {offerings: instanceType.Offerings, limit: "2"},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				claim := f.runningInReservation(c.offerings...)
				if c.limit != "" {
					f.fix(1, c.limit)
				}
				late, err := f.planAfter(claim)
				if c.want == "" {
					f.check(errors.Is(err, provisioner.ErrTerminationFreesNothing), "got %+v, %v", late, err)
					return
				}
				f.must(err)
				f.check(late.Cause == c.want && len(late.Stranded) == 4 && late.Rival == nil, "got %+v", late)
				f.check(full.Stock.Left == 0, "the shared offering was changed")
				f.wantClaims(1)
			})
		})
	}
}

func TestOnlyAPodThatCouldTakeTheFreedInstanceIsARival(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim := f.runningInReservation(reserved("cr-1", 0, ""))
		f.pending("web", 1)
		f.pending("minor", 1, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(-1)) })
		f.pending("huge", 1, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus("64") })
		f.pass(moment)
		late, err := f.planAfter(claim)
		f.check(err == nil && late.Rival == nil, "got %+v, %v", late, err)

		rival := f.pending("batch", 1)[0]
		f.pass(moment)
		late, err = f.planAfter(claim)
		f.check(err == nil && late.Rival != nil && late.Rival.Name == rival.Name, "got %+v, %v", late, err)
	})
}

func TestNodeThatStaysKeepsItsShareOfTheLimitsFromItsPods(t *testing.T) {
	runFixture(t, func(f *fixture) {
		claim, _ := f.running("web", 4)
		claim = f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Status.NodeName = claim.Name })
		for cpu, want := range map[string]int{"4": 4, "8": 0} {
			f.editPool(func(pool *karpv1.NodePool) {
				pool.Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: cpus(cpu)[corev1.ResourceCPU]}
			})
			stranded, err := f.replacer.Room().Stranded(f.Context(), karpv1.DisruptionReasonUnhealthy, claim)
			f.check(err == nil && len(stranded) == want, "under a limit of %s CPUs, %d pods are stranded: %v", cpu, len(stranded), err)
		}
	})
}

func TestStaticNodesPodsArePlannedOntoAReplacementThatExists(t *testing.T) {
	runFixture(t, func(f *fixture) {
		busy, _ := f.running("web", 2)
		f.must(f.provisioner.Grow(f.Context(), f.fix(3, "3"), 2))
		f.pass(moment)
		launched := f.wantClaims(3)[1:]
		for _, claim := range launched {
			f.editClaim(claim.Name, func(claim *karpv1.NodeClaim) { claim.Annotations[cluster.AnnotationMove] = "drifted/earlier" })
			f.launch(claim.Name, "4")
		}
		f.pass(moment)
		for _, onto := range launched {
			planned, err := f.replacer.PlanOnto(f.Context(), karpv1.DisruptionReasonDrifted, busy, onto)
			f.must(err)
			destinations, err := planned.Reserve(f.Context(), nil)
			f.check(err == nil && len(destinations) == 1 && destinations[0] == onto.Name, "the pods go to %v, not %s: %v", destinations, onto.Name, err)
			f.must(planned.Release(f.Context()))
		}
		f.wantClaims(3)
	})
}
