// Package nodeless groups pods that the scheduler's filters cannot tell apart.
package nodeless

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// Key names a group. It is the same before and after binding, for a controller's replacement of the pod,
// and from release to release: slots store it. It changes only for a pod of which a release learns to read more. A slot
// with the earlier key then matches no pod, and the pod is planned again, with that slot's room free for it.
type Key string

// ordinalLabels number the pods of one controller, so they are part of a key only where a term selects by them.
var ordinalLabels = []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation}

// KeyOf returns the key of the pod's group, as far as the pod alone decides it. Context.Refine has the rest.
func KeyOf(pod *corev1.Pod) Key {
	var e encoder
	e.pod(pod)
	return e.key()
}

// encoder writes the fields that filters read. It is spelt out, rather than left to a serialiser,
// so that a new Kubernetes field changes no stored key. What is added writes nothing for a pod that lacks it.
type encoder struct {
	bytes []byte
}

func (e *encoder) key() Key {
	sum := sha256.Sum256(e.bytes)
	return Key(hex.EncodeToString(sum[:8]))
}

func (e *encoder) pod(pod *corev1.Pod) {
	spec := &pod.Spec
	e.text(pod.Namespace, spec.SchedulerName)
	e.labels(pod.Labels, isIncidental)
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		e.text("owner", owner.Kind, owner.Name)
	}
	optionalNumber(e, spec.Priority)
	e.flag(spec.HostNetwork)
	e.containers(spec.InitContainers)
	e.containers(spec.Containers)
	e.resources(spec.Overhead)
	if spec.Resources != nil {
		e.text("pod-level")
		e.resources(spec.Resources.Requests)
	}
	e.labels(spec.NodeSelector, nil)
	e.affinity(spec.Affinity)
	e.number(int64(len(spec.Tolerations)))
	for _, t := range spec.Tolerations {
		e.text(t.Key, string(t.Operator), t.Value, string(t.Effect))
	}
	e.spread(spec.TopologySpreadConstraints)
	e.volumes(pod)
	e.kubeletFeatures(spec)
	e.number(int64(len(spec.ResourceClaims)))
	// The claims that are generated from a template have names of their own, which are no part of the key.
	for _, claim := range spec.ResourceClaims {
		if name := claim.ResourceClaimName; name != nil {
			e.text("resource claim", *name)
		} else if name := claim.ResourceClaimTemplateName; name != nil {
			e.text("resource claim template", *name)
		}
	}
	if share, asks := spotshare.Of(pod); asks {
		e.text("spot share")
		e.number(int64(share.Percent))
	}
	// The coscheduling plugin's gangs go by a label, which is written above.
	if gang := cluster.GangOf(pod); !gang.IsZero() && gang.Kind != cluster.GangOfCoscheduling {
		e.text("gang", string(gang.Kind), gang.Name)
	}
}

// isIncidental also covers the topology labels that the API server copies onto a pod as it binds.
func isIncidental(label string) bool {
	return isOrdinal(label) || label == corev1.LabelTopologyZone || label == corev1.LabelTopologyRegion
}

func (e *encoder) containers(containers []corev1.Container) {
	e.number(int64(len(containers)))
	for i := range containers {
		c := &containers[i]
		e.resources(c.Resources.Requests)
		optionalText(e, c.RestartPolicy)
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				e.text("port", port.HostIP, string(port.Protocol))
				e.number(int64(port.HostPort))
			}
		}
	}
}

func (e *encoder) volumes(pod *corev1.Pod) {
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.PersistentVolumeClaim != nil:
			e.text("claim", v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
			e.text("ephemeral")
			optionalText(e, v.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName)
			if class, set := v.Ephemeral.VolumeClaimTemplate.Annotations[corev1.BetaStorageClassAnnotation]; set {
				e.text("class", class)
			}
		case v.AWSElasticBlockStore != nil:
			e.text("ebs", v.AWSElasticBlockStore.VolumeID)
		default:
			e.disk(&v.VolumeSource)
		}
	}
}

// disk writes the other in-line volumes that pods may not share, or that count against a node's attachments.
func (e *encoder) disk(v *corev1.VolumeSource) {
	switch {
	case v.ISCSI != nil:
		e.text("iscsi", v.ISCSI.IQN)
		e.flag(v.ISCSI.ReadOnly)
	case v.RBD != nil:
		e.text("rbd", v.RBD.RBDPool, v.RBD.RBDImage)
		e.list(v.RBD.CephMonitors)
		e.flag(v.RBD.ReadOnly)
	case v.GCEPersistentDisk != nil:
		e.text("gce", v.GCEPersistentDisk.PDName)
		e.flag(v.GCEPersistentDisk.ReadOnly)
	case v.PortworxVolume != nil:
		e.text("portworx", v.PortworxVolume.VolumeID)
	}
}

