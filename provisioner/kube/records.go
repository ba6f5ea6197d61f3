package kube

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// evictionRecords are the workload.Records of all pools. A record is about a workload, and must not end because the pool
// that stored it is deleted: the brake would then take the failing successors for pods that were broken before, and let
// the last Ready replica go. It has no lock of its own.
type evictionRecords struct {
	// annotations has each pool's workload.Annotation as it was last read.
	annotations map[types.UID]string
	// orphaned are the records of deleted pools, until another pool stores them.
	orphaned workload.Records
	// all has both kinds.
	all workload.Records
}

// read is given the annotation of every pool, also where it is empty. It reports whether the records have changed.
func (r *evictionRecords) read(annotations map[types.UID]string) bool {
	if maps.Equal(annotations, r.annotations) {
		return false
	}
	for pool, text := range r.annotations {
		if _, exists := annotations[pool]; !exists {
			r.orphaned = r.orphaned.Merge(readRecords(text))
		}
	}
	r.annotations = annotations
	r.merge()
	return true
}

func (r *evictionRecords) merge() {
	r.all = r.orphaned
	for _, text := range r.annotations {
		r.all = r.all.Merge(readRecords(text))
	}
}

func readRecords(annotation string) workload.Records {
	records, _ := workload.DecodeRecords(annotation) // The disruption loop reports and removes a damaged one.
	return records
}

// AdoptRecords has a function store the records of deleted pools on another pool, if there are any.
func (w *Workloads) AdoptRecords(store func(workload.Records) error) error {
	w.mu.Lock()
	orphaned := w.records.orphaned
	w.mu.Unlock()
	if len(orphaned) == 0 {
		return nil
	}
	if err := store(orphaned); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// Another pool may have been deleted meanwhile. The next View reads the pool that has just been written.
	if maps.Equal(orphaned, w.records.orphaned) {
		w.records.orphaned = nil
		w.records.merge()
	}
	return nil
}
