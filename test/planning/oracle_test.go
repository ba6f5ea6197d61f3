package planning

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// oracle is the scheduler with no short cuts: for each pod, a new snapshot of the whole cluster
// and a new PreFilter. It shares no code with the product's filters.
type oracle struct {
	t         tester
	framework framework.Framework
	snapshot  *schedulercache.Snapshot
	nodes     []*corev1.Node
	pods      []*corev1.Pod
	csiNodes  cache.Store
}

func fill[T any](t tester, informer cache.SharedIndexInformer, objects []*T) {
	for _, object := range objects {
		must(t, informer.GetStore().Add(object))
	}
}

func newOracle(t tester, w world, nodes []cluster.Node) *oracle {
	defaults, err := latest.Default()
	must(t, err)
	profile := &defaults.Profiles[0]
	if len(w.objects.Profiles) > 0 {
		profile = w.objects.Profiles[0].DeepCopy()
	}
	profile.Plugins.MultiPoint.Enabled = slices.DeleteFunc(profile.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool {
		return p.Name == names.DynamicResources || p.Name == names.DefaultPreemption
	})
	factory := informers.NewSharedInformerFactory(nil, 0)
	core, storage := factory.Core().V1(), factory.Storage().V1()
	o := &oracle{t: t, snapshot: schedulercache.NewEmptySnapshot()}
	o.framework, err = runtime.NewFramework(t.Context(), plugins.NewInTreeRegistry(), profile, runtime.WithInformerFactory(factory),
		runtime.WithSnapshotSharedLister(o.snapshot), runtime.WithParallelism(1),
		runtime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(storage.CSINodes().Lister())))
	must(t, err)
	fill(t, core.Namespaces().Informer(), w.objects.Namespaces)
	fill(t, core.PersistentVolumeClaims().Informer(), w.objects.VolumeClaims)
	fill(t, core.PersistentVolumes().Informer(), w.objects.Volumes)
	fill(t, storage.StorageClasses().Informer(), w.objects.StorageClasses)
	o.csiNodes = storage.CSINodes().Informer().GetStore()
	for _, n := range nodes {
		o.add(n)
	}
	return o
}

func (o *oracle) add(n cluster.Node) {
	o.nodes = append(o.nodes, n.Node)
	for _, pod := range n.Pods {
		o.bind(pod, n.Node.Name)
	}
	csi := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: n.Node.Name}}
	for driver, limit := range n.VolumeLimits {
		csi.Spec.Drivers = append(csi.Spec.Drivers, storagev1.CSINodeDriver{Name: driver, Allocatable: &storagev1.VolumeNodeResources{Count: &limit}})
	}
	must(o.t, o.csiNodes.Add(csi))
}

// with has one more node in the cluster while it asks.
func (o *oracle) with(n cluster.Node, ask func()) {
	nodes, pods := o.nodes, o.pods
	o.add(n)
	ask()
	o.nodes, o.pods = nodes, pods
}

func (o *oracle) bind(pod *corev1.Pod, node string) {
	bound := boundTo(node, pod)
	bound.UID = types.UID(fmt.Sprint(len(o.pods)))
	o.pods = append(o.pods, bound)
}

// objection returns why the scheduler would not put the pod on the node, or "".
func (o *oracle) objection(pod *corev1.Pod, node string) string {
	*o.snapshot = *schedulercache.NewSnapshot(o.pods, o.nodes)
	state := framework.NewCycleState()
	only, status, _ := o.framework.RunPreFilterPlugins(o.t.Context(), state, pod)
	if status.IsSuccess() && !only.AllNodes() && !only.NodeNames.Has(node) {
		return "PreFilter names other nodes"
	}
	if status.IsSuccess() {
		info, err := o.snapshot.Get(node)
		must(o.t, err)
		status = o.framework.RunFilterPlugins(o.t.Context(), state, pod, info)
	}
	if status.IsSuccess() {
		return ""
	}
	return status.Plugin() + ": " + status.Message()
}

