package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	pkgcluster "github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

const (
	labelApp = "app"
	// labelRevision is in a pool's template, so that changing it drifts the pool's nodes.
	labelRevision = "soak.karpenter-scheduler/revision"
	// annotationUnplaceable marks a Deployment that no pool can serve.
	annotationUnplaceable = "soak.karpenter-scheduler/unplaceable"
)

// state is a cluster at one moment.
type state struct {
	workloads []workload
	pods      []corev1.Pod
	nodes     []corev1.Node
	pools     []karpv1.NodePool
	claims    []karpv1.NodeClaim
	requests  []autoscalingv1.ProvisioningRequest
	// volumeZones has the zone of each volume, by the name of its claim.
	volumeZones map[string]string
	departures  []departure
	// instances are those that are not terminated.
	instances []sandbox.Instance
}

// workload is a Deployment or a StatefulSet. Its name is its pods' app.
type workload struct {
	name      string
	replicas  int
	placeable bool
}

// findings are the ways in which a cluster is not at rest.
type findings []string

func (f *findings) addIf(amiss bool, format string, args ...any) {
	if amiss {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

// unrest lists what is amiss in a cluster that should have come to rest.
func unrest(s state) []string {
	return slices.Concat(s.idlePods(), s.unsettledWork(), s.mismatches(), s.withoutWaitingDrains().leftovers(), s.needlessNodes())
}

// idlePods checks that every placeable pod runs.
func (s state) idlePods() (f findings) {
	for _, w := range s.workloads {
		var pods, running, pinned int
		for i := range s.pods {
			if pod := &s.pods[i]; pod.Labels[labelApp] == w.name {
				pods++
				if surge.Ready(pod) && slices.ContainsFunc(s.nodes, func(node corev1.Node) bool { return node.Name == pod.Spec.NodeName }) {
					running++
				} else if s.isLostForGood(pod) {
					pinned++
				}
			}
		}
		f.addIf(w.placeable && !s.isDeadlocked(w.name) && (running+pinned != w.replicas || pods != w.replicas), "%s wants %d pods and has %d, of which %d run", w.name, w.replicas, pods, running)
		f.addIf(!w.placeable && running > 0, "%s should have no node, and %d of its pods run", w.name, running)
	}
	return f
}

// unsettledWork checks that every request and every Job has ended, and that every pod without a controller runs.
// Only the pods of a request whose capacity was revoked stay pending.
func (s state) unsettledWork() (f findings) {
	revoked := map[string]bool{}
	for i := range s.requests {
		request := &s.requests[i]
		revoked[request.Name] = meta.IsStatusConditionTrue(request.Status.Conditions, autoscalingv1.ConditionCapacityRevoked)
		f.addIf(!revoked[request.Name] && !meta.IsStatusConditionTrue(request.Status.Conditions, autoscalingv1.ConditionBookingExpired), "request %s has not come to its end", request.Name)
	}
	for i := range s.pods {
		pod := &s.pods[i]
		onNode := slices.ContainsFunc(s.nodes, func(node corev1.Node) bool { return node.Name == pod.Spec.NodeName })
		f.addIf(pod.Labels[labelApp] == appJob && !finished(pod) && !revoked[pod.Annotations[autoscalingv1.AnnotationConsume]], "pod %s has not finished", pod.Name)
		f.addIf(pod.Labels[labelApp] == appBare && !finished(pod) && (!onNode || !surge.Ready(pod)), "pod %s does not run", pod.Name)
	}
	return f
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// holdsBarePod reports whether a node has a pod that never ends, and that no disruption by choice may evict.
func (s state) holdsBarePod(nodeName string) bool {
	return slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == nodeName && pod.Labels[labelApp] == appBare && !finished(&pod)
	})
}

// holdsImmovablePod reports whether a node has a pod that would be lost if it were evicted.
func (s state) holdsImmovablePod(nodeName string) bool {
	return s.holdsBarePod(nodeName) || s.holdsDeadlockedReplica(nodeName)
}

// withoutWaitingDrains leaves out the nodes and claims whose drain by choice waits for such a pod.
func (s state) withoutWaitingDrains() state {
	waiting := map[string]bool{}
	s.claims = slices.DeleteFunc(slices.Clone(s.claims), func(claim karpv1.NodeClaim) bool {
		waits := claim.DeletionTimestamp != nil && condition.IsTrue(&claim, karpv1.ConditionDisruptionReason) && s.holdsImmovablePod(claim.Status.NodeName)
		waiting[claim.Status.NodeName] = waits
		return waits
	})
	s.nodes = slices.DeleteFunc(slices.Clone(s.nodes), func(node corev1.Node) bool { return waiting[node.Name] })
	return s
}

// mismatches checks that instances, claims and nodes pair up one to one.
func (s state) mismatches() (f findings) {
	for _, instance := range s.instances {
		claims := count(s.claims, func(claim karpv1.NodeClaim) bool { return isOf(claim.Status.ProviderID, instance) })
		f.addIf(claims != 1, "instance %s has %d claims", instance, claims)
	}
	for i := range s.claims {
		claim := &s.claims[i]
		live := count(s.instances, func(instance sandbox.Instance) bool { return isOf(claim.Status.ProviderID, instance) })
		nodes := count(s.nodes, func(node corev1.Node) bool { return node.Spec.ProviderID == claim.Status.ProviderID })
		f.addIf(live != 1 || nodes != 1, "claim %s has %d instances and %d nodes", claim.Name, live, nodes)
		f.addIf(!condition.IsTrue(claim, karpv1.ConditionInitialized), "claim %s is not initialised", claim.Name)
	}
	for _, node := range s.nodes {
		claims := count(s.claims, func(claim karpv1.NodeClaim) bool { return claim.Status.ProviderID == node.Spec.ProviderID })
		f.addIf(claims == 0, "node %s has no claim", node.Name)
	}
	return f
}

// leftovers checks that nothing bears the marks of work in progress.
func (s state) leftovers() (f findings) {
	marks := func(kind string, object metav1.Object) {
		f.addIf(object.GetDeletionTimestamp() != nil, "%s %s is deleted and still there, with the finalizers %v", kind, object.GetName(), object.GetFinalizers())
		for _, key := range []string{slot.Annotation, slot.GangAnnotation, pkgcluster.AnnotationMove, surge.AnnotationReleased, disruption.AnnotationTerminatedFirst} {
			value, has := object.GetAnnotations()[key]
			f.addIf(has, "%s %s has the annotation %s: %s", kind, object.GetName(), key, value)
		}
	}
	for i := range s.nodes {
		node := &s.nodes[i]
		marks("node", node)
		for _, taint := range node.Spec.Taints {
			f.addIf(taint.Key != taintDedicated, "node %s has the taint %s", node.Name, taint.ToString())
		}
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		f.addIf(excluded, "node %s is kept out of load balancers", node.Name)
	}
	for i := range s.claims {
		claim := &s.claims[i]
		marks("claim", claim)
		f.addIf(condition.Get(claim, karpv1.ConditionDisruptionReason) != nil, "claim %s is marked for disruption", claim.Name)
	}
	for i := range s.pools {
		marks("pool", &s.pools[i])
	}
	for i := range s.pods {
		marks("pod", &s.pods[i])
	}
	return f
}

// needlessNodes checks that disruption has not stalled.
func (s state) needlessNodes() (f findings) {
	for _, claim := range s.claims {
		at := slices.IndexFunc(s.pools, func(pool karpv1.NodePool) bool { return pool.Name == claim.Labels[karpv1.LabelNodePool] })
		if f.addIf(at < 0, "claim %s has outlived its pool", claim.Name); at < 0 {
			continue
		}
		pool := &s.pools[at]
		drifted := claim.Labels[labelRevision] != pool.Spec.Template.Labels[labelRevision]
		f.addIf(drifted && !s.holdsImmovablePod(claim.Status.NodeName) && !s.holdsPinnedReplica(claim.Status.NodeName), "claim %s is drifted", claim.Name)
		used := slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool {
			owner := metav1.GetControllerOf(&pod)
			return pod.Spec.NodeName == claim.Status.NodeName && !finished(&pod) && (owner == nil || owner.Kind != "DaemonSet")
		})
		f.addIf(!used, "claim %s is empty", claim.Name)
	}
	return f
}

