package simulator

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// profileRules knows what a profile's plugin arguments add to a pod's own constraints, and which of those
// the profile does not enforce.
type profileRules struct {
	spreads, hasAffinity bool
	added                []karpv1.Requirement
	fit                  config.NodeResourcesFitArgs
	defaultSpread        []corev1.TopologySpreadConstraint
	defaultSelector      func(*corev1.Pod) labels.Selector
	unsimulatedFilter    string
	// drivers is nil unless the profile keeps pods off the nodes that lack a driver which asks for that.
	drivers storagelisters.CSIDriverLister
}

func newProfileRules(profile *config.KubeSchedulerProfile, filters []config.Plugin, factory informers.SharedInformerFactory) profileRules {
	enabled := func(name string) bool {
		return slices.ContainsFunc(filters, func(p config.Plugin) bool { return p.Name == name })
	}
	v := profileRules{spreads: enabled(names.PodTopologySpread), hasAffinity: enabled(names.InterPodAffinity)}
	if enabled(names.NodeVolumeLimits) && utilfeature.DefaultFeatureGate.Enabled(features.VolumeLimitScaling) {
		v.drivers = factory.Storage().V1().CSIDrivers().Lister()
	}
	for _, plugin := range profile.PluginConfig {
		switch args := plugin.Args.(type) {
		case *config.NodeAffinityArgs:
			if args.AddedAffinity != nil {
				v.added = requirement.InSelector(args.AddedAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
			}
		case *config.NodeResourcesFitArgs:
			v.fit = *args
		case *config.PodTopologySpreadArgs:
			// Default spreading that is only a preference never buys a node.
			v.defaultSpread = slices.DeleteFunc(slices.Clone(args.DefaultConstraints), func(c corev1.TopologySpreadConstraint) bool {
				return c.WhenUnsatisfiable != corev1.DoNotSchedule
			})
		}
	}
	if v.spreads && len(v.defaultSpread) > 0 {
		services, controllers := factory.Core().V1().Services().Lister(), factory.Core().V1().ReplicationControllers().Lister()
		replicaSets, statefulSets := factory.Apps().V1().ReplicaSets().Lister(), factory.Apps().V1().StatefulSets().Lister()
		v.defaultSelector = func(pod *corev1.Pod) labels.Selector {
			return helper.DefaultSelector(pod, services, controllers, replicaSets, statefulSets)
		}
	}
	return v
}

func (v *profileRules) view(pod *corev1.Pod) planner.View {
	view := planner.View{Pod: v.constrained(pod), Requests: cluster.Requests(pod), Added: v.added, RequiredDrivers: v.requiredDrivers(pod), Unasked: v.unsimulatedFilter}
	for name := range view.Requests {
		group, _, _ := strings.Cut(string(name), "/")
		if (slices.Contains(v.fit.IgnoredResources, string(name)) || slices.Contains(v.fit.IgnoredResourceGroups, group)) &&
			v1helper.IsExtendedResourceName(name) {
			delete(view.Requests, name)
		}
	}
	return view
}

func (v *profileRules) requiredDrivers(pod *corev1.Pod) (required []string) {
	if v.drivers == nil || !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.AWSElasticBlockStore != nil
	}) {
		return nil
	}
	drivers, _ := v.drivers.List(labels.Everything()) // A cache cannot fail to list.
	for _, driver := range drivers {
		if ptr.Deref(driver.Spec.PreventPodSchedulingIfMissing, false) {
			required = append(required, driver.Name)
		}
	}
	return required
}

// constrained returns the pod with the inter-pod constraints that the profile enforces.
func (v *profileRules) constrained(pod *corev1.Pod) *corev1.Pod {
	if v.spreads && v.hasAffinity && v.defaultSelector == nil {
		return pod
	}
	seen := *pod
	if !v.hasAffinity && pod.Spec.Affinity != nil {
		seen.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	if !v.spreads {
		seen.Spec.TopologySpreadConstraints = nil
	}
	if v.defaultSelector == nil || len(pod.Spec.TopologySpreadConstraints) > 0 {
		return &seen
	}
	if selected := v.defaultSelector(pod); !selected.Empty() {
		if selector, err := metav1.ParseToLabelSelector(selected.String()); err == nil {
			seen.Spec.TopologySpreadConstraints = slices.Clone(v.defaultSpread)
			for i := range seen.Spec.TopologySpreadConstraints {
				seen.Spec.TopologySpreadConstraints[i].LabelSelector = selector
			}
		}
	}
	return &seen
}
