// Package simulator runs the scheduler's real filter plugins over nodes that need not exist.
//
// Each profile gets a second framework, with the same plugins and arguments, over a snapshot of its
// own. Nothing here touches the scheduler's cache or writes to the API server.
package simulator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/dra"
)

// profileSuffix tells a simulated profile from the real one, whose metrics alone are reported.
const profileSuffix = "/simulation"

// Config is what the filters are built from.
type Config struct {
	Profiles []config.KubeSchedulerProfile
	// Informers must not have been started yet.
	Informers informers.SharedInformerFactory
	Client    kubernetes.Interface
	// Without names plugins to leave out.
	Without []string
	// UnsimulatedFilters has, by scheduler name, one of the plugins in Without that the real profile runs as a filter.
	UnsimulatedFilters map[string]string
	// Extenders are the real scheduler's.
	Extenders []fwk.Extender
}

// Filters runs, for each pod, the filters of the profile that it names. It is safe for concurrent use.
type Filters struct {
	profiles map[string]*profile
	// stock is for the pods of schedulers that are not ours.
	stock     *profile
	extenders []fwk.Extender

	// mu guards snapshot, allocator and localVolumes, which the frameworks read.
	mu           sync.Mutex
	snapshot     *snapshot
	allocator    dra.Allocator
	localVolumes *localVolumes
}

var _ planner.Filters = (*Filters)(nil)

type profile struct {
	framework.Framework
	profileRules
}

// New builds the filters.
func New(ctx context.Context, c Config) (*Filters, error) {
	hideSimulation()
	f := &Filters{profiles: map[string]*profile{}, extenders: c.Extenders, snapshot: newSnapshot(c.Informers), localVolumes: newLocalVolumes(c.Informers)}
	stock, err := stockProfile()
	if err != nil {
		return nil, err
	}
	if f.stock, err = f.newProfile(ctx, stock, c); err != nil {
		return nil, err
	}
	for _, p := range c.Profiles {
		if f.profiles[p.SchedulerName], err = f.newProfile(ctx, p, c); err != nil {
			return nil, err
		}
		f.profiles[p.SchedulerName].unsimulatedFilter = c.UnsimulatedFilters[p.SchedulerName]
	}
	return f, nil
}

func (f *Filters) newProfile(ctx context.Context, original config.KubeSchedulerProfile, c Config) (*profile, error) {
	simulated := original.DeepCopy()
	simulated.SchedulerName += profileSuffix
	// The allocator runs DynamicResources by itself, and preemption is no filter.
	removePlugins(simulated, append([]string{names.DefaultPreemption, names.DynamicResources, names.GangScheduling}, c.Without...))
	fw, err := runtime.NewFramework(ctx, serialPlugins(), simulated,
		runtime.WithInformerFactory(withFreshClaims{withClasses{c.Informers, f.localVolumes}, f.snapshot}), runtime.WithClientSet(c.Client), runtime.WithParallelism(1),
		runtime.WithSnapshotSharedLister(f.snapshot), runtime.WithSharedCSIManager(f.snapshot), runtime.WithSharedDRAManager(f.allocator.Manager()))
	if err != nil {
		return nil, fmt.Errorf("simulating profile %s: %w", original.SchedulerName, err)
	}
	return &profile{fw, newProfileRules(simulated, fw.ListPlugins().Filter.Enabled, c.Informers)}, nil
}

func removePlugins(profile *config.KubeSchedulerProfile, unwanted []string) {
	p := profile.Plugins
	kept := &config.Plugins{MultiPoint: p.MultiPoint, QueueSort: p.QueueSort, PreFilter: p.PreFilter, Filter: p.Filter, Bind: p.Bind}
	for _, set := range []*config.PluginSet{&kept.MultiPoint, &kept.PreFilter, &kept.Filter} {
		set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin config.Plugin) bool { return slices.Contains(unwanted, plugin.Name) })
	}
	profile.Plugins = kept
}

func (f *Filters) profileOf(pod *corev1.Pod) *profile {
	if p, ours := f.profiles[pod.Spec.SchedulerName]; ours {
		return p
	}
	return f.stock
}

// View returns the pod as the filters of its profile see it.
func (f *Filters) View(pod *corev1.Pod) planner.View {
	return f.withDevices(f.profileOf(pod).view(pod), pod)
}

// cycle is a scheduling cycle for one pod, once PreFilter has run.
type cycle struct {
	*profile
	pod          *corev1.Pod
	state        fwk.CycleState
	localVolumes *localVolumes
	// preFilterResult has the nodes that PreFilter narrowed the pod to. preFilterStatus may reject all nodes.
	preFilterResult *fwk.PreFilterResult
	preFilterStatus *fwk.Status
}

func (f *Filters) startCycle(ctx context.Context, pod *corev1.Pod) *cycle {
	f.snapshot.addFreshClaims(pod)
	f.localVolumes.onStartingNode = false
	clear(f.localVolumes.assumed)
	c := &cycle{profile: f.profileOf(pod), pod: pod, state: framework.NewCycleState(), localVolumes: f.localVolumes}
	c.preFilterResult, c.preFilterStatus, _ = c.RunPreFilterPlugins(ctx, c.state, pod)
	return c
}

// rejection returns why the pod may not go on the node, or "". A plugin's failure counts as a
// rejection, since it concerns this pod alone and must not hold up the others.
func (c *cycle) rejection(ctx context.Context, node fwk.NodeInfo) string {
	status := c.preFilterStatus
	if status.IsSuccess() {
		if !c.preFilterResult.AllNodes() && !c.preFilterResult.NodeNames.Has(node.Node().Name) {
			return "the pod is tied to other nodes by name"
		}
		c.localVolumes.onStartingNode = cluster.IsStarting(node.Node())
		if status = c.RunFilterPlugins(ctx, c.state, c.pod, node); status.IsSuccess() {
			return ""
		}
	}
	return fmt.Sprintf("filter %s: %s", status.Plugin(), strings.Join(status.Reasons(), ", "))
}

// Screen filters the nodes by their labels and taints alone. It returns why each rejects the pod, or "".
func (f *Filters) Screen(ctx context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.snapshot.reset()
	c := f.startCycle(ctx, withNodeConstraintsOnly(pod))
	reasons := make([]string, len(nodes))
	for i, node := range nodes {
		info := framework.NewNodeInfo()
		info.SetNode(node)
		info.Allocatable.AllowedPodNumber = 1
		if reasons[i] = c.rejection(ctx, info); !c.preFilterStatus.IsSuccess() {
			reasons[i] += planner.OnEveryNode
		}
	}
	return reasons, ctx.Err()
}

// withNodeConstraintsOnly returns the pod without what depends on a node's size or on other pods.
func withNodeConstraintsOnly(pod *corev1.Pod) *corev1.Pod {
	stripped := &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{SchedulerName: pod.Spec.SchedulerName,
		NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations, Volumes: pod.Spec.Volumes}}
	stripped.Labels, stripped.OwnerReferences = nil, nil
	if pod.Spec.Affinity != nil {
		stripped.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	return stripped
}
