package surge_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const badRecord = `{"hash":"!","serving":1}`

func record(text string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, surge.AnnotationReleased, text) }
}

func recordFrom(since time.Time) func(*corev1.Pod) {
	return record(fmt.Sprintf(`{"hash":"!","serving":1,"since":%q,"deadline":"2999-01-01T00:00:00Z"}`, since.Format(time.RFC3339)))
}

// forbidPatches counts the patches of pods, and refuses them as a missing role does.
func forbidPatches(w *fake.World) *atomic.Int32 {
	var patches atomic.Int32
	w.Intercept(func(action clienttesting.Action) error {
		if !action.Matches("patch", "pods") {
			return nil
		}
		patches.Add(1)
		return apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no role allows it"))
	})
	return &patches
}

func TestRecordFromATemplateMeansNothing(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1)
		fake.Edit(w, s.first[0], record(badRecord))
		s.pass(time.Minute)
		s.wantKept()
		w.Check(s.made == 0, "%d pods were made", s.made)
		s.drift()
		s.wantMoved()
	})
}

func TestPodWithAMadeUpOwnerKeepsNoNode(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 0)
		pod := s.old.Pod("stray", fake.OwnedBy("ReplicaSet"), record(badRecord))
		s.pass(fake.Moment)
		pod = fake.Now(w, pod)
		w.Check(len(pod.Annotations) == 0 && len(pod.Labels) == 1 && metav1.GetControllerOf(pod) == nil, "the pod is left as %+v", pod.ObjectMeta)
		// It is now a pod without a controller like any other, which its owner can let go.
		fake.Edit(w, pod, func(pod *corev1.Pod) { pod.Annotations = map[string]string{workload.AnnotationSafeToEvict: "true"} })
		s.drift()
		s.until(5*time.Minute, "the node goes", s.old.Gone)
	})
}

func TestRewrittenRecordDoesNotProlongASurgeForEver(t *testing.T) {
	for name, c := range map[string]struct {
		ahead, every, limit time.Duration
	}{
		"far deadline":      {0, never, surge.MaxWait + time.Minute},
		"dated ahead":       {24 * time.Hour, never, time.Minute},
		"renewed each hour": {0, time.Hour, surge.MaxWait + 15*time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				s := newFixture(w, 1)
				s.startTime = never
				s.drift()
				s.awaitSurge()
				var written time.Time
				for start := time.Now(); s.released() > 0; w.Pass(30 * time.Second) {
					w.Check(time.Since(start) < c.limit, "the surge goes on after %s", c.limit)
					if time.Since(written) >= c.every {
						written = time.Now()
						fake.Edit(w, s.first[0], recordFrom(written.Add(c.ahead)))
					}
				}
				w.Check(owned(fake.Now(w, s.first[0])), "the pod is not back in its ReplicaSet")
			})
		})
	}
}

func TestGracePeriodOverrulesAPodThatCannotBePutBack(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 0, fake.GracePeriod("5m"))
		patches := forbidPatches(w)
		s.old.Pod("stray", fake.OwnedBy("ReplicaSet"), record(badRecord))
		s.pass(fake.Moment)
		s.drift()
		s.until(7*time.Minute, "the node goes", s.old.Gone)
		w.Check(patches.Load() <= 7, "%d patches were sent", patches.Load())
	})
}

func TestTurningSurgesOffWithTheirRoleStrandsNoNode(t *testing.T) {
	forEachCause(t, func(w *fake.World, cause func(*fixture)) {
		s := newFixture(w, 1).guard(1)
		cause(s)
		s.awaitSurge()
		patches := forbidPatches(w)
		w.Options.Surge = false
		w.Start()
		s.wantMoved()
		w.Check(patches.Load() == 1, "%d patches were sent", patches.Load())
		w.WantEvent("first-0", "SurgeStranded", "delete it once its successor is available")
	})
}

func TestPodIsPutBackOnceARefusalEnds(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		s := newFixture(w, 1)
		s.startTime = never
		s.drift()
		s.awaitSurge()
		s.EditPool(s.pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = nil })
		patches := forbidPatches(w)
		s.pass(150 * time.Second)
		w.Check(s.released() == 1 && patches.Load() == 3, "%d pods are released after %d patches", s.released(), patches.Load())
		w.Intercept(nil)
		s.pass(time.Minute)
		s.wantKept()
	})
}
