package provisioning

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

var (
	errDenied = apierrors.NewBadRequest(`admission webhook "licence" denied the request: no licence`)
	errBound  = apierrors.NewConflict(corev1.Resource("pods/binding"), "web", errors.New("it is already assigned"))
)

// strictFilters may insist on a storage driver, and have one extender.
type strictFilters struct {
	lenientFilters
	driver    string
	objection string
	failure   error
}

func (f strictFilters) Verify(_ context.Context, nodes []cluster.Node, moves []planner.Assignment) (refusals []planner.Refusal, _ error) {
	for i, move := range moves {
		if f.driver != "" && nodes[move.Node].LacksDriver(f.driver) {
			refusals = append(refusals, planner.Refusal{Assignment: i, Count: move.Count, Reason: "no driver"})
		}
	}
	return refusals, nil
}

func (f strictFilters) AskExtenders(*corev1.Pod, *corev1.Node) (string, error) {
	return f.objection, f.failure
}

func (r *rig) useFilters(filters planner.Filters) {
	defer r.state.Lock().Unlock()
	r.state.Filters = filters
}

// answerBindings sets what the API server says to a binding, by the node's name.
func (r *rig) answerBindings(answer func(node string) error) {
	r.kubeClient.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		binding, is := action.(clienttesting.CreateAction).GetObject().(*corev1.Binding)
		if !is {
			return false, nil, nil
		}
		return true, nil, answer(binding.Target.Name)
	})
}

// source buys a node for four replicas.
func (r *rig) source(edits ...func(*corev1.Pod)) *karpv1.NodeClaim {
	pods := r.pending("web", 4, append(edits, ofReplicaSet)...)
	r.pass(moment)
	name := r.newest().Name
	r.boot(name)
	r.bind(name, pods...)
	r.pass(moment)
	return r.env.Cache.Claim(name)
}

// accepted asks as the executor does, and rolls the move back if the answer is no.
func (r *rig) accepted(move *Replacement, source *karpv1.NodeClaim) error {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	err := move.Accepted(ctx)
	if err != nil {
		r.must(move.Release(r.Context()))
		r.editClaim(source.Name, func(claim *karpv1.NodeClaim) {
			claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c metav1.Condition) bool { return c.Type == karpv1.ConditionDisruptionReason })
		})
		r.pass(moment)
	}
	return err
}

func TestMoveAsksWhatPlansLeaveOut(t *testing.T) {
	for name, c := range map[string]struct {
		filters strictFilters
		// admission is the answer for the destination, and atHome for the node that the pod is on.
		admission, atHome error
		theirs            bool
		want              string
		learnt            bool
	}{
		"all agree":                        {admission: errBound},
		"a driver is missing":              {filters: strictFilters{driver: "files"}, want: "no driver", learnt: true},
		"an extender refuses":              {filters: strictFilters{objection: "no card"}, want: "no card", learnt: true},
		"an extender is down":              {filters: strictFilters{failure: errors.New("no answer")}, want: "no answer"},
		"our extender and their pod":       {filters: strictFilters{objection: "no card"}, theirs: true},
		"admission denies":                 {admission: errDenied, want: "no licence", learnt: true},
		"admission denies every node":      {admission: errDenied, atHome: errDenied, want: "no licence", learnt: true},
		"admission denies their pod":       {admission: errDenied, atHome: errBound, theirs: true, want: "no licence", learnt: true},
		"admission denies us their pods":   {admission: errDenied, atHome: errDenied, theirs: true},
		"a webhook takes no dry run":       {admission: apierrors.NewBadRequest(`admission webhook "audit" does not support dry run`)},
		"we have no right to bind":         {admission: apierrors.NewForbidden(corev1.Resource("pods"), "web", errors.New("cannot create resource"))},
		"a webhook that must answer fails": {admission: apierrors.NewInternalError(errors.New("failed calling webhook")), want: "failed calling"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				source := r.source(func(pod *corev1.Pod) {
					if c.theirs {
						ofStockScheduler(pod)
					}
				})
				target := r.emptyNodes(1)[0]
				r.useFilters(c.filters)
				r.answerBindings(func(node string) error { return map[string]error{target: c.admission, source.Name: c.atHome}[node] })
				err := r.accepted(r.reserve(source), source)
				r.check((err == nil) == (c.want == "") && (err == nil || strings.Contains(err.Error(), c.want)), "got %v, want %q", err, c.want)
				if r.wantClaims(2); err != nil {
					r.reserve(source)
					r.check((len(r.claims()) == 3) == c.learnt, "the next move leaves %d claims", len(r.claims()))
				}
			})
		})
	}
}

func TestMoveWaitsForTheDriverOfItsReplacement(t *testing.T) {
	story(t, func(r *rig) {
		source := r.source()
		r.useFilters(strictFilters{driver: "files"})
		r.answerBindings(func(string) error { return errBound })
		move, began := r.reserve(source), time.Now()
		r.boot(r.newest().Name)
		csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: r.newest().Name}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "files"}}}}
		time.AfterFunc(20*time.Second, func() { _ = r.kubeClient.Tracker().Add(csiNode) })
		r.must(r.accepted(move, source))
		r.check(time.Since(began) > 20*time.Second, "the move did not wait for the driver")
	})
}

func TestReplacementThatDoesNotTakeThePodsIsNotBoughtAgainSoon(t *testing.T) {
	for _, filters := range []strictFilters{{objection: "no card"}, {failure: errors.New("no card")}} {
		story(t, func(r *rig) {
			source := r.source()
			r.useFilters(filters)
			blocked := func() bool {
				_, err := r.replacer.PlanWithout(r.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
				return err != nil && strings.Contains(err.Error(), "no card")
			}
			fail := func() {
				move := r.reserve(source)
				r.boot(r.newest().Name)
				r.check(r.accepted(move, source) != nil, "the move was accepted")
				r.deleteClaim(r.newest().Name)
			}
			for _, backoff := range []time.Duration{minMoveBackoff, 2 * minMoveBackoff} {
				fail()
				r.pass(backoff - 2*moment)
				r.check(blocked(), "another is bought within %s", backoff)
				r.pass(2 * moment)
			}
			fail()
			r.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"card": "yes"} })
			fail()

			// Pods that have to go are still bought for.
			r.check(blocked(), "another is bought at once")
			r.deleteClaim(source.Name)
			r.pass(moment)
			r.wantStored(r.wantClaims(6)[5], 4)
		})
	}
}
