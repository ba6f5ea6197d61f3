package metrics

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

var (
	podStartup = summary("karpenter_pods_startup_duration_seconds", "Time from a pod's creation until it is first Ready.")
	podWait    = histogram("karpenter_scheduler_pod_wait_seconds",
		"For pods that were pending before their node was bought, the time from pending until the claim, the launch and the bind.", "until")
	podState = gauge("karpenter_pods_state", "1 for each pod that has not finished. Only with --pod-metrics.",
		"name", "namespace", "owner", "node", "scheduled", labelPool, labelZone, "arch", labelCapacityType, labelInstanceType, "phase", "ready", "managed")
)

// waits holds when pods and claims were seen, because the API's own times are whole seconds.
type waits struct {
	mu sync.Mutex
	// pending holds the pods that have yet to be Ready, from when they could be scheduled.
	pending           map[types.UID]time.Time
	claimed, launched map[types.UID]time.Time
}

func (r *Reporter) watchWaits() error {
	r.waits.pending, r.waits.claimed, r.waits.launched = map[types.UID]time.Time{}, map[types.UID]time.Time{}, map[types.UID]time.Time{}
	for _, until := range []string{"claim", "launch", "bind"} {
		podWait.WithLabelValues(until)
	}
	podStartup.WithLabelValues()
	return errors.Join(r.env.Cache.WatchPods(r.timePod), r.env.Cache.WatchClaims(r.timeClaim))
}

func (r *Reporter) timeClaim(old, claim *karpv1.NodeClaim) {
	w := &r.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	old, claim, gone := splitUpdate(old, claim)
	if gone != nil {
		delete(w.claimed, gone.UID)
		delete(w.launched, gone.UID)
	}
	if claim == nil {
		return
	}
	if old == nil {
		w.claimed[claim.UID] = createdAt(claim)
	} else if old.Status.ProviderID == "" && claim.Status.ProviderID != "" {
		w.launched[claim.UID] = time.Now()
	}
}

func (r *Reporter) timePod(old, pod *corev1.Pod) {
	w := &r.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	old, pod, gone := splitUpdate(old, pod)
	if gone != nil {
		delete(w.pending, gone.UID)
	}
	if pod == nil {
		return
	}
	if old == nil && pod.Status.Phase == corev1.PodPending {
		w.pending[pod.UID] = createdAt(pod)
	} else if old != nil && len(old.Spec.SchedulingGates) > 0 {
		w.pending[pod.UID] = time.Now()
	}
	since, pending := w.pending[pod.UID]
	if !pending {
		return
	}
	if old != nil && old.Spec.NodeName == "" && pod.Spec.NodeName != "" && r.reporting.Load() {
		if claim := r.env.Cache.ClaimOfPod(pod); claim != nil {
			w.observeBinding(since, claim.UID)
		}
	}
	if cluster.PodReady(pod) {
		delete(w.pending, pod.UID)
		if r.reporting.Load() {
			podStartup.WithLabelValues().Observe(max(time.Since(pod.CreationTimestamp.Time), 0).Seconds())
		}
	}
}

func (w *waits) observeBinding(since time.Time, claim types.UID) {
	claimed := w.claimed[claim]
	if claimed.Before(since) {
		return
	}
	podWait.WithLabelValues("claim").Observe(claimed.Sub(since).Seconds())
	if launched, seen := w.launched[claim]; seen {
		podWait.WithLabelValues("launch").Observe(launched.Sub(since).Seconds())
	}
	podWait.WithLabelValues("bind").Observe(time.Since(since).Seconds())
}

// createdAt returns the present time for an object that was just created, since its timestamp has only whole seconds.
func createdAt(object metav1.Object) time.Time {
	if created := object.GetCreationTimestamp().Time; time.Since(created) > 2*time.Second {
		return created
	}
	return time.Now()
}

func (r *Reporter) reportPods(s scrape) {
	if !r.options.PerPod {
		return
	}
	pods, _ := r.env.Cache.Pods.List(labels.Everything()) // Listers return no errors.
	for _, pod := range pods {
		var host map[string]string
		if node, err := r.env.Cache.Nodes.Get(pod.Spec.NodeName); err == nil {
			host = node.Labels
		}
		s.set(podState, 1, pod.Name, pod.Namespace, ownerPath(pod), pod.Spec.NodeName, strconv.FormatBool(pod.Spec.NodeName != ""),
			host[karpv1.LabelNodePool], host[corev1.LabelTopologyZone], host[corev1.LabelArchStable], host[karpv1.LabelCapacityType],
			host[corev1.LabelInstanceTypeStable], string(pod.Status.Phase), strconv.FormatBool(cluster.PodReady(pod)), strconv.FormatBool(host[karpv1.LabelNodePool] != ""))
	}
}

// ownerPath has the form that Karpenter gives the label.
func ownerPath(pod *corev1.Pod) string {
	if len(pod.OwnerReferences) == 0 {
		return ""
	}
	owner := pod.OwnerReferences[0]
	return fmt.Sprintf("/apis/%s/namespaces/%s/%ss/%s", owner.APIVersion, pod.Namespace, strings.ToLower(owner.Kind), owner.Name)
}
