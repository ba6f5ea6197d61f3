package buffer

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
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

func TestABufferThatCannotBeReadKeepsItsSize(t *testing.T) {
	const ref = `"podTemplateRef": {"name": "a"}`
	for text, want := range map[string]struct {
		replicas int
		reason   string
	}{
		`{"spec": {"replicas": "5%", ` + ref + `}, "status": {"replicas": 4}}`:            {4, "ResolutionFailed"},
		`{"spec": {"replicas": 90, "limits": 1, ` + ref + `}, "status": {"replicas": 4}}`: {4, "ResolutionFailed"},
		`{"spec": {"replicas": 90, "limits": 1, ` + ref + `}}`:                            {0, "ResolutionFailed"},
		`{"spec": {"replicas": 3, ` + ref + `}, "status": {"replicas": "many"}}`:          {3, "Resolved"},
	} {
		var object autoscalingv1beta1.CapacityBuffer
		must(t, object.UnmarshalJSON([]byte(text)))
		// The second pass reads the status that the first has written, as a new leader would.
		for range 2 {
			var o outcome
			o.Buffer, o.invalid = headroom.Resolve(&object, func(_, _, _ string) (runtime.Object, error) { return &corev1.PodTemplate{}, nil })
			o.describe(&object)
			if ready := object.Status.Conditions[0]; o.Replicas != want.replicas || ready.Reason != want.reason {
				t.Errorf("%s: %d pods and %+v, want %+v", text, o.Replicas, ready, want)
			}
		}
	}
}
