package safety

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestLimitsCountCapacityAndNodes(t *testing.T) {
	node := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	for limit, breach := range map[[2]string]bool{{"cpu", "8"}: false, {"cpu", "7999m"}: true, {"nodes", "2"}: false, {"nodes", "1"}: true} {
		limits := corev1.ResourceList{corev1.ResourceName(limit[0]): resource.MustParse(limit[1])}
		if got := limitBreach(limits, []corev1.ResourceList{node, node}); (got != "") != breach {
			t.Errorf("limit %v: got %q, want a breach to be %t", limit, got, breach)
		}
	}
}
