package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func TestPodGetsANodeOnceThatChosenForItsVolumeIsDeleted(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool()
	// The node has no zone, so the volume is never made.
	chosen, err := env.Kube.CoreV1().Nodes().Create(env.Ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: env.Name}}, metav1.CreateOptions{})
	env.Must(err)
	env.ApplyYAML(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-0, annotations: {volume.kubernetes.io/selected-node: %s}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`, chosen.Name))
	env.StatefulSet("db", 1)
	env.AwaitEvent("db-0", "FailedScheduling", "No node can be bought")

	env.Must(env.Kube.CoreV1().Nodes().Delete(env.Ctx, chosen.Name, metav1.DeleteOptions{}))
	env.AwaitRunning("db", 1)
	env.ExpectLaunches(1)
}
