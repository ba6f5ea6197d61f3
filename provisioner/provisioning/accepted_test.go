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
	// maxPods, if set, stands for a limit that only the real node shows.
	maxPods int
}

func (filters strictFilters) Verify(_ context.Context, nodes []cluster.Node, moves []planner.Assignment) (refusals []planner.Refusal, _ error) {
	for i, move := range moves {
		if filters.driver != "" && nodes[move.Node].LacksDriver(filters.driver) {
			refusals = append(refusals, planner.Refusal{Assignment: i, Count: move.Count, Reason: "no driver"})
		}
		if filters.maxPods > 0 && len(nodes[move.Node].Pods)+move.Count > filters.maxPods {
			refusals = append(refusals, planner.Refusal{Assignment: i, Count: move.Count, Reason: "too many volumes"})
		}
	}
	return refusals, nil
}

func (filters strictFilters) AskExtenders(*corev1.Pod, *corev1.Node) (string, error) {
	return filters.objection, filters.failure
}

func (f *fixture) useFilters(filters planner.Filters) {
	defer f.state.Lock().Unlock()
	f.state.Filters = filters
}

// answerBindings sets what the API server says to a binding, by the node's name.
func (f *fixture) answerBindings(answer func(node string) error) {
	f.kubeClient.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		binding, is := action.(clienttesting.CreateAction).GetObject().(*corev1.Binding)
		if !is {
			return false, nil, nil
		}
		return true, nil, answer(binding.Target.Name)
	})
}

// source buys a node for four replicas.
func (f *fixture) source(edits ...func(*corev1.Pod)) *karpv1.NodeClaim {
	pods := f.pending("web", 4, append(edits, ofReplicaSet)...)
	f.pass(moment)
	name := f.newest().Name
	f.boot(name)
	f.bind(name, pods...)
	f.pass(moment)
	return f.env.Cache.Claim(name)
}

// accepted asks as the executor does, and rolls the move back if the answer is no.
func (f *fixture) accepted(move *Replacement, source *karpv1.NodeClaim) error {
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	err := move.Accepted(ctx)
	if err != nil {
		f.must(move.Release(f.Context()))
		f.editClaim(source.Name, func(claim *karpv1.NodeClaim) {
			claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c metav1.Condition) bool { return c.Type == karpv1.ConditionDisruptionReason })
		})
		f.pass(moment)
	}
	return err
}

func TestMoveAsksWhatPlansLeaveOut(t *testing.T) {
	for name, c := range map[string]struct {
		filters strictFilters
		// admission is the answer for the destination, and atSource for the node that the pod is on.
		admission, atSource error
		theirs              bool
		want                string
		learnt              bool
	}{
		"all agree":                        {admission: errBound},
		"a driver is missing":              {filters: strictFilters{driver: "files"}, want: "no driver", learnt: true},
		"an extender refuses":              {filters: strictFilters{objection: "no card"}, want: "no card", learnt: true},
		"an extender is down":              {filters: strictFilters{failure: errors.New("no answer")}, want: "no answer"},
		"our extender and their pod":       {filters: strictFilters{objection: "no card"}, theirs: true},
		"admission denies":                 {admission: errDenied, want: "no licence", learnt: true},
		"admission denies every node":      {admission: errDenied, atSource: errDenied, want: "no licence", learnt: true},
		"admission denies their pod":       {admission: errDenied, atSource: errBound, theirs: true, want: "no licence", learnt: true},
		"admission denies us their pods":   {admission: errDenied, atSource: errDenied, theirs: true},
		"a webhook takes no dry run":       {admission: apierrors.NewBadRequest(`admission webhook "audit" does not support dry run`)},
		"we have no right to bind":         {admission: apierrors.NewForbidden(corev1.Resource("pods"), "web", errors.New("cannot create resource"))},
		"a webhook that must answer fails": {admission: apierrors.NewInternalError(errors.New("failed calling webhook")), want: "failed calling"},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f *fixture) {
				source := f.source(func(pod *corev1.Pod) {
					if c.theirs {
						ofStockScheduler(pod)
					}
				})
				target := f.emptyNodes(1)[0]
				f.useFilters(c.filters)
				f.answerBindings(func(node string) error { return map[string]error{target: c.admission, source.Name: c.atSource}[node] })
				err := f.accepted(f.reserve(source), source)
				f.check((err == nil) == (c.want == "") && (err == nil || strings.Contains(err.Error(), c.want)), "got %v, want %q", err, c.want)
				if f.wantClaims(2); err != nil {
					f.reserve(source)
					f.check((len(f.claims()) == 3) == c.learnt, "the next move leaves %d claims", len(f.claims()))
				}
			})
		})
	}
}

func TestMoveWaitsForTheDriverOfItsReplacement(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source := f.source()
		f.useFilters(strictFilters{driver: "files"})
		f.answerBindings(func(string) error { return errBound })
		move, began := f.reserve(source), time.Now()
		f.boot(f.newest().Name)
		csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: f.newest().Name}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "files"}}}}
		time.AfterFunc(20*time.Second, func() { _ = f.kubeClient.Tracker().Add(csiNode) })
		f.must(f.accepted(move, source))
		f.check(time.Since(began) > 20*time.Second, "the move did not wait for the driver")
	})
}

func TestReplacementThatDoesNotTakeThePodsIsNotBoughtAgainSoon(t *testing.T) {
	for _, filters := range []strictFilters{{objection: "no card"}, {failure: errors.New("no card")}} {
		runFixture(t, func(f *fixture) {
			source := f.source()
			f.useFilters(filters)
			blocked := func() bool {
				_, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
				return err != nil && strings.Contains(err.Error(), "no card")
			}
			fail := func() {
				move := f.reserve(source)
				f.boot(f.newest().Name)
				f.check(f.accepted(move, source) != nil, "the move was accepted")
				f.deleteClaim(f.newest().Name)
			}
			for _, backoff := range []time.Duration{minMoveBackoff, 2 * minMoveBackoff} {
				fail()
				f.pass(backoff - 2*moment)
				f.check(blocked(), "another is bought within %s", backoff)
				f.pass(2 * moment)
			}
			fail()
			f.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"card": "yes"} })
			fail()

			// Pods that have to go are still bought for.
			f.check(blocked(), "another is bought at once")
			f.deleteClaim(source.Name)
			f.pass(moment)
			f.wantStored(f.wantClaims(6)[5], 4)
		})
	}
}

func TestMoveAsksForAllOfItsGroupsTogether(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source, _ := f.running("db-0", 1)
		f.bind(source.Name, f.pending("db-1", 1)...)
		f.pass(moment)
		move := f.reserve(source)
		f.boot(f.newest().Name)
		f.answerBindings(func(string) error { return errBound })
		f.useFilters(strictFilters{maxPods: 1})
		err := f.accepted(move, source)
		f.check(err != nil && strings.Contains(err.Error(), "too many volumes"), "got %v", err)
	})
}

func TestReplacementThatWasTooSmallIsNotBoughtAgainSoon(t *testing.T) {
	runFixture(t, func(f *fixture) {
		source := f.source()
		move := f.reserve(source)
		f.register(f.newest().Name, "3")
		f.pass(moment)
		f.check(move.Holds() != nil, "the move goes on")
		f.must(move.Release(f.Context()))
		f.deleteClaim(f.newest().Name)
		f.pass(moment)
		_, err := f.replacer.PlanWithout(f.Context(), karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{source})
		f.check(err != nil && strings.Contains(err.Error(), "less room than planned"), "the next plan gives %v", err)
	})
}
