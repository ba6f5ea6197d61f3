package disruption

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// AnnotationTerminatedFirst is on a pool from just before one of its nodes is terminated first until that node is replaced.
const AnnotationTerminatedFirst = provisioner.AnnotationPrefix + "terminated-first.v1"

// vacancy is the value of AnnotationTerminatedFirst: what a pool had before it lost a node. A node spends
// the budgets only until it is gone, so without this a pool whose new nodes fail would lose all of its old ones.
type vacancy struct {
	NodeClaim string `json:"nodeClaim"`
	Node      string `json:"node"`
	// Nodes is how many nodes a static pool had.
	Nodes int `json:"nodes,omitempty"`
	// Placed is how many pods each of the node's workloads had on nodes.
	Placed map[workload.ID]int `json:"placed,omitempty"`
}

// recordVacancy must come before the claim's deletion.
func (e *Executor) recordVacancy(ctx context.Context, claim *karpv1.NodeClaim) error {
	pool, view := e.env.Cache.PoolOf(claim), e.env.Workloads.View()
	if pool == nil {
		return fmt.Errorf("NodeClaim %s belongs to no NodePool", claim.Name)
	}
	v := vacancy{NodeClaim: claim.Name, Node: claim.Status.NodeName, Placed: map[workload.ID]int{}}
	if isStatic(pool) {
		v.Nodes = static.Count(pool, e.env.Cache.ClaimsOf(pool.Name)).Live()
	}
	for _, pod := range e.env.Cache.PodsOn(v.Node) {
		if id := view.Of(pod); view.HasSuccessor(pod) {
			v.Placed[id], _ = view.Placed(id, "")
		}
	}
	text, err := json.Marshal(v)
	if err == nil {
		_, err = e.env.Writer.EditPool(ctx, pool, func(pool *karpv1.NodePool) {
			metav1.SetMetaDataAnnotation(&pool.ObjectMeta, AnnotationTerminatedFirst, string(text))
		})
	}
	if err != nil {
		return fmt.Errorf("recording on NodePool %s that node %s is terminated first: %w", pool.Name, v.Node, err)
	}
	return nil
}

// Vacancy says what a pool waits for since one of its nodes was terminated first, or returns "" if it waits for nothing.
func (e *Executor) Vacancy(pool *karpv1.NodePool) string {
	if pool == nil {
		return ""
	}
	pool = e.env.Writer.NewestPool(pool)
	text, recorded := pool.Annotations[AnnotationTerminatedFirst]
	if !recorded {
		return ""
	}
	var v vacancy
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return fmt.Sprintf("the annotation %s of NodePool %s cannot be read, and has to be removed: %v", AnnotationTerminatedFirst, pool.Name, err)
	}
	if awaited := e.awaitedBy(v, pool); awaited != "" {
		return fmt.Sprintf("node %s of NodePool %s was terminated first, and %s", v.Node, pool.Name, awaited)
	}
	return ""
}

func (e *Executor) awaitedBy(v vacancy, pool *karpv1.NodePool) string {
	// A move ends only once the cache shows the deletion, so the moves are asked first.
	e.mu.Lock()
	claim := e.env.Cache.Claim(v.NodeClaim)
	leaving := claim != nil && e.leaving(claim)
	e.mu.Unlock()
	switch {
	case leaving:
		return "is not gone yet"
	case claim != nil:
		// The move was given up between the record and the deletion.
		return ""
	}
	if isStatic(pool) {
		ready, wanted := static.Count(pool, e.env.Cache.ClaimsOf(pool.Name)).Ready, min(int64(v.Nodes), *pool.Spec.Replicas)
		if int64(ready) < wanted {
			return fmt.Sprintf("only %d of %d nodes are initialised", ready, wanted)
		}
	}
	view := e.env.Workloads.View()
	for _, id := range slices.Sorted(maps.Keys(v.Placed)) {
		if placed, wantsMore := view.Placed(id, v.Node); wantsMore && placed < v.Placed[id] {
			return fmt.Sprintf("only %d of the %d pods of %s have a node", placed, v.Placed[id], id)
		}
	}
	return ""
}

// checkVacancy keeps a pool's other nodes while it has a vacancy. A move that replaces first waits too, since it would
// launch into the very room that the pending pods wait for. An empty node needs no room, and a broken one must not wait for it.
func (e *Executor) checkVacancy(move Move, claim *karpv1.NodeClaim) error {
	exempt := move.Reason == karpv1.DisruptionReasonEmpty || move.Reason == karpv1.DisruptionReasonUnhealthy
	if exempt && move.Late == nil && len(move.Stranded) == 0 {
		return nil
	}
	if awaited := e.Vacancy(e.env.Cache.PoolOf(claim)); awaited != "" {
		return &turnError{"the other nodes wait their turn: " + awaited}
	}
	return nil
}

// closeVacancies removes the records of the vacancies that have been filled.
func (e *Executor) closeVacancies(ctx context.Context) error {
	var errs []error
	for _, pool := range e.env.Cache.Pools() {
		pool = e.env.Writer.NewestPool(pool)
		text, recorded := pool.Annotations[AnnotationTerminatedFirst]
		if !recorded || e.Vacancy(pool) != "" {
			continue
		}
		_, err := e.env.Writer.EditPool(ctx, pool, func(pool *karpv1.NodePool) {
			if pool.Annotations[AnnotationTerminatedFirst] == text {
				delete(pool.Annotations, AnnotationTerminatedFirst)
			}
		})
		errs = append(errs, kube.IgnoreNotFound(err))
	}
	return errors.Join(errs...)
}