// daemonPods returns the pods that the real DaemonSet controller would give the node.
func daemonPods(sets []*appsv1.DaemonSet, node *corev1.Node) (pods []*corev1.Pod) {
	for _, set := range sets {
		if runs, _ := daemon.NodeShouldRunDaemonPod(klog.Background(), node, set); runs {
			pod := daemon.NewPod(set, node.Name)
			pod.Name = set.Name
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
			pods = append(pods, pod)
		}
	}
	return pods
}

// fleetChoice is something that Fleet could answer with.
type fleetChoice struct {
	*offering.InstanceType
	offering.Offering
}

func (w world) poolOf(n *planner.Node) planner.Pool {
	return w.pools[slices.IndexFunc(w.pools, func(p planner.Pool) bool { return p.NodePool == n.Pool })]
}

// fleetChoices returns every offering that the node's claim allows.
func (w world) fleetChoices(n *planner.Node) (all []fleetChoice) {
	types := w.poolOf(n).InstanceTypes
	for _, name := range n.InstanceTypes {
		t := typeNamed(types, name)
		for _, o := range t.Offerings {
			labels := planner.ExpectedNode("", n.Labels, nil, t, o).Labels
			if o.Unavailable == "" && requirement.Matches(n.Requirements, labels) {
				all = append(all, fleetChoice{t, o})
			}
		}
	}
	return all
}

func (w world) launched(name string, p *karpv1.NodePool, labels map[string]string, l fleetChoice) cluster.Node {
	n := planner.ExpectedNode(name, labels, p.Spec.Template.Spec.Taints, l.InstanceType, l.Offering)
	return cluster.Node{Node: n, Pods: daemonPods(w.daemons, n), VolumeLimits: l.VolumeLimits}
}

// replay launches the plan, with Fleet picking as told, and has the oracle bind it pod by pod.
// It returns the cluster that results.
func (w world) replay(t tester, r result, pick func(choices int) int) []cluster.Node {
	t.Helper()
	w.checkAccounts(t, r)
	existing := w.nodes
	if len(r.Nodes)+len(r.Existing) > 0 {
		existing = r.nodes[:len(w.nodes)]
	} else {
		r.assignments = nil
	}
	var nodes []cluster.Node
	for _, verified := range existing {
		n := w.nodes[slices.IndexFunc(w.nodes, func(n cluster.Node) bool { return n.Node == verified.Node })]
		if n.AwaitsDaemons {
			n.Pods = slices.Concat(n.Pods, daemonPods(w.daemons, n.Node))
		}
		nodes = append(nodes, n)
	}
	charged := map[*karpv1.NodePool]cluster.Resources{}
	for i := range r.Nodes {
		n := &r.Nodes[i]
		answers := w.fleetChoices(n)
		if !slices.ContainsFunc(answers, func(l fleetChoice) bool { return l.InstanceType == n.InstanceType && l.Zone == n.Offering.Zone }) {
			t.Fatalf("the claim of a %s in %s does not allow it: %v", n.InstanceType.Name, n.Offering.Zone, n.Requirements)
		}
		answer := answers[pick(len(answers))]
		nodes = append(nodes, w.launched(fmt.Sprint("new-", i), n.Pool, n.Labels, answer))
		if labels := nodes[len(nodes)-1].Node.Labels; !requirement.Matches(n.Pool.Spec.Template.Spec.Requirements, labels) {
			t.Fatalf("pool %s does not allow a node with %v", n.Pool.Name, labels)
		}
		if charged[n.Pool] == nil {
			charged[n.Pool] = cluster.Resources{}
		}
		charged[n.Pool][karpv1.ResourceNodes]++
		for name, quantity := range answer.Capacity {
			charged[n.Pool][name] += cluster.Amount(name, quantity)
		}
	}
	for _, p := range w.pools {
		for name, limit := range p.NodePool.Spec.Limits {
			if more := charged[p.NodePool][name]; more > 0 && more+cluster.Amount(name, p.Used[name]) > cluster.Amount(name, limit) {
				t.Fatalf("pool %s buys %d %s, beyond its limit of %s", p.NodePool.Name, more, name, &limit)
			}
		}
	}
	// The oracle is given each pod itself, and not the one that stands for its group.
	o, unbound := newOracle(t, w, nodes), w.podsByNode(r)
	for _, assignment := range r.assignments {
		target, key := nodes[assignment.Node], podOnNode{assignment.Pod, assignment.Node}
		for _, pod := range unbound[key][:assignment.Count] {
			if objection := o.objection(pod, target.Node.Name); objection != "" || target.Closed {
				t.Fatalf("%s is refused on %s (%s): %s\n%q", pod.Name, target.Node.Name, target.Node.Labels[instanceType],
					objection, describe(r.Plan, instanceType, zone))
			}
			o.bind(pod, target.Node.Name)
			nodes[assignment.Node].Pods = append(slices.Clip(nodes[assignment.Node].Pods), pod)
		}
		unbound[key] = unbound[key][assignment.Count:]
	}
	return nodes
}

