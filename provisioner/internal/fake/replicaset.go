package fake

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// StartTime is how long a ReplicaSet's pod takes from its binding until it is Ready.
const StartTime = 5 * time.Second

// ReplicaSet plays the controller, the scheduler and the kubelets for the pods of one ReplicaSet.
type ReplicaSet struct {
	world   *World
	object  *appsv1.ReplicaSet
	changes []func(*corev1.Pod)

	mu          sync.Mutex
	behaviour   ReplicaBehaviour
	created     int
	fewestReady int
}

// ReplicaBehaviour is what a test can change about the new pods of a ReplicaSet.
type ReplicaBehaviour struct {
	// Refused has the API server refuse them, and Unschedulable leaves them without a node.
	Refused, Unschedulable bool
	// FailsOn, if set, says on which nodes they never become Ready.
	FailsOn func(*corev1.Node) bool
	// Node, if set, is where they are all bound.
	Node string
}

// ReplicaSet adds one that has a Ready pod on each of the machines. A machine may be given many times.
func (w *World) ReplicaSet(name string, on []Machine, changes ...func(*corev1.Pod)) *ReplicaSet {
	set := Add(w, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name}, Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(len(on)))}})
	r := &ReplicaSet{world: w, object: set, fewestReady: len(on)}
	r.changes = append(slices.Clone(changes), func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(workload.KindReplicaSet))}
	})
	for _, m := range on {
		r.create(m)
	}
	go func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-w.Context().Done():
				return
			case <-ticks:
				r.play(on[0])
			}
		}
	}()
	w.Pass(Moment)
	return r
}

// Set changes how the pods behave from now on.
func (r *ReplicaSet) Set(behaviour ReplicaBehaviour) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.behaviour = behaviour
}

// Pods returns the pods that are not terminating, in order of name.
func (r *ReplicaSet) Pods() []*corev1.Pod {
	pods := slices.DeleteFunc(List[*corev1.Pod](r.world), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !metav1.IsControlledBy(pod, r.object)
	})
	slices.SortFunc(pods, compare.Objects)
	return pods
}

// Ready counts the pods that serve.
func (r *ReplicaSet) Ready() int {
	return len(slices.DeleteFunc(r.Pods(), func(pod *corev1.Pod) bool { return !cluster.PodReady(pod) }))
}

// FewestReady is the least that Ready has been.
func (r *ReplicaSet) FewestReady() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fewestReady
}

func (r *ReplicaSet) create(m Machine, changes ...func(*corev1.Pod)) {
	r.created++
	m.Pod(fmt.Sprintf("%s-%d", r.object.Name, r.created), slices.Concat(r.changes, changes)...)
}

func (r *ReplicaSet) play(like Machine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pods := r.Pods()
	r.fewestReady = min(r.fewestReady, r.Ready())
	missing := int(*r.object.Spec.Replicas) - len(pods)
	if refused := r.behaviour.Refused && missing > 0; refused != (len(Now(r.world, r.object).Status.Conditions) > 0) {
		Edit(r.world, r.object, func(set *appsv1.ReplicaSet) {
			if set.Status.Conditions = nil; refused {
				set.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "exceeded quota"}}
			}
		})
	}
	for ; missing > 0 && !r.behaviour.Refused; missing-- {
		r.create(like, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending} })
	}
	for _, pod := range pods {
		r.advance(pod)
	}
}

// advance takes a pod one step towards being Ready. The product may delete the pod meanwhile, so errors are ignored.
func (r *ReplicaSet) advance(pod *corev1.Pod) {
	switch {
	case cluster.PodReady(pod):
	case pod.Spec.NodeName == "":
		if node := cmp.Or(r.behaviour.Node, r.newestNode()); node != "" && !r.behaviour.Unschedulable {
			_ = edit(r.world, pod, func(pod *corev1.Pod) {
				pod.Spec.NodeName, pod.Status = node, corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Now())}
			})
		}
	case pod.Status.StartTime != nil && time.Since(pod.Status.StartTime.Time) >= StartTime:
		if node := Now(r.world, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}}); node != nil && (r.behaviour.FailsOn == nil || !r.behaviour.FailsOn(node)) {
			_ = edit(r.world, pod, func(pod *corev1.Pod) {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
			})
		}
	}
}

// newestNode returns the node that was last initialised and takes pods, or "".
func (r *ReplicaSet) newestNode() (name string) {
	var newest time.Time
	for _, node := range List[*corev1.Node](r.world) {
		if node.Labels[karpv1.LabelInitialized] == "true" && !cluster.MarkedForRemoval(node) && !node.CreationTimestamp.Time.Before(newest) {
			name, newest = node.Name, node.CreationTimestamp.Time
		}
	}
	return name
}
