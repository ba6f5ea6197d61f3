package surge

import (
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

var errOff = errors.New("surges are off; turn them on with --surge, which is the chart's settings.surge")

// decision is what is to become of a pod that is still in its ReplicaSet. It is zero for a pod that asks for no surge.
type decision struct {
	surge.Subject
	surges bool
	// refusal is why the pod is evicted like any other, and postponed why it is neither surged nor evicted for now.
	refusal, postponed error
}

func (c *Controller) decide(pod *corev1.Pod) decision {
	if !workload.Movable(pod) {
		return decision{}
	}
	set := c.replicaSetOf(pod)
	deployment, known := c.deploymentOf(set)
	switch asked, err := surge.Asked(pod, deployment); {
	case err != nil:
		return decision{refusal: err}
	case !asked || !surge.Ready(pod):
		return decision{}
	case !c.enabled:
		return decision{refusal: errOff}
	case !known:
		return decision{postponed: fmt.Errorf("pod %s/%s asks for a surge, but Deployments cannot be read; allow list and watch on them", pod.Namespace, pod.Name)}
	}
	s := surge.Subject{Pod: pod, Deployment: deployment, ReplicaSet: set, VolumeClaims: c.volumeClaims}
	// Listers return no errors.
	s.Services, _ = c.services.Services(pod.Namespace).List(labels.Everything())
	s.PDBs, _ = c.env.Cache.PDBs.PodDisruptionBudgets(pod.Namespace).List(labels.Everything())
	if pod.Spec.Affinity != nil {
		s.Neighbours = c.env.Cache.PodsOn(pod.Spec.NodeName)
	}
	if err := surge.Check(s); err != nil {
		return decision{refusal: err}
	}
	if err := c.InBackoff(pod); err != nil {
		return decision{postponed: err}
	}
	if err := c.env.Workloads.CheckPDBsWithSuccessor(pod); err != nil {
		return decision{postponed: err}
	}
	return decision{Subject: s, surges: true}
}

// Asked reports whether surges are on and the pod opts in.
func (c *Controller) Asked(pod *corev1.Pod) bool {
	deployment, _ := c.deploymentOf(c.replicaSetOf(pod))
	asked, _ := surge.Asked(pod, deployment)
	return c.enabled && asked
}

// WouldSurge reports whether Advance would release the pod.
func (c *Controller) WouldSurge(pod *corev1.Pod) bool { return c.enabled && c.decide(pod).surges }

// Surging reports whether a pod is out of its ReplicaSet, and is yet to be evicted or put back.
func (c *Controller) Surging(pod *corev1.Pod) bool {
	return surge.Released(pod) && pod.DeletionTimestamp == nil && !c.stranded(pod)
}

// awaitsSuccessor reports whether the pod has to serve on until a successor is available, be its
// surge under way, yet to begin or put off.
func (c *Controller) awaitsSuccessor(pod *corev1.Pod) bool {
	if c.Surging(pod) {
		return !c.hasAvailableSuccessor(pod)
	}
	d := c.decide(pod)
	return d.surges || d.postponed != nil
}

// CheckPDBs is kube.Workloads.CheckPDBs, except that a pod which asks for a surge and can have one is judged as
// though its successor were Ready. It also says why such a pod has to stay for now.
func (c *Controller) CheckPDBs(pod *corev1.Pod) error {
	if c.Surging(pod) {
		return nil
	}
	err := c.env.Workloads.CheckPDBs(pod)
	if err == nil && !c.enabled {
		return nil
	}
	d := c.decide(pod)
	if d.surges || d.postponed != nil {
		return d.postponed
	}
	if pdb, spent := errors.AsType[*workload.BlockedError](err); spent && d.refusal != nil {
		pdb.Message += fmt.Sprintf(" (it gets no surge, because %v)", d.refusal)
	}
	return err
}

// Describe says in a sentence how a surge bears on the pod, or returns "" if it does not.
func (c *Controller) Describe(pod *corev1.Pod) string {
	name := pod.Namespace + "/" + pod.Name
	if c.Surging(pod) {
		record, _ := surge.RecordOf(pod)
		return fmt.Sprintf("pod %s is surging: it serves on until its successor is available, which has until %s", name, formatTime(record.Deadline))
	}
	switch d := c.decide(pod); {
	case d.surges:
		return fmt.Sprintf("pod %s is evicted only once its successor is available", name)
	case d.refusal != nil:
		return fmt.Sprintf("pod %s gets no surge, because %v", name, d.refusal)
	case d.postponed != nil:
		return fmt.Sprintf("pod %s cannot surge just now: %v", name, d.postponed)
	default:
		return ""
	}
}

// replicaSetOf is ownerOf, except that it returns nil for a ReplicaSet that is being deleted.
func (c *Controller) replicaSetOf(pod *corev1.Pod) *appsv1.ReplicaSet {
	if set := c.ownerOf(pod); set != nil && set.DeletionTimestamp == nil {
		return set
	}
	return nil
}

func (c *Controller) ownerOf(pod *corev1.Pod) *appsv1.ReplicaSet {
	owner := surge.Owner(pod)
	if owner == nil {
		return nil
	}
	set, err := c.replicaSets.ReplicaSets(pod.Namespace).Get(owner.Name)
	if err != nil || set.UID != owner.UID {
		return nil
	}
	return set
}

// deploymentOf returns nil if there is none. While Deployments are not read, it returns one of which
// only the annotations are known: a Deployment copies them to its ReplicaSets, but never removes one.
func (c *Controller) deploymentOf(set *appsv1.ReplicaSet) (deployment *appsv1.Deployment, known bool) {
	if set == nil {
		return nil, true
	}
	owner := metav1.GetControllerOfNoCopy(set)
	if owner == nil || owner.Kind != "Deployment" {
		return nil, true
	}
	if !c.enabled || !c.deploymentsSynced() {
		return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Annotations: set.Annotations}}, false
	}
	deployment, err := c.deployments.Deployments(set.Namespace).Get(owner.Name)
	if err != nil || deployment.UID != owner.UID {
		return nil, true
	}
	return deployment, true
}

func (c *Controller) podsOf(set *appsv1.ReplicaSet) surge.ReplicaSetPods {
	objects, _ := c.pods.ByIndex(byReplicaSet, string(set.UID)) // The only error is an unknown index.
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod)
	}
	return surge.CountPods(set, pods, time.Now())
}
