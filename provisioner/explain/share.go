package explain

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// SpotShare is what a workload asks for, and where its pods are.
type SpotShare struct {
	Workload string `json:"workload"`
	Percent  int    `json:"percent"`
	// WantedSpot is the number of pods that the percentage comes to.
	WantedSpot int `json:"wantedSpot"`
	Spot       int `json:"spot"`
	OnDemand   int `json:"onDemand"`
	Unplaced   int `json:"unplaced"`
	// Error is set, and the figures are 0, if the annotation cannot be read.
	Error string `json:"error,omitempty"`
}

// NewSpotShare describes a share under the name that the user knows the workload by.
func NewSpotShare(name string, w spotshare.Workload, t spotshare.Counts) SpotShare {
	return SpotShare{Workload: name, Percent: w.Percent, WantedSpot: t.Spot + w.Lacks(spotshare.Spot, t), Spot: t.Spot, OnDemand: t.OnDemand, Unplaced: t.Unplaced}
}

// Text is the share for people.
func (s SpotShare) Text() string {
	if s.Error != "" {
		return fmt.Sprintf("%s has no spot share: %s", s.Workload, s.Error)
	}
	text := fmt.Sprintf("%s asks for %d%% spot, which is %d of %d pods, and has %d on spot and %d on demand",
		s.Workload, s.Percent, s.WantedSpot, s.Spot+s.OnDemand+s.Unplaced, s.Spot, s.OnDemand)
	if s.Unplaced > 0 {
		text += fmt.Sprintf(", and %d without a node", s.Unplaced)
	}
	return text
}

// countPods counts the pods of a namespace, or of all, by workload and capacity type.
func (e *Explainer) countPods(namespace string) spotshare.WorkloadCounts {
	counts := spotshare.WorkloadCounts{}
	pods, _ := e.env.Cache.Pods.Pods(namespace).List(labels.Everything()) // Listers return no errors.
	for _, pod := range pods {
		var capacityType spotshare.CapacityType
		if node, err := e.env.Cache.Nodes.Get(pod.Spec.NodeName); err == nil {
			capacityType = spotshare.CapacityTypeOf(node)
		}
		counts.Add(pod, capacityType, 1)
	}
	return counts
}

func (e *Explainer) shareOf(pod *corev1.Pod) *SpotShare {
	if err := spotshare.Check(pod); err != nil {
		return &SpotShare{Workload: podName(pod), Error: err.Error()}
	}
	w, asks := spotshare.Of(pod)
	if !asks {
		return nil
	}
	return new(NewSpotShare(w.String(), w, e.countPods(pod.Namespace)[w]))
}

func (e *Explainer) shares() (shares []SpotShare) {
	for w, counts := range e.countPods(corev1.NamespaceAll) {
		shares = append(shares, NewSpotShare(w.String(), w, counts))
	}
	slices.SortFunc(shares, func(a, b SpotShare) int { return cmp.Or(cmp.Compare(a.Workload, b.Workload), a.Percent-b.Percent) })
	return shares
}
