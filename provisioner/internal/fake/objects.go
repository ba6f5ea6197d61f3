package fake

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Namespace holds all pods.
const Namespace = "shop"

// PodGrace is how long a pod takes to end, unless it says otherwise.
const PodGrace = 10 * time.Second

var classRef = karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "default"}

// Pool adds a pool that keeps its empty nodes and has no budget to speak of.
func (w *World) Pool(changes ...func(*karpv1.NodePool)) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool-" + rand.String(8)}}
	pool.Spec.Template.Spec.NodeClassRef = classRef
	pool.Spec.Disruption = karpv1.Disruption{
		ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmpty, ConsolidateAfter: karpv1.Never, Budgets: []karpv1.Budget{{Nodes: "100%"}},
	}
	return Add(w, pool, changes...)
}

// EditPool changes a pool's spec.
func (w *World) EditPool(pool *karpv1.NodePool, changes ...func(*karpv1.NodePool)) {
	Edit(w, pool, func(pool *karpv1.NodePool) {
		for _, change := range changes {
			change(pool)
		}
		pool.Generation++
	})
}

// Budgets sets a pool's budgets.
func Budgets(budgets ...karpv1.Budget) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) { pool.Spec.Disruption.Budgets = budgets }
}

// ConsolidateAfter sets a pool's consolidateAfter.
func ConsolidateAfter(after karpv1.Duration) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) { pool.Spec.Disruption.ConsolidateAfter = after }
}

// GracePeriod sets a pool's terminationGracePeriod.
func GracePeriod(period karpv1.Duration) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.TerminationGracePeriod = period }
}

// Claim adds a claim made from a pool's template, or by hand if the pool is nil.
func (w *World) Claim(pool *karpv1.NodePool, changes ...func(*karpv1.NodeClaim)) *karpv1.NodeClaim {
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "claim-" + rand.String(8)}, Spec: karpv1.NodeClaimSpec{NodeClassRef: classRef}}
	if pool != nil {
		pool = Now(w, pool)
		template := pool.Spec.Template
		claim.Labels, claim.Annotations = map[string]string{karpv1.LabelNodePool: pool.Name}, provisioner.PoolHashAnnotations(pool)
		claim.OwnerReferences = []metav1.OwnerReference{provisioner.OwnerReferenceTo(pool)}
		maps.Copy(claim.Labels, template.Labels)
		maps.Copy(claim.Annotations, template.Annotations)
		claim.Spec = karpv1.NodeClaimSpec{
			NodeClassRef: template.Spec.NodeClassRef, Taints: template.Spec.Taints, StartupTaints: template.Spec.StartupTaints,
			ExpireAfter: template.Spec.ExpireAfter, TerminationGracePeriod: template.Spec.TerminationGracePeriod,
		}
	}
	return Add(w, claim, changes...)
}

// Machine is a claim and its node, as they were when it was initialised.
type Machine struct {
	world *World
	Claim *karpv1.NodeClaim
	Node  *corev1.Node
}

// Machines adds claims to a pool and waits until they are initialised.
func (w *World) Machines(pool *karpv1.NodePool, count int) []Machine {
	w.Helper()
	machines := make([]Machine, count)
	for i := range machines {
		machines[i] = Machine{world: w, Claim: w.Claim(pool)}
	}
	w.Pass(BootTime + Moment)
	for i, m := range machines {
		w.Check(w.Has(m.Claim, karpv1.ConditionReady), "claim %s is not Ready", m.Claim.Name)
		machines[i].Claim, machines[i].Node = Now(w, m.Claim), w.NodeOf(m.Claim)
	}
	return machines
}

// Machine is Machines for one.
func (w *World) Machine(pool *karpv1.NodePool) Machine {
	w.Helper()
	return w.Machines(pool, 1)[0]
}

// NodeOf returns the node of a claim that has registered.
func (w *World) NodeOf(claim *karpv1.NodeClaim) *corev1.Node {
	return Now(w, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: Now(w, claim).Status.NodeName}})
}

