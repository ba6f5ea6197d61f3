package buffer

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
)

func TestAnUnusableBufferHasKarpentersReason(t *testing.T) {
	for spec, want := range map[string]string{
		`{"replicas": 1, "podTemplateRef": {"name": "a"}}`:                       "PodTemplateNotFound",
		`{"replicas": 1, "scalableRef": {"kind": "Deployment", "name": "a"}}`:    "ScalableRefNotFound",
		`{"replicas": 1, "scalableRef": {"kind": "Rollout", "name": "a"}}`:       "ResolutionFailed",
		`{"replicas": "5%", "scalableRef": {"kind": "Deployment", "name": "a"}}`: "ResolutionFailed",
	} {
		var object autoscalingv1beta1.CapacityBuffer
		if err := object.UnmarshalJSON([]byte(`{"spec": ` + spec + `}`)); err != nil {
			t.Fatal(err)
		}
		_, invalid := headroom.Resolve(&object, func(_, _, _ string) (runtime.Object, error) { return nil, nil })
		outcome{invalid: invalid}.describe(&object)
		if got := object.Status.Conditions[0]; got.Reason != want {
			t.Errorf("%s: got %+v, want %s", spec, got, want)
		}
	}
}
