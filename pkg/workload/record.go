package workload

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Annotation holds, on a NodePool, the Records of the workloads that its disruptions evict pods of.
const Annotation = "karpenter-scheduler/evictions.v1"

const (
	// maxRecordBytes is half of what the API server allows for all of an object's annotations.
	maxRecordBytes = 128 << 10
	// unknownTimeout is how long a Record is kept for a workload whose controller cannot be read, and which may have been scaled down.
	unknownTimeout = time.Hour
)

// Record says how a workload stood before its pods were evicted by choice. It is written before the
// first eviction and removed when as many replicas have been Ready again for some minutes. So the brake can
// tell the harm that a disruption has done from what was broken before, also after a restart.
type Record struct {
	// Ready is how many replicas were Ready.
	Ready int `json:"ready"`
	// Since is when the latest disruption began, not counting those that began while successors failed.
	Since time.Time `json:"since"`
	// AtOnce, if set, is how many replicas have to be evicted together, because they cannot move one by one.
	AtOnce int `json:"atOnce,omitempty"`
}

// Records has a Record for each workload.
type Records map[ID]Record

// DecodeRecords reads the annotation's value.
func DecodeRecords(text string) (Records, error) {
	records := Records{}
	if text == "" {
		return records, nil
	}
	if err := json.Unmarshal([]byte(text), &records); err != nil {
		return Records{}, fmt.Errorf("annotation %s: %w", Annotation, err)
	}
	// The JSON value null has set the map to nil.
	return records.Merge(nil), nil
}

// Encode returns the annotation's value, which is empty if there are no records.
func (records Records) Encode() (string, error) {
	if len(records) == 0 {
		return "", nil
	}
	text, err := json.Marshal(records)
	if len(text) > maxRecordBytes {
		return "", fmt.Errorf("annotation %s: %d workloads are too many to keep track of, so some must recover first", Annotation, len(records))
	}
	return string(text), err
}

// Merge returns the records of both. For a workload that is in both, it keeps the greater of each value.
func (records Records) Merge(other Records) Records {
	merged := make(Records, len(records)+len(other))
	maps.Copy(merged, records)
	for id, added := range other {
		r := merged[id]
		if added.Since.After(r.Since) {
			r.Since = added.Since
		}
		r.Ready, r.AtOnce = max(r.Ready, added.Ready), max(r.AtOnce, added.AtOnce)
		merged[id] = r
	}
	return merged
}

// Record returns what is to be stored before these pods are evicted by choice. The map has the workloads
// that need a Record.AtOnce.
func (v *View) Record(pods []*corev1.Pod, together map[ID]int) Records {
	records := Records{}
	for _, pod := range pods {
		if id := v.Of(pod); id != "" && Movable(pod) {
			r := v.replicas(id)
			record := Record{Ready: min(max(r.ready, v.Records[id].Ready), r.desired), Since: v.Now.UTC().Truncate(time.Second), AtOnce: together[id]}
			if v.successorFailure(id) != "" {
				record.Since = v.Records[id].Since
			}
			records[id] = record
		}
	}
	return records
}

// Review returns those of the records that are still needed, each lowered to what its workload wants now.
// The function says which pods are still to be evicted.
func (v *View) Review(records Records, leaving func(*corev1.Pod) bool) Records {
	kept := Records{}
	for id, record := range records {
		r := v.replicas(id)
		record.Ready = min(record.Ready, r.desired)
		untraceable := !r.known && len(r.unreadySince) == 0 && v.Now.Sub(record.Since) > unknownTimeout
		if slices.ContainsFunc(r.pods, leaving) || r.steady < record.Ready && !untraceable && !v.deleted(id) {
			kept[id] = record
		}
	}
	return kept
}

// deleted reports whether the workload is of a kind that is read, and neither it nor a pod of it is left.
func (v *View) deleted(id ID) bool {
	r := v.replicas(id)
	return !r.known && r.live() == 0 && id.ofKnownKind()
}

// belowRecord reports whether a workload has fewer Ready replicas than before its disruption, and wants them back.
func (v *View) belowRecord(id ID) bool {
	record, recorded := v.Records[id]
	if !recorded {
		return false
	}
	r := v.replicas(id)
	return !v.deleted(id) && r.ready < min(record.Ready, r.desired)
}

// Recovering reports whether the pod's workload has yet to make up for earlier evictions.
func (v *View) Recovering(pod *corev1.Pod) bool { return v.belowRecord(v.Of(pod)) }