// Has reports whether a claim exists and the condition is True.
func (w *World) Has(claim *karpv1.NodeClaim, conditionType string) bool {
	claim = Now(w, claim)
	return claim != nil && condition.IsTrue(claim, conditionType)
}

// TerminatedAt is zero while the instance has not been told to terminate.
func (m Machine) TerminatedAt() time.Time {
	return m.world.Cloud.TerminatedAt(m.Claim.Status.ProviderID)
}

// Running reports whether the instance has not been told to terminate.
func (m Machine) Running() bool { return m.TerminatedAt().IsZero() }

// Gone reports whether nothing is left of the claim, the node and the instance.
func (m Machine) Gone() bool {
	return Now(m.world, m.Claim) == nil && Now(m.world, m.Node) == nil && !m.Running()
}

// Deleted reports whether the claim is being deleted or is gone.
func (m Machine) Deleted() bool {
	claim := Now(m.world, m.Claim)
	return claim == nil || claim.DeletionTimestamp != nil
}

// Tainted reports whether the node has a taint that marks it for removal.
func (m Machine) Tainted() bool {
	node := Now(m.world, m.Node)
	return node != nil && cluster.MarkedForRemoval(node)
}

// Untouched reports whether the machine bears no sign of removal.
func (m Machine) Untouched() bool {
	return !m.Deleted() && !m.Tainted() && m.Running() && !m.world.Has(m.Claim, karpv1.ConditionDisruptionReason)
}

// Pod adds a running pod to the machine's node. Unless it is changed, it is the only pod of a ReplicaSet that is not stored.
func (m Machine) Pod(name string, changes ...func(*corev1.Pod)) *corev1.Pod {
	return Add(m.world, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: map[string]string{"app": "web"},
			OwnerReferences: []metav1.OwnerReference{{Kind: workload.KindReplicaSet, Name: name, Controller: new(true)}}},
		Spec: corev1.PodSpec{NodeName: m.Node.Name, TerminationGracePeriodSeconds: new(int64(PodGrace.Seconds()))},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, StartTime: new(metav1.Now()),
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}, changes...)
}

// PDB adds the budget "web", which covers all pods.
func (w *World) PDB(allowed int32) *policyv1.PodDisruptionBudget {
	return Add(w, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "web"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}},
		Status:     policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: 1, DisruptionsAllowed: allowed},
	})
}

// Allow sets how many evictions a budget allows.
func Allow(evictions int32) func(*policyv1.PodDisruptionBudget) {
	return func(pdb *policyv1.PodDisruptionBudget) { pdb.Status.DisruptionsAllowed = evictions }
}

// DoNotDisrupt annotates a pod.
func DoNotDisrupt(value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, karpv1.AnnotationDoNotDisrupt, value)
	}
}

// OwnedBy gives a pod an owner of this kind.
func OwnedBy(kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "owner"}} }
}

// TolerateAll makes a pod tolerate every taint.
func TolerateAll(pod *corev1.Pod) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

// Annotate sets a node's annotation to "true".
func Annotate(key string) func(*corev1.Node) {
	return func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, "true") }
}

// Ready sets a node's Ready condition.
func Ready(status corev1.ConditionStatus) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.Now()}}
	}
}

// Count counts the machines of which something is true.
func Count(machines []Machine, is func(Machine) bool) int {
	return len(slices.DeleteFunc(slices.Clone(machines), func(m Machine) bool { return !is(m) }))
}

// Bare takes a pod's controller away.
func Bare(pod *corev1.Pod) { pod.OwnerReferences = nil }

// OfJob makes a pod a Job's.
func OfJob(pod *corev1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: workload.KindJob, Name: pod.Name, Controller: new(true)}}
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
}

// ExpireAfter sets a pool's expireAfter.
func ExpireAfter(after karpv1.Duration) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.ExpireAfter = after }
}
