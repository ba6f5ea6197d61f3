package disruption

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// EventRepairBlocked is the reason of the event about a broken node that stays.
const EventRepairBlocked = "NodeRepairBlocked"

// breakerPercent is the share of a pool above which the fault is unlikely to lie with the machines.
const breakerPercent = 20

// Breaker stops the removal of broken nodes while so many are broken that replacing them is unlikely
// to help. It counts each pool once, so make one for each pass.
type Breaker struct {
	env *provisioner.Env
	// causes holds, for each pool that has been counted, why none of its nodes may go, or "".
	causes map[string]string
}

// NewBreaker returns a breaker that has counted nothing yet.
func NewBreaker(env *provisioner.Env) *Breaker {
	return &Breaker{env: env, causes: map[string]string{}}
}

// Allows reports whether a claim's node may be removed for being broken. If not, events say why.
func (b *Breaker) Allows(claim *karpv1.NodeClaim) bool {
	poolName := claim.Labels[karpv1.LabelNodePool]
	cause, counted := b.causes[poolName]
	if !counted {
		cause = b.count(poolName)
		b.causes[poolName] = cause
	}
	if cause == "" {
		return true
	}
	if pool := b.env.Cache.PoolOf(claim); pool != nil {
		b.env.Events.Remind(pool, corev1.EventTypeWarning, EventRepairBlocked, "No node is repaired: %s", cause)
	}
	b.env.Events.RemindClaimAndNode(claim, corev1.EventTypeWarning, EventRepairBlocked, "The node is not repaired: %s", cause)
	return false
}

// count weighs a claim that has no pool against all nodes.
func (b *Breaker) count(poolName string) (cause string) {
	claims, scope := b.env.Cache.ClaimsOf(poolName), "NodePool "+poolName
	if poolName == "" {
		claims, scope = b.env.Cache.Claims(), "the cluster"
	}
	policies := b.env.Cloud.RepairPolicies()
	var nodes, broken int
	for _, claim := range claims {
		claim = b.env.Writer.NewestClaim(claim)
		node := b.env.Cache.NodeOf(claim)
		_, failsCheck := claim.Annotations[provisioner.AnnotationStatusCheck]
		// A Node can outlast its instance, and is then neither healthy nor broken.
		if node == nil && !failsCheck || condition.IsTrue(claim, karpv1.ConditionInstanceTerminating) {
			continue
		}
		nodes++
		if failsCheck || faultOf(node, policies) != nil {
			broken++
		}
	}
	if broken <= cluster.PercentOf(nodes, breakerPercent) {
		return ""
	}
	return fmt.Sprintf("%d of the %d nodes of %s are unhealthy or fail status checks, which is more than %d%%", broken, nodes, scope, breakerPercent)
}
