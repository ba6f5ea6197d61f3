package replay

import (
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// reasonEvicted is what the Eviction API puts in a pod's DisruptionTarget condition.
const reasonEvicted = "EvictionByEvictionAPI"

// meter records the lives of NodeClaims, pods and Jobs. It reads nothing but the Kubernetes API, so it
// measures any provisioner alike.
type meter struct {
	prices map[product]float64

	mu     sync.Mutex
	claims map[types.UID]*claimLife
	pods   map[types.UID]*podLife
	// owed counts, by controller, the evicted pods that have no successor yet.
	owed map[types.UID]int
	jobs map[types.UID]jobOutcome
	// ready counts the pods that serve, by their Deployment's namespace/name.
	ready        map[string]int
	availability Availability
	// fewestReadyOf and fewestReadyAt say where and when the availability was lowest.
	fewestReadyOf string
	fewestReadyAt time.Time
}

type jobOutcome int

const (
	jobUnfinished jobOutcome = iota
	jobCompleted
	jobFailed
)

type product struct{ instanceType, zone, capacityType string }

// span is a stretch of time. While it lasts, its end is zero.
type span struct{ from, to time.Time }

func (s span) covers(moment time.Time) bool {
	return !moment.Before(s.from) && (s.to.IsZero() || moment.Before(s.to))
}

func (s span) overlap(from, to time.Time) time.Duration {
	if s.from.After(from) {
		from = s.from
	}
	if !s.to.IsZero() && s.to.Before(to) {
		to = s.to
	}
	return max(0, to.Sub(from))
}

// claimLife costs its price from the claim's creation until it is gone, if it was ever launched.
type claimLife struct {
	span
	launched bool
	price    float64
}

type podLife struct {
	// span ends when the pod is told to stop, or has failed.
	span
	bound, evicted               time.Time
	daemon, successor, preempted bool
	// serves is the Deployment among whose Ready pods this one is counted now, or "".
	serves string
}

// waiting is the time in which the pod had no node.
func (p *podLife) waiting() span {
	if p.bound.IsZero() || !p.to.IsZero() && p.to.Before(p.bound) {
		return p.span
	}
	return span{p.from, p.bound}
}

func newMeter(catalog *offering.Catalog) *meter {
	m := &meter{
		prices: map[product]float64{}, claims: map[types.UID]*claimLife{}, pods: map[types.UID]*podLife{},
		owed: map[types.UID]int{}, jobs: map[types.UID]jobOutcome{}, ready: map[string]int{},
	}
	for _, t := range catalog.InstanceTypes {
		for _, o := range t.Offerings {
			m.prices[product{t.Name, o.Zone, string(o.CapacityType)}] = o.Price
		}
	}
	return m
}

func (m *meter) seeClaim(claim *karpv1.NodeClaim, gone bool, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	life := m.claims[claim.UID]
	if life == nil {
		life = &claimLife{span: span{from: now}}
		m.claims[claim.UID] = life
	}
	if claim.Status.ProviderID != "" {
		life.launched = true
		life.price = m.prices[product{claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[corev1.LabelTopologyZone], claim.Labels[karpv1.LabelCapacityType]}]
	}
	if gone {
		life.to = now
	}
}

func (m *meter) seePod(pod *corev1.Pod, gone bool, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var owner metav1.OwnerReference
	if controller := metav1.GetControllerOf(pod); controller != nil {
		owner = *controller
	}
	life := m.pods[pod.UID]
	if life == nil {
		life = &podLife{span: span{from: now}, daemon: owner.Kind == "DaemonSet", successor: owner.UID != "" && m.owed[owner.UID] > 0}
		m.pods[pod.UID] = life
		if life.successor {
			m.owed[owner.UID]--
		}
	}
	if life.bound.IsZero() && pod.Spec.NodeName != "" {
		life.bound = now
	}
	if life.evicted.IsZero() && disruptedBy(pod, reasonEvicted) {
		life.evicted = now
		m.owed[owner.UID]++
	}
	life.preempted = life.preempted || disruptedBy(pod, corev1.PodReasonPreemptionByScheduler)
	ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	if life.to.IsZero() && (gone || ended || pod.DeletionTimestamp != nil) {
		life.to = now
	}
	var serves string
	if life.to.IsZero() && isReady(pod) {
		serves = deploymentOf(pod, owner)
	}
	if serves != life.serves {
		m.addReady(life.serves, -1, now)
		m.addReady(serves, 1, now)
		life.serves = serves
	}
}

func (m *meter) addReady(deployment string, change int, now time.Time) {
	if deployment == "" {
		return
	}
	before := m.availability.FewestReadyShare()
	m.ready[deployment] += change
	m.availability.SetReady(deployment, m.ready[deployment])
	if m.availability.FewestReadyShare() < before {
		m.fewestReadyOf, m.fewestReadyAt = deployment, now
	}
}

// seeReplicas is told by the player and not by a watch, which might report a scale-down after its pods' deletions.
func (m *meter) seeReplicas(replicas map[string]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for deployment, count := range replicas {
		m.availability.SetWanted(deployment, int(count))
	}
}

func (m *meter) seeJob(job *batchv1.Job, _ bool, _ time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	outcome := jobUnfinished
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete:
			outcome = jobCompleted
		case c.Type == batchv1.JobFailed, c.Type == batchv1.JobFailureTarget: // The latter is set while the Job's other pods stop.
			outcome = jobFailed
		}
	}
	m.jobs[job.UID] = outcome
}

// deploymentOf returns namespace/name, or "". A Deployment's ReplicaSets have its name and their pods' template hash.
func deploymentOf(pod *corev1.Pod, owner metav1.OwnerReference) string {
	name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if owner.Kind != "ReplicaSet" || !hashed {
		return ""
	}
	return pod.Namespace + "/" + name
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func disruptedBy(pod *corev1.Pod, reason string) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && c.Reason == reason
	})
}
