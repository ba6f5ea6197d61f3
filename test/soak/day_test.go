package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/virtual"
)

const (
	// dayPause is the mean time between two events of a day.
	dayPause = 10 * time.Second
	// dayCalm outlasts the time for which a node keeps a pod that was moved to it, and for which room is kept for a trend.
	dayCalm = 6 * time.Minute
	// maxPending is how long a pod may wait for a node on a day on which nothing breaks.
	maxPending = 6 * time.Minute
)

// day is a mix in virtual time.
type day struct {
	seed uint64
	// events is how many it has. Those whose numbers are in skipped do not happen, and their time passes all the same.
	events  int
	skipped []int
	// brief leaves out the workloads and the events that take minutes, and does not wait for consolidation.
	brief bool
}

// isOrdinary is true of every fourth day. Nothing breaks on those, so more can be asked of them.
func (d day) isOrdinary() bool { return d.seed%4 == 0 }

func (d day) options() mixOptions {
	options := mixOptions{seed: d.seed, deck: fullDeck(), full: true, pause: dayPause, calm: dayCalm}
	switch {
	case d.brief:
		options.deck, options.full, options.calm = slices.DeleteFunc(fullDeck(), func(k kind) bool { return k.slow }), false, longCalm
	case d.isOrdinary():
		options.deck = append(ordinaryDeck(), limitsKind)
	}
	return options
}

// limitsKind is only for a day on which no request takes time. On any other, the safety watcher would hold the product
// to a limit that it cannot have seen yet.
var limitsKind = kind{name: "pool's limits edited", cards: 3, inject: func(m *mix, ctx context.Context, c card) error {
	changed, err := m.patchPool(ctx, pick(c, pools[1:]...).Name, `{"spec":{"limits":{"cpu":%d}}}`, pick(c, 0, 4, 8, 16, 32))
	if changed {
		c.struck()
	}
	return err
}}

// story returns the day's events.
func (d day) story() []deal {
	dealer, story := newMix(nil, d.options()), make([]deal, d.events)
	for i := range story {
		story[i] = dealer.draw()
		if slices.Contains(d.skipped, i) {
			story[i].kind = kind{inject: func(*mix, context.Context, card) error { return nil }}
		}
	}
	return story
}

// dayResult is what a day came to. After a violation only Played is set.
type dayResult struct {
	// Played counts the events up to the end or the violation, and Faults those of them that struck.
	Played, Faults, Launches int
	// Length is in virtual time. LongestWait is that of a pod for its node, on an ordinary day.
	Length, LongestWait time.Duration
	// CostFactor is the cost at rest over that of a fresh plan.
	CostFactor float64
}

// violation is a failure of one of a day's checks. Failures of the same check are taken for the same fault.
type violation struct {
	check string
	error
}

func violated(check string, err error) error {
	if err == nil {
		return nil
	}
	return violation{check, err}
}

func (d day) play(ctx context.Context, m *mix) (result dayResult, err error) {
	if err := m.awaitRest(ctx, time.Minute, unrest); err != nil {
		return result, violated("start", err)
	}
	var waitErr error
	err = m.storm(ctx, func(yield func(deal) bool) {
		for _, next := range d.story() {
			if d.isOrdinary() {
				waitErr = m.checkWaits(ctx, &result)
			}
			if waitErr != nil {
				return
			}
			result.Played++
			if m.say("Event: %s", next.name); !yield(next) {
				return
			}
		}
	})
	if err = errors.Join(violated("harm", err), violated("progress", waitErr)); err != nil {
		return result, err
	}
	if err := m.endDay(ctx, &result); err != nil {
		return result, err
	}
	if d.isOrdinary() && !d.brief {
		if err := m.scaleToAThird(ctx); err != nil {
			return result, err
		}
		if err := m.endDay(ctx, &result); err != nil {
			return result, err
		}
	}
	result.Faults, result.Launches, result.Length = m.total(), len(m.Launches()), time.Since(virtual.Epoch)
	return result, nil
}

func (d day) start(ctx context.Context, dir string) (*mix, error) {
	c, err := startVirtualCluster(ctx, dir, d.options())
	if err != nil {
		return nil, err
	}
	m := newMix(c, d.options())
	if err := m.populate(ctx); err != nil {
		return nil, err
	}
	for _, s := range m.services {
		m.say("%+v", s)
	}
	return m, nil
}

