package safety

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

const (
	judgeRetry, judgePatience = 250 * time.Millisecond, 2 * time.Minute
	// clockSlack covers timestamps that the API rounds to the second.
	clockSlack = time.Second
	// noticeTime is how long the product may take to learn of something that others did.
	noticeTime = 5 * time.Second
)

// Rule is a promise that the product makes.
type Rule string

// The rules.
const (
	// ProtectedPods: a pod under an exhausted PDB or do-not-disrupt stays until its node's deadline.
	ProtectedPods Rule = "protected pods"
	// Work: no disruption by choice ends a pod that would not be started again elsewhere.
	Work Rule = "work is not lost"
	// Brake: evictions by choice take at most a quarter of a workload that has no PDB.
	Brake Rule = "the brake"
	// EmptyNodes: a node that runs nothing starts to go within its bound.
	EmptyNodes Rule = "empty nodes"
	// Budgets: no voluntary disruption starts beyond its pool's budgets.
	Budgets Rule = "disruption budgets"
	// Limits: no claim is created beyond the limits that its pool has at that time.
	Limits Rule = "pool limits"
	// GangDeadlines: no node holds a gang's room past the gang's deadline.
	GangDeadlines Rule = "gangs' deadlines"
	// Devices: no device is allocated to two claims.
	Devices Rule = "devices are given once"
	// NoLeaks: every instance has a claim.
	NoLeaks Rule = "no leaked instances"
	// Unjudged marks a request that the watcher failed to judge.
	Unjudged Rule = "could not judge"
)

// Violation is one breach of a rule.
type Violation struct {
	Rule Rule
	// Scope is the namespace or NodePool concerned, or "" if that is not known.
	Scope   string
	Message string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Rule, v.Message) }

// Watcher collects violations.
type Watcher struct {
	sandbox        *sandbox.Sandbox
	product        Product
	capacityOfType map[string]corev1.ResourceList
	pdbs           policylisters.PodDisruptionBudgetLister
	drains         drainHistory
	brakes         brakes
	empty          emptyNodes
	gangs          gangDeadlines

	mu         sync.Mutex
	violations []Violation
	births     map[string]birth
	judged     map[subject]int
}

type subject struct {
	rule Rule
	pool string
}

// birth is what a claim was created against. It is judged again once its real capacity is known.
type birth struct {
	limits   corev1.ResourceList
	siblings map[string]bool
}

// Watch starts watching a sandbox, until the sandbox is closed.
func Watch(ctx context.Context, s *sandbox.Sandbox) (*Watcher, error) {
	w, err := WatchWithoutWebhook(ctx, s, replicas{s})
	if err != nil {
		return nil, err
	}
	return w, w.register(ctx)
}

// WatchWithoutWebhook is for an API server that calls no webhooks. The caller must pass the product's writes to Review.
func WatchWithoutWebhook(ctx context.Context, s *sandbox.Sandbox, product Product) (*Watcher, error) {
	w := &Watcher{sandbox: s, product: product, capacityOfType: map[string]corev1.ResourceList{}, births: map[string]birth{}, judged: map[subject]int{}}
	for _, instanceType := range s.Catalog.InstanceTypes {
		w.capacityOfType[instanceType.Name] = instanceType.Capacity
	}
	w.empty.slack = EmptySlack
	w.SetGangTimeouts(defaultGangTimeouts)
	if err := w.follow(ctx); err != nil {
		return nil, err
	}
	go w.watchEmptyNodes()
	go w.watchGangs()
	s.BeforeTermination(func(ctx context.Context, instance sandbox.Instance) {
		w.insist(ctx, func() error { return w.judgeTermination(ctx, instance) })
	})
	return w, nil
}

// Take returns and forgets the violations whose scope is wanted.
func (w *Watcher) Take(wanted func(scope string) bool) []Violation {
	w.mu.Lock()
	defer w.mu.Unlock()
	var taken []Violation
	w.violations = slices.DeleteFunc(w.violations, func(v Violation) bool {
		take := wanted(v.Scope)
		if take {
			taken = append(taken, v)
		}
		return take
	})
	return taken
}

// Judged counts the times that a pool's Budgets or Limits were checked. It shows that the watcher
// still recognises the product's requests.
func (w *Watcher) Judged(rule Rule, pool string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.judged[subject{rule, pool}]
}

func (w *Watcher) count(rule Rule, pool string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.judged[subject{rule, pool}]++
}

// Leaks returns a violation for each instance that no claim names. A launch in flight looks the
// same for a moment, so the caller decides how long to wait.
func Leaks(instances []sandbox.Instance, claims []*karpv1.NodeClaim) []Violation {
	var leaks []Violation
	for _, instance := range instances {
		if !slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool { return strings.HasSuffix(claim.Status.ProviderID, "/"+instance.ID) }) {
			leaks = append(leaks, Violation{NoLeaks, instance.Pool, fmt.Sprintf("instance %s has no claim", instance)})
		}
	}
	return leaks
}

func (w *Watcher) record(rule Rule, scope, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.violations = append(w.violations, Violation{rule, scope, fmt.Sprintf(format, args...)})
}

// insist holds a request up until it is judged, since the API server may be restarting. It ignores an
// object that is gone, and a request that its sender gave up.
func (w *Watcher) insist(ctx context.Context, judge func() error) {
	for began := time.Now(); ; time.Sleep(judgeRetry) {
		err := judge()
		if err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil {
			return
		}
		if time.Since(began) > judgePatience {
			w.record(Unjudged, "", "%v", err)
			return
		}
	}
}

// poolOf reads a claim's pool and all its claims. The pool is nil if the claim has none.
func (w *Watcher) poolOf(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodePool, []karpv1.NodeClaim, error) {
	name, api := claim.Labels[karpv1.LabelNodePool], w.sandbox.Karpenter.KarpenterV1()
	if name == "" {
		return nil, nil, nil
	}
	pool, err := api.NodePools().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	claims, err := api.NodeClaims().List(ctx, metav1.ListOptions{LabelSelector: karpv1.LabelNodePool + "=" + name})
	if err != nil {
		return nil, nil, err
	}
	return pool, claims.Items, nil
}

func (w *Watcher) podsOn(ctx context.Context, nodeName string) ([]corev1.Pod, error) {
	pods, err := w.sandbox.Kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}
