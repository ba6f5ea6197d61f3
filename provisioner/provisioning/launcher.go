package provisioning

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	createTimeout = 30 * time.Second
	writers       = 16
)

// Launcher carries plans out: it commits them to the state, creates their NodeClaims, and tells their pods.
type Launcher struct {
	kube  *kube.Cluster
	state *state.Cluster
	queue *Queue
	slots SlotController
}

// Commit holds the plan's room in the state. Its new claims will have these annotations among theirs.
// The caller must have held the planning lock since it made the request, and must go on to Launch.
func (l *Launcher) Commit(request *state.Request, plan *planner.Plan, annotations map[string]string) (*state.CommittedPlan, error) {
	boughtFor := describePurchases(l.kube.Workloads, request, plan, annotations)
	locked := l.state.Lock()
	defer locked.Unlock()
	committed, err := locked.Commit(request, plan, func(name string, planned *planner.Node, n *state.Node) *karpv1.NodeClaim {
		claim := newClaim(name, planned)
		maps.Copy(claim.Annotations, annotations)
		claim.Annotations[spend.AnnotationBoughtFor] = boughtFor[planned]
		if l.isOpenToOtherSchedulers(claim) && (n.AwaitsOurPods() || n.HoldsGang()) {
			claim.Spec.Taints = append(claim.Spec.Taints, slot.TaintReserved)
		}
		return claim
	})
	if err != nil {
		return nil, err
	}
	for _, placement := range plan.Existing {
		l.slots.PersistSoon(request.Nodes[placement.NodeName].ID)
	}
	return committed, nil
}

// isOpenToOtherSchedulers reports whether another scheduler could take room on the new node, and we may prevent that.
func (l *Launcher) isOpenToOtherSchedulers(claim *karpv1.NodeClaim) bool {
	keepsOff := func(t corev1.Taint) bool { return t.MatchTaint(&slot.TaintExclusive) || slot.IsReserved(t) }
	return l.queue.options.Reservation > 0 && !l.state.PendingPods.Serves(corev1.DefaultSchedulerName) && !slices.ContainsFunc(claim.Spec.Taints, keepsOff)
}

func newClaim(name string, node *planner.Node) *karpv1.NodeClaim {
	pool, template := node.Pool, node.Pool.Spec.Template
	claim := &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name:            name,
			Labels:          labels.Merge(template.Labels, node.Labels),
			Annotations:     labels.Merge(template.Annotations, provisioner.PoolHashAnnotations(pool)),
			OwnerReferences: []metav1.OwnerReference{provisioner.OwnerReferenceTo(pool)},
			Finalizers:      []string{karpv1.FinalizerTermination},
		},
		Spec: karpv1.NodeClaimSpec{
			NodeClassRef:           template.Spec.NodeClassRef,
			Requirements:           node.Requirements,
			Taints:                 slices.Clone(template.Spec.Taints),
			StartupTaints:          template.Spec.StartupTaints,
			ExpireAfter:            template.Spec.ExpireAfter,
			TerminationGracePeriod: template.Spec.TerminationGracePeriod,
			Resources:              karpv1.ResourceRequirements{Requests: node.Requests},
		},
	}
	claim.Labels[karpv1.LabelNodePool] = pool.Name
	claim.Labels[karpv1.NodeClassLabel(template.Spec.NodeClassRef)] = template.Spec.NodeClassRef.Name
	claim.Annotations[karpv1.AnnotationMinValuesRelaxed] = strconv.FormatBool(node.MinValuesRelaxed)
	if len(node.Drivers) > 0 {
		claim.Annotations[karpv1.AnnotationRequestedDRADrivers] = strings.Join(node.Drivers, ",")
	}
	return claim
}

// Launch creates the plan's claims, those of the most important pods first, and reports the plan in
// events and in the log.
func (l *Launcher) Launch(ctx context.Context, committed *state.CommittedPlan) error {
	defer l.report(ctx, committed)
	nodes := slices.SortedStableFunc(slices.Values(committed.NewNodes), func(a, b *state.AssumedNode) int {
		return cmp.Compare(maxPriority(b.Planned), maxPriority(a.Planned))
	})
	errs := make([]error, len(nodes))
	// The state must learn the outcome for every node, even if the context has ended.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), writers, len(nodes), func(i int) {
		errs[i] = reconcile.Safely(func() error { return l.create(ctx, nodes[i].Claim) })
		l.recordOutcome(nodes[i], errs[i])
	})
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > 0 {
		return fmt.Errorf("%d of %d NodeClaims could not be created: %w", len(errs), len(nodes), errs[0])
	}
	return nil
}

func maxPriority(node *planner.Node) int32 {
	highest := int32(math.MinInt32)
	for _, share := range node.Pods {
		highest = max(highest, corehelpers.PodPriority(share.Group.Pod))
	}
	return highest
}

func (l *Launcher) create(ctx context.Context, claim *karpv1.NodeClaim) error {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	return retry.OnError(retry.DefaultBackoff, func(err error) bool { return !isRejection(err) && ctx.Err() == nil }, func() error {
		_, err := l.kube.Karpenter.KarpenterV1().NodeClaims().Create(ctx, claim.DeepCopy(), metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// isRejection reports whether a request certainly had no effect, and would fare no better again.
func isRejection(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsRequestEntityTooLargeError(err)
}

func (l *Launcher) recordOutcome(n *state.AssumedNode, err error) {
	locked := l.state.Lock()
	defer locked.Unlock()
	switch {
	case err == nil:
		locked.ClaimCreated(n)
	case isRejection(err):
		locked.ClaimRejected(n, err)
	default:
		locked.ClaimUnknown(n)
	}
}
