package report

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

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

func newSpotShare(w spotshare.Workload, pods spotshare.Counts) SpotShare {
	return SpotShare{Workload: w.String(), Percent: w.Percent, WantedSpot: pods.Spot + w.Lacks(spotshare.Spot, pods),
		Spot: pods.Spot, OnDemand: pods.OnDemand, Unplaced: pods.Unplaced}
}

// spotShareOf returns nil for a pod that asks for none.
func spotShareOf(pod *corev1.Pod, counts spotshare.WorkloadCounts) *SpotShare {
	if err := spotshare.Check(pod); err != nil {
		return &SpotShare{Workload: pod.Namespace + "/" + pod.Name, Error: err.Error()}
	}
	if w, asks := spotshare.Of(pod); asks {
		return new(newSpotShare(w, counts[w]))
	}
	return nil
}

func spotShares(counts spotshare.WorkloadCounts) (shares []SpotShare) {
	for w, pods := range counts {
		shares = append(shares, newSpotShare(w, pods))
	}
	slices.SortFunc(shares, func(a, b SpotShare) int { return cmp.Or(cmp.Compare(a.Workload, b.Workload), a.Percent-b.Percent) })
	return shares
}

func (s SpotShare) text() string {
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
