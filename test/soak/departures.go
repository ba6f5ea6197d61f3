package main

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// departure is the last time that a StatefulSet's replica left a node.
type departure struct {
	app, pod string
	uid      types.UID
	at       time.Time
	// byChoice is set if it was evicted from a node that the product had chosen to disrupt.
	byChoice bool
}

// departures has one for each replica that has ever left a node, the latest last.
type departures struct {
	mu  sync.Mutex
	all []departure
}

func (c *cluster) watchDepartures() error {
	_, err := c.Informers.Core().V1().Pods().Informer().AddEventHandler(reconcile.Handler(func(old, current *corev1.Pod) {
		// A pod that is deleted without a grace period is never seen to terminate.
		leaves := current == nil || current.DeletionTimestamp != nil
		if pod := cmp.Or(current, old); leaves && pod.Spec.NodeName != "" && isStateful(pod) {
			c.departures.note(pod, whyDisrupted(pod) == reasonEvicted && c.isChosen(pod.Spec.NodeName))
		}
	}))
	return err
}

// reasonEvicted is what whyDisrupted returns for a pod that went through the Eviction API.
const reasonEvicted = "EvictionByEvictionAPI"

// whyDisrupted returns the reason of the pod's condition DisruptionTarget. A pod that its own controller deletes has none.
func whyDisrupted(pod *corev1.Pod) string {
	if c := trueCondition(pod, corev1.DisruptionTarget); c != nil {
		return c.Reason
	}
	return ""
}

func trueCondition(pod *corev1.Pod, conditionType corev1.PodConditionType) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == conditionType && c.Status == corev1.ConditionTrue {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// isChosen reports whether the product has chosen to disrupt the node.
func (c *cluster) isChosen(nodeName string) bool {
	return slices.ContainsFunc(c.cachedClaims(), func(claim *karpv1.NodeClaim) bool {
		return claim.Status.NodeName == nodeName && condition.IsTrue(claim, karpv1.ConditionDisruptionReason)
	})
}

func (d *departures) note(pod *corev1.Pod, byChoice bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(d.all, func(earlier departure) bool { return earlier.uid == pod.UID }) {
		return
	}
	d.all = slices.DeleteFunc(d.all, func(earlier departure) bool { return earlier.pod == pod.Name })
	d.all = append(d.all, departure{pod.Labels[labelApp], pod.Name, pod.UID, time.Now(), byChoice})
}

func (d *departures) list() []departure {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.all)
}

// leftByChoice reports whether the replica of this name was last taken off a node by the product's choice.
func (s state) leftByChoice(podName string) bool {
	return slices.ContainsFunc(s.departures, func(d departure) bool { return d.pod == podName && d.byChoice })
}

// lastLostByChoice is leftByChoice for the last to leave of an app's replicas that have not got a node again. Those that left
// within a second count as one, since an eviction and a rollout's deletion may come in either order.
func (s state) lastLostByChoice(app string) bool {
	lost := slices.DeleteFunc(slices.Clone(s.departures), func(d departure) bool {
		return d.app != app || slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool { return pod.Name == d.pod && pod.Spec.NodeName != "" })
	})
	return slices.ContainsFunc(lost, func(d departure) bool { return d.byChoice && lost[len(lost)-1].at.Sub(d.at) < time.Second })
}
