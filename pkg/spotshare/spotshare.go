package spotshare

import (
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// Annotation is, on a pod template, the percentage of the pods that are to run on spot nodes.
const Annotation = "karpenter-scheduler/spot-percent"

// CapacityType is one of the two parts of a share. The zero value is either.
type CapacityType string

// OnDemand is every node that is not Spot, reserved ones included.
const (
	Spot     CapacityType = karpv1.CapacityTypeSpot
	OnDemand CapacityType = karpv1.CapacityTypeOnDemand
)

// Other returns the other capacity type.
func (t CapacityType) Other() CapacityType {
	if t == Spot {
		return OnDemand
	}
	return Spot
}

// labelManagedGroup is how EKS marks the nodes of its managed groups.
const labelManagedGroup = "eks.amazonaws.com/capacityType"

// Labels are the node labels that CapacityTypeOf reads.
var Labels = []string{labelManagedGroup, karpv1.LabelCapacityType}

// CapacityTypeOf returns the part of a share that a node's pods count towards.
func CapacityTypeOf(node *corev1.Node) CapacityType {
	if node.Labels[karpv1.LabelCapacityType] == karpv1.CapacityTypeSpot || node.Labels[labelManagedGroup] == "SPOT" {
		return Spot
	}
	return OnDemand
}

// Workload is the pods that make up one share: those of a controller, or all in a namespace that
// have none, which ask for the same percentage.
type Workload struct {
	Namespace, Kind, Name string
	Percent               int
}

func (w Workload) String() string {
	if w.Kind == "" {
		return w.Namespace + "/Pods"
	}
	return w.Namespace + "/" + w.Kind + "/" + w.Name
}

// Of returns the pod's workload, if it asks for a share. A bad value is as good as none.
func Of(pod *corev1.Pod) (Workload, bool) {
	percent, valid := parse(pod.Annotations[Annotation])
	// A pod that a surge has released is counted as its successor.
	if !valid || surge.Released(pod) {
		return Workload{}, false
	}
	w := Workload{Namespace: pod.Namespace, Percent: percent}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		w.Kind, w.Name = owner.Kind, owner.Name
	}
	// A pod that belongs to its node has no choice to make.
	return w, w.Kind != "DaemonSet" && w.Kind != "Node"
}

// Check says what is wrong with the pod's annotation, if it has a bad one.
func Check(pod *corev1.Pod) error {
	text, set := pod.Annotations[Annotation]
	if _, valid := parse(text); set && !valid {
		return fmt.Errorf("annotation %s: must be a whole number from 0 to 100, not %.20q", Annotation, text)
	}
	return nil
}

func parse(text string) (percent int, valid bool) {
	if text == "" {
		return 0, false
	}
	n, err := strconv.ParseUint(text, 10, 8)
	return int(n), err == nil && n <= 100
}

// Counts is where a workload's pods are.
type Counts struct {
	Spot, OnDemand int
	// Unplaced have no node yet.
	Unplaced int
}

// Add counts pods of a capacity type, or with "" as unplaced.
func (c *Counts) Add(capacityType CapacityType, pods int) {
	switch capacityType {
	case Spot:
		c.Spot += pods
	case OnDemand:
		c.OnDemand += pods
	default:
		c.Unplaced += pods
	}
}

// Pods is how many there are in all.
func (c Counts) Pods() int { return c.Spot + c.OnDemand + c.Unplaced }

// Lacks is how many more pods a capacity type is to have, and negative if it has too many. Spot's part is
// rounded down, and neither part falls as the workload grows, so that pods placed one at a
// time end up as they would all at once.
func (w Workload) Lacks(capacityType CapacityType, c Counts) int {
	spot := c.Pods() * w.Percent / 100
	if capacityType == Spot {
		return spot - c.Spot
	}
	return c.Pods() - spot - c.OnDemand
}

// WorkloadCounts has the Counts of each workload that asks for a share.
type WorkloadCounts map[Workload]Counts

// Add counts a pod so many times, if it asks for a share and is not ending.
func (all WorkloadCounts) Add(pod *corev1.Pod, capacityType CapacityType, times int) {
	if w, asks := Of(pod); asks && pod.DeletionTimestamp == nil {
		c := all[w]
		c.Add(capacityType, times)
		all[w] = c
	}
}

// AddNode counts the pods of a node.
func (all WorkloadCounts) AddNode(node *corev1.Node, pods []*corev1.Pod) {
	capacityType := CapacityTypeOf(node)
	for _, pod := range pods {
		all.Add(pod, capacityType, 1)
	}
}
