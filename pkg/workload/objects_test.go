package workload_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

var now = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

// objects implements workload.Source.
type objects struct {
	controllers []*workload.Controller
	pods        []*corev1.Pod
	pdbs        []*policyv1.PodDisruptionBudget
	created     map[*corev1.Pod]*corev1.Pod
	records     workload.Records
}

func (o *objects) view() *workload.View {
	view := &workload.View{Source: o, Now: now, Records: o.records}
	view.Failing = view.FailingWorkloads()
	return view
}

func (o *objects) Controller(id workload.ID) *workload.Controller {
	if i := slices.IndexFunc(o.controllers, func(c *workload.Controller) bool { return c.ID == id }); i >= 0 {
		return o.controllers[i]
	}
	return nil
}

func (o *objects) ReplicaSets(parent workload.ID) []*workload.Controller {
	return slices.DeleteFunc(slices.Clone(o.controllers), func(c *workload.Controller) bool { return c.Parent != parent })
}

func (o *objects) Pods(id workload.ID) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(o.pods), func(pod *corev1.Pod) bool { return workload.ControllerID(pod) != id })
}

func (o *objects) PDBs(*corev1.Pod) []*policyv1.PodDisruptionBudget { return o.pdbs }
func (o *objects) BeforeResize(pod *corev1.Pod) *corev1.Pod         { return o.created[pod] }
func (*objects) Evicted(*corev1.Pod) bool                           { return false }

func (*objects) MayBePinnedAgainstSpread(pod *corev1.Pod) bool {
	return len(pod.Spec.Volumes) > 0 && len(pod.Spec.TopologySpreadConstraints) > 0
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

func controlledBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{Kind: kind, Name: name, Controller: new(true)}}
}

func requesting(cpu string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}
}

// add adds a pod for each letter: R is Ready, r has just become so, s has just been created, u has not been Ready for ten
// minutes, and t is terminating. It returns the last.
func (o *objects) add(kind, owner, states string) (pod *corev1.Pod) {
	for _, state := range states {
		pod = &corev1.Pod{ObjectMeta: named(fmt.Sprintf("%s-%d", owner, len(o.pods))), Spec: requesting("1")}
		pod.OwnerReferences, pod.CreationTimestamp, pod.Spec.NodeName = controlledBy(kind, owner), metav1.NewTime(now.Add(-10*time.Minute)), "node"
		switch state {
		case 'R':
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		case 'r':
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)}}
		case 's':
			pod.CreationTimestamp = metav1.NewTime(now)
		case 't':
			pod.DeletionTimestamp = new(metav1.NewTime(now))
		}
		o.pods = append(o.pods, pod)
	}
	return pod
}

// replicaSet adds one of the Deployment web, which has so many replicas in all.
func (o *objects) replicaSet(name string, replicas, deployment int32) *workload.Controller {
	set := &appsv1.ReplicaSet{ObjectMeta: named(name), Spec: appsv1.ReplicaSetSpec{Replicas: &replicas}}
	set.OwnerReferences, set.Annotations = controlledBy("Deployment", "web"), map[string]string{"deployment.kubernetes.io/desired-replicas": fmt.Sprint(deployment)}
	o.controllers = append(o.controllers, workload.FromReplicaSet(set))
	return o.controllers[len(o.controllers)-1]
}

func causeOf(err error) workload.Cause {
	if blocked, is := errors.AsType[*workload.BlockedError](err); is {
		return blocked.Cause
	}
	return ""
}

// byMotive has an answer for a forced drain, a renewal and a saving.
type byMotive [3]workload.Cause

func ask(question func(workload.Motive) error) byMotive {
	return byMotive{causeOf(question(workload.Forced)), causeOf(question(workload.Renewal)), causeOf(question(workload.Saving))}
}
