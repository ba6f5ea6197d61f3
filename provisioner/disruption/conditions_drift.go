package disruption

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	reasonPoolDrifted         = "NodePoolDrifted"
	reasonRequirementsDrifted = "RequirementsDrifted"
	reasonTypeNotFound        = "InstanceTypeNotFound"
	reasonMaintenance         = "MaintenanceScheduled"
	// typeGrace covers a type or an offering that is newer than our list of them.
	typeGrace = time.Hour
)

// upgradeHash gives a claim with a hash of another version, or none, the pool's present hash, so that
// neither a takeover nor an upgrade drifts a node. One already found to differ keeps differing.
func upgradeHash(claim *karpv1.NodeClaim, pool *karpv1.NodePool) {
	if claim.Annotations[karpv1.AnnotationNodePoolHashVersion] == provisioner.PoolHashVersion {
		return
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, karpv1.AnnotationNodePoolHashVersion, provisioner.PoolHashVersion)
	if drift := condition.Get(claim, karpv1.ConditionDrifted); drift == nil || drift.Reason != reasonPoolDrifted {
		claim.Annotations[karpv1.AnnotationNodePoolHash] = provisioner.PoolHash(pool)
	}
}

// markDrift sets or removes the Drifted condition. A question that cannot be answered just now
// neither sets it nor takes back its own earlier answer.
func (m *conditionController) markDrift(claim *karpv1.NodeClaim, now time.Time) {
	pool := m.env.Cache.PoolOf(claim)
	if pool == nil {
		return
	}
	ofPool, ofType, ofClass := poolDrift(claim, m.env.Cache.NodeOf(claim), pool), m.typeDrift(claim, now), m.env.Cloud.Drift(claim)
	for _, drift := range []cloud.Drift{ofPool, ofClass, ofType, maintenanceDrift(claim)} {
		if drift.Reason != "" {
			condition.Set(claim, karpv1.ConditionDrifted, metav1.ConditionTrue, drift.Reason, drift.Message, now)
			return
		}
	}
	was := condition.Get(claim, karpv1.ConditionDrifted)
	if was == nil {
		return
	}
	source := ofClass
	switch was.Reason {
	case reasonPoolDrifted, reasonRequirementsDrifted:
		source = ofPool
	case reasonTypeNotFound:
		source = ofType
	}
	if source.Known {
		condition.Remove(claim, karpv1.ConditionDrifted)
	}
}

func poolDrift(claim *karpv1.NodeClaim, node *corev1.Node, pool *karpv1.NodePool) cloud.Drift {
	if provisioner.TemplateChanged(pool, claim) {
		return cloud.Drift{Known: true, Reason: reasonPoolDrifted, Message: fmt.Sprintf("the template of NodePool %s has changed", pool.Name)}
	}
	if node == nil {
		// Some labels are the kubelet's to set.
		return cloud.Drift{}
	}
	labels := map[string]string{}
	maps.Copy(labels, node.Labels)
	maps.Copy(labels, claim.Labels)
	for _, r := range pool.Spec.Template.Spec.Requirements {
		if value, present := labels[karpv1.CanonicalLabel(r.Key)]; !requirement.Allows(r, value, present) {
			return cloud.Drift{Known: true, Reason: reasonRequirementsDrifted,
				Message: fmt.Sprintf("NodePool %s requires %s, which the node does not meet", pool.Name, requirement.Text(r))}
		}
	}
	return cloud.Drift{Known: true}
}

// maintenanceDrift finds a node whose instance is going to be rebooted, stopped or retired.
func maintenanceDrift(claim *karpv1.NodeClaim) cloud.Drift {
	if maintenance, scheduled := provisioner.MaintenanceOf(claim); scheduled {
		return cloud.Drift{Known: true, Reason: reasonMaintenance, Message: "AWS has scheduled maintenance of the instance for " + maintenance.Due.Format(time.RFC3339)}
	}
	return cloud.Drift{Known: true}
}

// typeDrift finds a node that its class could not launch today. Being sold out does not count.
func (m *conditionController) typeDrift(claim *karpv1.NodeClaim, now time.Time) cloud.Drift {
	name, zone := claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[corev1.LabelTopologyZone]
	if name == "" || now.Sub(claim.CreationTimestamp.Time) < typeGrace {
		return cloud.Drift{Known: true}
	}
	types, err := m.env.Cloud.InstanceTypes(claim.Spec.NodeClassRef.Name)
	if err != nil || len(types) == 0 {
		return cloud.Drift{}
	}
	// The capacity type is left out: an offering is also missing when only its price is.
	i := slices.IndexFunc(types, func(t offering.InstanceType) bool { return t.Name == name })
	if i >= 0 && slices.ContainsFunc(types[i].Offerings, func(o offering.Offering) bool { return o.Zone == zone }) {
		return cloud.Drift{Known: true}
	}
	return cloud.Drift{Known: true, Reason: reasonTypeNotFound,
		Message: fmt.Sprintf("%s %s no longer offers %s in %s", claim.Spec.NodeClassRef.Kind, claim.Spec.NodeClassRef.Name, name, zone)}
}
