package planner

import (
	"cmp"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

const (
	ebsDriver       = "ebs.csi.aws.com"
	inTreeEBSDriver = "kubernetes.io/aws-ebs"
)

// volume is what the planner needs to know of one of a pod's volumes. The filters judge the rest.
type volume struct {
	// claim is the namespace/name of its PersistentVolumeClaim, or the ID of an in-line EBS volume.
	claim string
	// driver is its CSI driver, if that is known.
	driver string
	// perPod is set if each replica gets a volume to itself.
	perPod bool
	// unprovisioned is set for a block volume that will be created in the zone of the first pod to bind.
	unprovisioned bool
	// finite is set if it has yet to be found among free volumes, or made from capacity that its driver publishes.
	finite bool
	// topology lists what the volume asks of node labels.
	topology []karpv1.Requirement
}

func volumesOf(pod *corev1.Pod, listers cluster.Listers) iter.Seq[volume] {
	return func(yield func(volume) bool) {
		for i := range pod.Spec.Volumes {
			var v volume
			switch source := &pod.Spec.Volumes[i]; {
			case source.PersistentVolumeClaim != nil:
				name := source.PersistentVolumeClaim.ClaimName
				claim, _ := listers.VolumeClaims.PersistentVolumeClaims(pod.Namespace).Get(name) // The filters report a missing claim.
				v = claimedVolume(pod.Namespace+"/"+name, claim, listers)
			case source.Ephemeral != nil:
				v = claimedVolume(pod.Namespace+"/"+ephemeral.VolumeClaimName(pod, source), listers.EphemeralClaim(pod, source), listers)
				v.perPod = true
			case source.AWSElasticBlockStore != nil:
				v = volume{claim: source.AWSElasticBlockStore.VolumeID, driver: ebsDriver}
			default:
				continue
			}
			if !yield(v) {
				return
			}
		}
	}
}

// claimedVolume describes the volume that a claim is bound to or, failing that, the one its class would give it.
func claimedVolume(key string, claim *corev1.PersistentVolumeClaim, listers cluster.Listers) volume {
	v := volume{claim: key}
	if claim == nil {
		return v
	}
	if bound, err := listers.Volumes.Get(claim.Spec.VolumeName); err == nil {
		return boundVolume(key, bound)
	}
	class, err := listers.StorageClasses.Get(storagehelpers.GetPersistentVolumeClaimClass(claim))
	if err != nil {
		return v
	}
	if claim.Annotations[storagehelpers.AnnSelectedNode] != "" {
		v.topology = append(v.topology, anyValue(corev1.LabelHostname))
	}
	v.unprovisioned = !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany)
	switch class.Provisioner {
	case inTreeEBSDriver:
		v.driver = ebsDriver
	case storagehelpers.NotSupportedProvisioner:
		v.driver = staticDriver(class)
	default:
		v.driver = class.Provisioner
	}
	if v.finite = listers.HasFiniteStorage(class); v.finite {
		// Each volume, and each report of capacity, has a topology of its own.
		v.topology = append(v.topology, anyValue(corev1.LabelHostname), anyValue(corev1.LabelTopologyZone))
	}
	for _, term := range class.AllowedTopologies {
		for _, e := range term.MatchLabelExpressions {
			v.topology = append(v.topology, karpv1.Requirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values})
		}
	}
	return v
}

func boundVolume(key string, bound *corev1.PersistentVolume) volume {
	v := volume{claim: key}
	if bound.Spec.CSI != nil {
		v.driver = bound.Spec.CSI.Driver
	} else if bound.Spec.AWSElasticBlockStore != nil {
		v.driver = ebsDriver
	}
	if bound.Spec.NodeAffinity != nil {
		v.topology = requirement.InSelector(bound.Spec.NodeAffinity.Required)
	}
	if cmp.Or(bound.Labels[corev1.LabelTopologyZone], bound.Labels[corev1.LabelFailureDomainBetaZone]) != "" {
		v.topology = append(v.topology, anyValue(corev1.LabelTopologyZone))
	}
	return v
}

// sharedClaimTopology is the label on which the nodes of pods must agree that share a volume yet to be made.
func sharedClaimTopology(pod *corev1.Pod, listers cluster.Listers) string {
	if listers.AwaitsLocalVolume(pod) {
		return corev1.LabelHostname
	}
	return corev1.LabelTopologyZone
}

// countAttachments counts the volumes of a node's pods, as one resource for each driver.
func countAttachments(pods []*corev1.Pod, listers cluster.Listers) cluster.Resources {
	counts, seen := cluster.Resources{}, map[string]bool{}
	for _, pod := range pods {
		for v := range volumesOf(pod, listers) {
			if v.driver != "" && (v.perPod || !seen[v.claim]) {
				seen[v.claim] = true
				counts[model.Attachments(v.driver)]++
			}
		}
	}
	return counts
}
