package kube

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// evictionRecords are the workload.Records of all pools. A record is about a workload, and must not end because the pool
// that stored it is deleted, or is replaced by a manifest without the annotation: the brake would then take the failing
// successors for pods that were broken before, and let the last Ready replica go. It has no lock of its own.
type evictionRecords struct {
	// annotations has each pool's workload.Annotation as it was last read.
	annotations map[types.UID]string
	// orphaned are the records that a pool has lost, until a pool is seen to store them.
	orphaned workload.Records
	// all has both kinds.
	all workload.Records
	// writes is set in the process that writes the records. No other can tell a record that has ended from one that a pool has lost.
	writes bool
}

// read is given the annotation of every pool, also where it is empty, and the records that this process has lately
// ended on a pool. It reports whether the records have changed.
func (r *evictionRecords) read(annotations map[types.UID]string, ended func(pool types.UID) workload.Records) bool {
	if maps.Equal(annotations, r.annotations) {
		return false
	}
	for pool, before := range r.annotations {
		if text, exists := annotations[pool]; !exists || r.writes && text != before {
			r.orphaned = r.orphaned.Merge(notIn(readRecords(before), ended(pool)))
		}
	}
	var stored workload.Records
	for _, text := range annotations {
		stored = stored.Merge(readRecords(text))
	}
	r.annotations, r.orphaned = annotations, notIn(r.orphaned, stored)
	r.all = stored.Merge(r.orphaned)
	return true
}

// notIn returns those of the records that the others lack, or have with a lower value.
func notIn(records, others workload.Records) workload.Records {
	missing := maps.Clone(records)
	maps.DeleteFunc(missing, func(id workload.ID, record workload.Record) bool {
		other, exists := others[id]
		return exists && other.Ready >= record.Ready && other.AtOnce >= record.AtOnce && !other.Since.Before(record.Since)
	})
	return missing
}

func readRecords(annotation string) workload.Records {
	records, _ := workload.DecodeRecords(annotation) // The disruption loop reports and removes a damaged one.
	return records
}

// noteEndedRecords remembers which records an edit removes or lowers. It is called before the write, whose reply may be lost.
func (w *Writer) noteEndedRecords(pool types.UID, before, after string) {
	if before == after {
		return
	}
	if ended := notIn(readRecords(before), readRecords(after)); len(ended) > 0 {
		w.ended.Set(pool, ended.Merge(w.endedRecords(pool)), writesRemembered)
	}
}

func (w *Writer) endedRecords(pool types.UID) workload.Records {
	noted, _ := w.ended.Get(pool)
	records, _ := noted.(workload.Records)
	return records
}

// AdoptRecords has a function store the records that pools have lost, if there are any. Only the leader calls it.
func (w *Workloads) AdoptRecords(store func(workload.Records) error) error {
	w.mu.Lock()
	w.records.writes = true
	orphaned := w.records.orphaned
	w.mu.Unlock()
	if len(orphaned) == 0 {
		return nil
	}
	return store(orphaned)
}
