package provisioner

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Maintenance is work that the cloud has scheduled for an instance. It is the JSON of cluster.AnnotationMaintenance.
type Maintenance struct {
	// Due is when it may begin.
	Due time.Time `json:"due"`
	// Listed is set once the instance's status has shown it. It is then done or called off when the status no longer does.
	// The queue tells of more kinds of maintenance than the status shows.
	Listed bool `json:"listed,omitempty"`
}

// MaintenanceOf returns the maintenance of a claim's instance, if any is scheduled.
func MaintenanceOf(claim *karpv1.NodeClaim) (m Maintenance, scheduled bool) {
	text, stored := claim.Annotations[cluster.AnnotationMaintenance]
	if !stored || json.Unmarshal([]byte(text), &m) != nil || m.Due.IsZero() {
		return Maintenance{}, false
	}
	return m, true
}

// StoreOn puts the maintenance on a claim. What has been listed stays so.
func (m Maintenance) StoreOn(claim *karpv1.NodeClaim) {
	stored, _ := MaintenanceOf(claim)
	if text, err := json.Marshal(Maintenance{m.Due.UTC().Truncate(time.Second), m.Listed || stored.Listed}); err == nil {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, cluster.AnnotationMaintenance, string(text))
	}
}
