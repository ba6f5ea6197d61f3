package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/consolidation"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// Forecast plans for all pods that have neither a node nor a slot, and for what static pools and buffers lack.
func (e *Explainer) Forecast(ctx context.Context) (*report.Forecast, error) {
	if err := e.readGangs(ctx); err != nil {
		return nil, err
	}
	snapshot := e.snapshot(e.state.Reload())
	forecast, err := snapshot.Forecast(ctx)
	if err != nil {
		return nil, fmt.Errorf("planning: %w", err)
	}
	return forecast, nil
}

// snapshot adds the buffers, the gangs and the static pools that lack nodes to the planner's input.
func (e *Explainer) snapshot(preview state.Preview) report.Snapshot {
	s := report.Snapshot{Input: preview.Input, Buffers: e.buffers, Gangs: e.gangsIn(preview)}
	for _, nodePool := range byName(e.env.Cache.Pools()) {
		counts, isStatic := e.staticCounts(nodePool)
		if !isStatic || counts.Launchable() == 0 {
			continue
		}
		types, err := e.env.Offerings.TypesOfPool(nodePool)
		pool := planner.Pool{NodePool: nodePool, InstanceTypes: types}
		if errs := nodePool.Validate(); len(errs) > 0 {
			pool.Unusable = "it is invalid: " + errs.ToAggregate().Error()
		} else if err != nil {
			pool.Unusable = err.Error()
		}
		s.StaticPools = append(s.StaticPools, report.StaticPool{Pool: pool, Counts: counts})
	}
	return s
}

// staticCounts reports false for a pool that is not kept at a number of replicas.
func (e *Explainer) staticCounts(pool *karpv1.NodePool) (static.Counts, bool) {
	if !e.options.StaticCapacity || pool == nil || pool.Spec.Replicas == nil || pool.DeletionTimestamp != nil {
		return static.Counts{}, false
	}
	return static.Count(pool, e.env.Cache.ClaimsOf(pool.Name)), true
}

// Savings searches the whole cluster for what consolidation would do.
func (e *Explainer) Savings(ctx context.Context) (*report.Savings, error) {
	in, err := e.savingsInput(ctx)
	if err != nil {
		return nil, err
	}
	return report.FindSavings(ctx, in)
}

func (e *Explainer) savingsInput(ctx context.Context) (report.SavingsInput, error) {
	e.state.Reload()
	reader := consolidation.Reader{Env: e.env, State: e.state, Disrupter: e.disrupter, Filters: e.state.Filters, SpotToSpot: e.options.SpotToSpot}
	search, err := reader.Input(ctx)
	if err != nil {
		return report.SavingsInput{}, err
	}
	// The search takes a while, and a node that goes meanwhile must keep its price.
	summaries := map[string]report.NodeSummary{}
	for name, managed := range search.Managed {
		summaries[name] = e.summaryOf(managed.Claim, e.env.Cache.NodeOf(managed.Claim))
	}
	in := report.SavingsInput{Input: search, Buffers: e.buffers, Summarize: func(name string) report.NodeSummary { return summaries[name] }, Surges: e.surges, EmptyBudgets: map[string]consolidate.Budget{},
		Overlays: e.env.Offerings.OverlayStatuses(), SpotCounts: e.spotCounts(corev1.NamespaceAll)}
	for _, pool := range search.Pools {
		limit, left := e.disrupter.Executor().Budget(pool.NodePool, karpv1.DisruptionReasonEmpty)
		in.EmptyBudgets[pool.NodePool.Name] = consolidate.Budget{Limit: limit, Left: left}
	}
	for _, gate := range e.gates {
		in.Gates = append(in.Gates, report.Gate{Name: gate.Name, On: gate.On, Sign: gate.Sign, EffectIfOff: gate.EffectIfOff()})
	}
	return in, nil
}

func (e *Explainer) surges(namespace, name string) bool {
	pod, err := e.env.Cache.Pods.Pods(namespace).Get(name)
	return err == nil && e.disrupter.Surge().WouldSurge(pod)
}

// spotCounts counts the pods of a namespace, or of all, by workload and capacity type.
func (e *Explainer) spotCounts(namespace string) spotshare.WorkloadCounts {
	counts := spotshare.WorkloadCounts{}
	pods, _ := e.env.Cache.Pods.Pods(namespace).List(labels.Everything()) // Listers return no errors.
	for _, pod := range pods {
		var capacityType spotshare.CapacityType
		if node, err := e.env.Cache.Nodes.Get(pod.Spec.NodeName); err == nil {
			capacityType = spotshare.CapacityTypeOf(node)
		}
		counts.Add(pod, capacityType, 1)
	}
	return counts
}

func byName[T metav1.Object](objects []T) []T {
	slices.SortFunc(objects, compare.Objects)
	return objects
}