// podOnNode is a group's pod, and an index into the verified nodes.
type podOnNode struct {
	pod  *corev1.Pod
	node int
}

// pod returns one of a group's pods.
func (w world) pod(group *nodeless.Group, name string) *corev1.Pod {
	if group.Pod.Name == name {
		return group.Pod
	}
	for _, pods := range w.pods {
		if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name && pod.Namespace == group.Pod.Namespace }); i >= 0 {
			return pods[i]
		}
	}
	return nil
}

// podsByNode returns the pods that the plan names for each node.
func (w world) podsByNode(r result) map[podOnNode][]*corev1.Pod {
	placed := map[podOnNode][]*corev1.Pod{}
	add := func(node int, shares []planner.Share) {
		for _, share := range shares {
			key := podOnNode{share.Group.Pod, node}
			for _, name := range share.Names {
				placed[key] = append(placed[key], w.pod(share.Group, name))
			}
		}
	}
	for i, n := range r.Nodes {
		add(len(r.nodes)-len(r.Nodes)+i, n.Pods)
	}
	for _, p := range r.Existing {
		add(slices.IndexFunc(r.nodes, func(n cluster.Node) bool { return n.Node.Name == p.NodeName }), p.Pods)
	}
	return placed
}

// checkAccounts checks that each pod is in the plan once, and that the plan is the verified assignments.
func (w world) checkAccounts(t tester, r result) {
	t.Helper()
	var named, waiting []string
	planned, verified := map[podOnNode]int{}, map[podOnNode]int{}
	count := func(node int, shares ...planner.Share) {
		for _, share := range shares {
			for _, name := range share.Names {
				named = append(named, share.Group.Pod.Namespace+"/"+name)
			}
			if node >= 0 {
				planned[podOnNode{share.Group.Pod, node}] += len(share.Names)
			}
		}
	}
	for i, n := range r.Nodes {
		if len(n.Pods) == 0 {
			t.Fatalf("a %s is bought for no pod", n.InstanceType.Name)
		}
		count(len(r.nodes)-len(r.Nodes)+i, n.Pods...)
	}
	for _, p := range r.Existing {
		count(slices.IndexFunc(r.nodes, func(n cluster.Node) bool { return n.Node.Name == p.NodeName }), p.Pods...)
	}
	for _, u := range r.Unplaced {
		if count(-1, u.Share); u.Reason == "" {
			t.Fatalf("%s is left out for no reason", u.Names[0])
		}
	}
	for _, pod := range slices.Concat(w.pods...) {
		waiting = append(waiting, pod.Namespace+"/"+pod.Name)
	}
	slices.Sort(named)
	if slices.Sort(waiting); !slices.Equal(named, waiting) {
		t.Fatalf("the plan names %v, and the input %v", named, waiting)
	}
	for _, assignment := range r.assignments {
		verified[podOnNode{assignment.Pod, assignment.Node}] += assignment.Count
	}
	if len(planned) > 0 && !maps.Equal(planned, verified) {
		t.Fatalf("the plan is not what the filters verified")
	}
}
