package workload

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ID names a workload or a controller, as namespace/kind/name. All ReplicaSets of a Deployment are one
// workload. Any other controller is a workload by itself.
type ID string

// NewID returns the ID of an object.
func NewID(namespace, kind, name string) ID { return ID(namespace + "/" + kind + "/" + name) }

// ControllerID returns the ID of an object's controller, or "" if it has none.
func ControllerID(object metav1.Object) ID {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return NewID(object.GetNamespace(), owner.Kind, owner.Name)
	}
	return ""
}

func (id ID) kind() string {
	_, rest, _ := strings.Cut(string(id), "/")
	kind, _, _ := strings.Cut(rest, "/")
	return kind
}

// ofKnownKind reports whether objects of this kind are read, whether or not this one exists. A Deployment is read through its ReplicaSets.
func (id ID) ofKnownKind() bool {
	return slices.Contains([]string{"Deployment", KindReplicaSet, KindStatefulSet, KindReplicationController, KindJob}, id.kind())
}

// Source finds the cluster's objects. They are shared with caches: never modify one.
type Source interface {
	// Controller returns nil if the controller is gone, or of a kind that is not read.
	Controller(id ID) *Controller
	// ReplicaSets returns those that a Deployment, or the like, controls.
	ReplicaSets(parent ID) []*Controller
	// Pods returns the unfinished pods of a controller.
	Pods(controller ID) []*corev1.Pod
	// PDBs returns at least the PodDisruptionBudgets that cover the pod.
	PDBs(pod *corev1.Pod) []*policyv1.PodDisruptionBudget
	// BeforeResize returns the pod as it was before its first in-place resize, or nil if none was seen.
	BeforeResize(pod *corev1.Pod) *corev1.Pod
	// MayBePinnedAgainstSpread is that of cluster.Listers.
	MayBePinnedAgainstSpread(pod *corev1.Pod) bool
	// Evicted reports whether the pod has been evicted, although it may not show that yet.
	Evicted(pod *corev1.Pod) bool
}

// View answers questions about one moment. It counts each workload once, so it is not safe for
// concurrent use, and it must not be kept.
type View struct {
	Source Source
	Now    time.Time
	// Records are those of all pools.
	Records Records
	// Failing is what FailingWorkloads has last returned. The caller keeps it, because it is costly to work out.
	Failing []ID

	controllers map[ID]*Controller
	templates   map[ID]*corev1.Pod
	newest      map[ID]*corev1.Pod
	counted     map[ID]*replicas
	rollouts    map[ID]int
}

// Of returns the workload that the pod belongs to, or "" if it has no controller.
func (v *View) Of(pod *corev1.Pod) ID {
	id := ControllerID(pod)
	if c := v.controller(id); c != nil {
		return c.Workload()
	}
	return id
}

func (v *View) controller(id ID) *Controller {
	if id == "" {
		return nil
	}
	return memoize(&v.controllers, id, func() *Controller { return v.Source.Controller(id) })
}

func memoize[T any](known *map[ID]T, id ID, find func() T) T {
	if found, ok := (*known)[id]; ok {
		return found
	}
	if *known == nil {
		*known = map[ID]T{}
	}
	(*known)[id] = find()
	return (*known)[id]
}
