package workload

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The kinds of controller whose objects are read.
const (
	KindReplicaSet            = "ReplicaSet"
	KindStatefulSet           = "StatefulSet"
	KindReplicationController = "ReplicationController"
	KindJob                   = "Job"
)

// A Deployment copies its replicas to this annotation of its ReplicaSets.
const annotationDesiredReplicas = "deployment.kubernetes.io/desired-replicas"

// Controller is what these rules read of the object that creates a pod's successor.
type Controller struct {
	ID ID
	// Parent is the controller of a ReplicaSet, such as a Deployment, and ParentReplicas its replicas if they are known.
	Parent         ID
	ParentReplicas int
	// Replicas is how many pods the controller wants now.
	Replicas int
	Template *corev1.PodTemplateSpec
	// CreateFailure is why the API server refuses the controller's new pods, if the controller reports that.
	CreateFailure string
	// Ordered is set if a pod is created only while all pods of a lower ordinal are Ready.
	Ordered bool
	// IgnoresDisruption is set for a Job that does not count an eviction as a failure.
	IgnoresDisruption bool

	// minReady is how long a pod must have been Ready before a rollout goes on.
	minReady time.Duration
	// A StatefulSet creates the pods from the ordinal updateFrom on at updateRevision.
	updateRevision string
	updateFrom     int
}

// Workload returns the workload that the controller's pods belong to.
func (c *Controller) Workload() ID { return cmp.Or(c.Parent, c.ID) }

// Scale is how many pods the controller's whole workload wants, as far as the controller shows it.
func (c *Controller) Scale() int { return cmp.Or(c.ParentReplicas, c.Replicas) }

func newController(kind string, object metav1.Object, replicas *int32, template *corev1.PodTemplateSpec) *Controller {
	c := &Controller{ID: NewID(object.GetNamespace(), kind, object.GetName()), Template: template}
	if object.GetDeletionTimestamp() == nil {
		c.Replicas = int(ptr.Deref(replicas, 1))
	}
	return c
}

// FromReplicaSet reads a ReplicaSet.
func FromReplicaSet(set *appsv1.ReplicaSet) *Controller {
	c := newController(KindReplicaSet, set, set.Spec.Replicas, &set.Spec.Template)
	c.minReady = time.Duration(set.Spec.MinReadySeconds) * time.Second
	if c.Parent = ControllerID(set); c.Parent != "" {
		c.ParentReplicas, _ = strconv.Atoi(set.Annotations[annotationDesiredReplicas]) // Zero stands for unknown.
	}
	for _, condition := range set.Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue && condition.Reason == "FailedCreate" {
			c.CreateFailure = cmp.Or(condition.Message, condition.Reason)
		}
	}
	return c
}

// FromReplicationController reads a ReplicationController.
func FromReplicationController(rc *corev1.ReplicationController) *Controller {
	return newController(KindReplicationController, rc, rc.Spec.Replicas, cmp.Or(rc.Spec.Template, &corev1.PodTemplateSpec{}))
}

// FromStatefulSet reads a StatefulSet.
func FromStatefulSet(set *appsv1.StatefulSet) *Controller {
	c := newController(KindStatefulSet, set, set.Spec.Replicas, &set.Spec.Template)
	c.Ordered, c.updateRevision = set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement, set.Status.UpdateRevision
	c.minReady = time.Duration(set.Spec.MinReadySeconds) * time.Second
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		c.updateFrom = int(ptr.Deref(rolling.Partition, 0))
	}
	return c
}

// FromJob reads a Job.
func FromJob(job *batchv1.Job) *Controller {
	c := newController(KindJob, job, job.Spec.Parallelism, &job.Spec.Template)
	c.IgnoresDisruption = ignoresDisruption(job.Spec.PodFailurePolicy)
	ended := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && c.Type != batchv1.JobSuspended
	})
	switch {
	case ended || ptr.Deref(job.Spec.Suspend, false):
		c.Replicas = 0
	case job.Spec.Completions != nil:
		c.Replicas = min(c.Replicas, max(int(*job.Spec.Completions-job.Status.Succeeded), 0))
	case job.Status.Succeeded > 0:
		// A Job without completions starts no more pods once one has succeeded.
		c.Replicas = min(c.Replicas, int(job.Status.Active))
	}
	return c
}

// ignoresDisruption follows the Job controller, for which the first rule that matches decides.
func ignoresDisruption(policy *batchv1.PodFailurePolicy) bool {
	if policy == nil {
		return false
	}
	for _, rule := range policy.Rules {
		ignores := rule.Action == batchv1.PodFailurePolicyActionIgnore
		if slices.ContainsFunc(rule.OnPodConditions, func(pattern batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return pattern.Type == corev1.DisruptionTarget && cmp.Or(pattern.Status, corev1.ConditionTrue) == corev1.ConditionTrue
		}) {
			return ignores
		}
		if !ignores && matchesEviction(rule.OnExitCodes) {
			return false
		}
	}
	return false
}

// matchesEviction reports whether the rule matches the exit code of a container that was ended by SIGKILL or SIGTERM.
func matchesEviction(codes *batchv1.PodFailurePolicyOnExitCodesRequirement) bool {
	return codes != nil && slices.ContainsFunc([]int32{137, 143}, func(code int32) bool {
		return slices.Contains(codes.Values, code) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
	})
}

// Recreates reports whether a StatefulSet creates the pod again once that is gone.
func Recreates(set *appsv1.StatefulSet, pod *corev1.Pod) bool {
	index := Ordinal(pod)
	if set.Spec.Ordinals != nil {
		index -= int(set.Spec.Ordinals.Start)
	}
	return index >= 0 && index < FromStatefulSet(set).Replicas
}

// Ordinal returns the number at the end of the name of a StatefulSet's pod.
func Ordinal(pod *corev1.Pod) int {
	number, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:]) // Another name counts as the first.
	return number
}
