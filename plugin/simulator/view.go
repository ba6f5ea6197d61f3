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

// profileRules is how a profile departs from a pod's own spec: the constraints that its plugins' arguments
// add, and those that it does not enforce.
type profileRules struct {
	spreads, hasAffinity bool
	checksFeatures       bool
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
	r := profileRules{spreads: enabled(names.PodTopologySpread), hasAffinity: enabled(names.InterPodAffinity), checksFeatures: enabled(names.NodeDeclaredFeatures)}
	if enabled(names.NodeVolumeLimits) && utilfeature.DefaultFeatureGate.Enabled(features.VolumeLimitScaling) {
		r.drivers = factory.Storage().V1().CSIDrivers().Lister()
	}
	for _, plugin := range profile.PluginConfig {
		switch args := plugin.Args.(type) {
		case *config.NodeAffinityArgs:
			if args.AddedAffinity != nil {
				r.added = requirement.InSelector(args.AddedAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
			}
		case *config.NodeResourcesFitArgs:
			r.fit = *args
		case *config.PodTopologySpreadArgs:
			// Default spreading that is only a preference never buys a node.
			r.defaultSpread = slices.DeleteFunc(slices.Clone(args.DefaultConstraints), func(c corev1.TopologySpreadConstraint) bool {
				return c.WhenUnsatisfiable != corev1.DoNotSchedule
			})
		}
	}
	if r.spreads && len(r.defaultSpread) > 0 {
		services, controllers := factory.Core().V1().Services().Lister(), factory.Core().V1().ReplicationControllers().Lister()
		replicaSets, statefulSets := factory.Apps().V1().ReplicaSets().Lister(), factory.Apps().V1().StatefulSets().Lister()
		r.defaultSelector = func(pod *corev1.Pod) labels.Selector {
			return helper.DefaultSelector(pod, services, controllers, replicaSets, statefulSets)
		}
	}
	return r
}

func (r *profileRules) view(pod *corev1.Pod) planner.View {
	view := planner.View{Pod: r.constrained(pod), Requests: cluster.Requests(pod), Added: r.added, RequiredDrivers: r.requiredDrivers(pod), Unasked: r.unsimulatedFilter}
	if r.checksFeatures {
		view.RequiredFeatures = requiredFeatures(pod)
	}
	for name := range view.Requests {
		group, _, _ := strings.Cut(string(name), "/")
		if (slices.Contains(r.fit.IgnoredResources, string(name)) || slices.Contains(r.fit.IgnoredResourceGroups, group)) &&
			v1helper.IsExtendedResourceName(name) {
			delete(view.Requests, name)
		}
	}
	return view
}

func (r *profileRules) requiredDrivers(pod *corev1.Pod) (required []string) {
	if r.drivers == nil || !cluster.HasAttachedVolumes(pod) {
		return nil
	}
	drivers, _ := r.drivers.List(labels.Everything()) // A cache cannot fail to list.
	for _, driver := range drivers {
		if ptr.Deref(driver.Spec.PreventPodSchedulingIfMissing, false) {
			required = append(required, driver.Name)
		}
	}
	return required
}

// constrained returns the pod with the inter-pod constraints that the profile enforces.
func (r *profileRules) constrained(pod *corev1.Pod) *corev1.Pod {
	if r.spreads && r.hasAffinity && r.defaultSelector == nil {
		return pod
	}
	seen := *pod
	if !r.hasAffinity && pod.Spec.Affinity != nil {
		seen.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	if !r.spreads {
		seen.Spec.TopologySpreadConstraints = nil
	}
	if r.defaultSelector == nil || len(pod.Spec.TopologySpreadConstraints) > 0 {
		return &seen
	}
	if selected := r.defaultSelector(pod); !selected.Empty() {
		if selector, err := metav1.ParseToLabelSelector(selected.String()); err == nil {
			seen.Spec.TopologySpreadConstraints = slices.Clone(r.defaultSpread)
			for i := range seen.Spec.TopologySpreadConstraints {
				seen.Spec.TopologySpreadConstraints[i].LabelSelector = selector
			}
		}
	}
	return &seen
}