// lostLease matches the last words of a replica that has lost its own lease or Karpenter's. After the latter a real
// process asks itself to terminate, which nothing else here does.
var lostLease = regexp.MustCompile(`Leaderelection lost|Requested to terminate|the lease \S+ could not be renewed`)

// breachesAmong lets a replica exit only because it has lost a lease, as it must.
func breachesAmong(violations []safety.Violation, rejections []kubelet.Rejection, exits []error) error {
	var breaches []error
	for _, violation := range violations {
		breaches = append(breaches, fmt.Errorf("the safety watcher saw: %s", violation))
	}
	for _, rejection := range rejections {
		breaches = append(breaches, fmt.Errorf("a kubelet rejected a pod: %s", rejection))
	}
	for _, exit := range exits {
		if !lostLease.MatchString(exit.Error()) {
			breaches = append(breaches, fmt.Errorf("the product exited by itself: %w", exit))
		}
	}
	return errors.Join(breaches...)
}

// firstPanic returns the first line of a log that tells of a panic, caught or not, or "".
func firstPanic(log string) string {
	for line := range strings.Lines(log) {
		if strings.Contains(line, "panic: ") || strings.Contains(line, "Observed a panic") || strings.HasPrefix(line, "fatal error: ") {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

func isOf(providerID string, instance sandbox.Instance) bool {
	return strings.HasSuffix(providerID, "/"+instance.ID)
}

func count[T any](items []T, is func(T) bool) (n int) {
	for _, item := range items {
		if is(item) {
			n++
		}
	}
	return n
}
