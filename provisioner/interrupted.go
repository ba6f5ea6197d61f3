package provisioner

import (
	"encoding/json"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// AnnotationInterruption holds, on a claim, the Interruption of its instance as JSON.
const AnnotationInterruption = AnnotationPrefix + "interruption.v1"

// Interruption is the cloud's notice that it is taking an instance away, or finds it broken.
type Interruption struct {
	Kind cloud.InterruptionKind `json:"kind"`
	// At is when the notice was given.
	At time.Time `json:"at"`
}

// InterruptionOf reads the notice that is stored on a claim, if there is one.
func InterruptionOf(claim *karpv1.NodeClaim) (notice Interruption, interrupted bool) {
	text, stored := claim.Annotations[AnnotationInterruption]
	if !stored || json.Unmarshal([]byte(text), &notice) != nil {
		return Interruption{}, false
	}
	return notice, true
}
