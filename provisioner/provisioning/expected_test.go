package provisioning

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

func TestNewNodeIsKeptForAPodThatAwaitsItsStorageDriversLabel(t *testing.T) {
	inTheZone := func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{awsv1.LabelEBSZone: "zone-1"} }
	story(t, func(r *rig) {
		r.pending("db", 1, inTheZone)
		r.pass(moment)
		name := r.wantClaims(1)[0].Name
		r.register(name, "4")
		r.pending("other-db", 1, inTheZone)
		r.pass(moment)
		r.wantClaims(1)

		r.initialize(name)
		r.pass(time.Minute)
		r.wantClaims(1)
	})
}