// checkWaits fails if a pod that some pool can serve has had no node for too long. Gangs and the pods of dedicated pools
// may have to wait for one another. No pool can serve a replica that is lost for good, or whose set is deadlocked.
func (m *mix) checkWaits(ctx context.Context, result *dayResult) error {
	pods, _ := m.Informers.Core().V1().Pods().Lister().List(labels.Everything()) // Listers return no errors.
	for _, pod := range pods {
		mayWait := slices.Contains([]string{"giant", "together"}, pod.Labels[labelApp]) || pod.Annotations[autoscalingv1.AnnotationConsume] != "" ||
			pod.Spec.NodeSelector[karpv1.LabelNodePool] != "" || isDaemon(pod)
		if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || mayWait {
			continue
		}
		waited := time.Since(pod.CreationTimestamp.Time)
		if waited <= maxPending {
			result.LongestWait = max(result.LongestWait, waited)
		} else if s, err := m.look(ctx); err != nil || !s.isLostForGood(pod) && !s.isDeadlocked(pod.Labels[labelApp]) {
			return errors.Join(err, fmt.Errorf("pod %s has had no node for %s: %+v", pod.Name, waited.Round(time.Second), pod.Status.Conditions))
		}
	}
	return nil
}

func isDaemon(pod *corev1.Pod) bool {
	return len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].Kind == "DaemonSet"
}

// endDay lets consolidation work, waits for rest, and checks what it took to get there and what the nodes cost.
func (m *mix) endDay(ctx context.Context, result *dayResult) error {
	for _, p := range pools {
		if _, err := m.patchPool(ctx, p.Name, `{"spec":{"disruption":{"consolidationPolicy":"WhenEmptyOrUnderutilized"}}}`); err != nil {
			return err
		}
	}
	var evictions atomic.Int64
	defer m.wire.clearTraps()
	m.wire.set(trap{takes: func(r request) bool { return r.name == "create pods/eviction" }, times: math.MaxInt,
		serve: func(out http.ResponseWriter, r *http.Request, next http.Handler) {
			reply := withhold(r, next)
			if send(out, reply); succeeded(reply) {
				evictions.Add(1)
			}
		}})
	launchesBefore, nodesBefore := len(m.Launches()), len(m.Instances())
	if err := m.settle(ctx, func(s state) []string { return append(unrest(s), s.daemonsWithoutRoom()...) }); err != nil {
		return violated("rest", err)
	}
	s, err := m.look(ctx)
	if err != nil {
		return err
	}
	// Each node may have drifted, and its replacement may then be consolidated.
	if launches := len(m.Launches()) - launchesBefore; launches > 2*max(nodesBefore, len(s.nodes)) || int(evictions.Load()) > 3*len(s.pods) {
		return violated("loop", fmt.Errorf("coming to rest took %d launches for %d nodes, and %d evictions for %d pods", launches, len(s.nodes), evictions.Load(), len(s.pods)))
	}
	actual, fresh := s.costs(m.Catalog)
	if fresh > 0 && m.full {
		result.CostFactor = max(result.CostFactor, actual/fresh)
	}
	if result.CostFactor > maxCostFactor {
		return violated("cost", fmt.Errorf("at rest the nodes cost $%.3f an hour, and a fresh plan $%.3f", actual, fresh))
	}
	return nil
}

// scaleToAThird leaves nodes underused that only consolidation can remove. During the day, drift renews most of them.
func (m *mix) scaleToAThird(ctx context.Context) error {
	m.say("Every service is scaled to a third")
	s, err := m.look(ctx)
	for _, w := range s.workloads {
		scaled, known := service{Name: w.name}, slices.Contains(deployments, w.name)
		if at := slices.IndexFunc(m.services, func(s service) bool { return s.Name == w.name }); at >= 0 {
			scaled, known = m.services[at], true
		}
		if known {
			err = errors.Join(err, m.setReplicas(ctx, scaled, (w.replicas+2)/3))
		}
	}
	return err
}

// daemonsWithoutRoom checks that room has been made for DaemonSets, except where that would end a pod without a controller.
func (s state) daemonsWithoutRoom() (f findings) {
	for i := range s.pods {
		if pod := &s.pods[i]; isDaemon(pod) && pod.Spec.NodeName == "" {
			node := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
			f.addIf(!s.holdsBarePod(node), "pod %s of a DaemonSet has no room on node %s", pod.Name, node)
		}
	}
	return f
}
