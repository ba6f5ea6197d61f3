package provisioning

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

func TestNewNodeIsKeptForAPodThatAwaitsItsStorageDriversLabel(t *testing.T) {
	inTheZone := func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{awsv1.LabelEBSZone: "zone-1"} }
	runFixture(t, func(f *fixture) {
		f.pending("db", 1, inTheZone)
		f.pass(moment)
		name := f.wantClaims(1)[0].Name
		f.register(name, "4")
		f.pending("other-db", 1, inTheZone)
		f.pass(moment)
		f.wantClaims(1)

		f.initialize(name)
		f.pass(time.Minute)
		f.wantClaims(1)
	})
}