// kubeletFeatures writes what makes the pod need a node that declares some feature.
func (e *encoder) kubeletFeatures(spec *corev1.PodSpec) {
	var restartsAll, hasMountOptions bool
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			for _, rule := range containers[i].RestartPolicyRules {
				restartsAll = restartsAll || rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers
			}
			for j := range containers[i].VolumeMounts {
				hasMountOptions = hasMountOptions || len(containers[i].VolumeMounts[j].BindMountOptions) > 0
			}
		}
	}
	if restartsAll {
		e.text("restarts all containers")
	}
	if hasMountOptions {
		e.text("bind mount options")
	}
	if spec.HostNetwork && spec.HostUsers != nil && !*spec.HostUsers {
		e.text("user namespace on the host's network")
	}
}

func (e *encoder) affinity(affinity *corev1.Affinity) {
	if affinity == nil {
		return
	}
	if a := affinity.NodeAffinity; a != nil {
		if required := a.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			e.text("nodes")
			for _, term := range required.NodeSelectorTerms {
				e.nodeTerm(term)
			}
		}
		for _, preferred := range a.PreferredDuringSchedulingIgnoredDuringExecution {
			e.text("preferred nodes")
			e.number(int64(preferred.Weight))
			e.nodeTerm(preferred.Preference)
		}
	}
	if a := affinity.PodAffinity; a != nil {
		e.podTerms("near", a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := affinity.PodAntiAffinity; a != nil {
		e.podTerms("apart", a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

func (e *encoder) nodeTerm(term corev1.NodeSelectorTerm) {
	for _, requirements := range [][]corev1.NodeSelectorRequirement{term.MatchExpressions, term.MatchFields} {
		e.number(int64(len(requirements)))
		for _, r := range requirements {
			e.text(r.Key, string(r.Operator))
			e.list(r.Values)
		}
	}
}

func (e *encoder) podTerms(kind string, required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
	write := func(term corev1.PodAffinityTerm, weight int32) {
		e.text(kind, term.TopologyKey)
		e.number(int64(weight))
		e.selector(term.LabelSelector)
		e.selector(term.NamespaceSelector)
		e.list(term.Namespaces)
	}
	for _, term := range required {
		write(term, 0)
	}
	for _, term := range preferred {
		write(term.PodAffinityTerm, term.Weight)
	}
}

func (e *encoder) spread(constraints []corev1.TopologySpreadConstraint) {
	for _, c := range constraints {
		e.text("spread", c.TopologyKey, string(c.WhenUnsatisfiable))
		e.number(int64(c.MaxSkew))
		e.selector(c.LabelSelector)
		e.list(c.MatchLabelKeys)
		optionalNumber(e, c.MinDomains)
		optionalText(e, c.NodeAffinityPolicy)
		optionalText(e, c.NodeTaintsPolicy)
	}
}

func (e *encoder) selector(selector *metav1.LabelSelector) {
	e.flag(selector != nil)
	if selector == nil {
		return
	}
	e.labels(selector.MatchLabels, nil)
	e.number(int64(len(selector.MatchExpressions)))
	for _, r := range selector.MatchExpressions {
		e.text(r.Key, string(r.Operator))
		e.list(r.Values)
	}
}

func (e *encoder) labels(labels map[string]string, skip func(string) bool) {
	keys := slices.AppendSeq(make([]string, 0, 16), maps.Keys(labels))
	if skip != nil {
		keys = slices.DeleteFunc(keys, skip)
	}
	slices.Sort(keys)
	e.number(int64(len(keys)))
	for _, key := range keys {
		e.text(key, labels[key])
	}
}

func (e *encoder) resources(resources corev1.ResourceList) {
	names := slices.AppendSeq(make([]corev1.ResourceName, 0, 8), maps.Keys(resources))
	slices.Sort(names)
	e.number(int64(len(names)))
	for _, name := range names {
		quantity := resources[name]
		e.text(string(name))
		e.number(quantity.MilliValue())
	}
}

func (e *encoder) list(values []string) {
	e.number(int64(len(values)))
	e.text(values...)
}

func (e *encoder) text(values ...string) {
	for _, value := range values {
		e.number(int64(len(value)))
		e.bytes = append(e.bytes, value...)
	}
}

func (e *encoder) number(n int64) { e.bytes = binary.AppendVarint(e.bytes, n) }

func (e *encoder) flag(set bool) {
	if set {
		e.number(1)
	} else {
		e.number(0)
	}
}

func optionalNumber(e *encoder, n *int32) {
	e.flag(n != nil)
	if n != nil {
		e.number(int64(*n))
	}
}

func optionalText[T ~string](e *encoder, value *T) {
	e.flag(value != nil)
	if value != nil {
		e.text(string(*value))
	}
}
