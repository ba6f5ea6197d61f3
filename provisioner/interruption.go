package provisioner

import (
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// AnnotationInterruption holds, on a claim, the Interruption of its instance as JSON.
const AnnotationInterruption = AnnotationPrefix + "interruption.v1"

// AnnotationStatusCheck is on a claim for as long as its instance fails a status check, and says which.
// Unlike an Interruption, it does not mean that the node goes.
const AnnotationStatusCheck = AnnotationPrefix + "status-check.v1"

// Interruption is the cloud's notice that it is taking an instance away, or finds it broken.
type Interruption struct {
	Kind cloud.InterruptionKind `json:"kind"`
	// At is when the notice was given.
	At time.Time `json:"at"`
}

// byUrgency lists the kinds that end a node, from the one that leaves the most time to the one that leaves none.
var byUrgency = []cloud.InterruptionKind{
	cloud.ScheduledChange, cloud.StatusCheckFailed, cloud.ReservationInterrupted, cloud.SpotInterrupted, cloud.Stopped, cloud.Terminated,
}

// urgency is negative for a kind that does not end a node.
func urgency(kind cloud.InterruptionKind) int { return slices.Index(byUrgency, kind) }

// Reclaims reports whether the cloud is taking the instance away, whether or not its drain has ended.
func (i Interruption) Reclaims() bool {
	return urgency(i.Kind) >= urgency(cloud.ReservationInterrupted)
}

// StoreOn puts the notice on a claim, unless the claim has one that is at least as urgent.
func (i Interruption) StoreOn(claim *karpv1.NodeClaim) {
	if stored, _ := InterruptionOf(claim); urgency(i.Kind) <= urgency(stored.Kind) {
		return
	}
	i.At = i.At.UTC().Truncate(time.Second)
	if text, err := json.Marshal(i); err == nil {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, AnnotationInterruption, string(text))
	}
}

// InterruptionOf reads the notice that is stored on a claim, if there is one of a kind that ends a node.
func InterruptionOf(claim *karpv1.NodeClaim) (notice Interruption, interrupted bool) {
	text, stored := claim.Annotations[AnnotationInterruption]
	if !stored || json.Unmarshal([]byte(text), &notice) != nil || urgency(notice.Kind) < 0 {
		return Interruption{}, false
	}
	return notice, true
}
