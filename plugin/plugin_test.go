package plugin

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics/testutil"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

type idleScheduler struct{}

func (idleScheduler) Serves(name string) bool          { return name != "not-served" }
func (idleScheduler) Node(string) (cluster.Node, bool) { return cluster.Node{}, false }
func (idleScheduler) Wake([]*corev1.Pod)               {}

func newPlugin(t *testing.T, published *slot.Slots, nodes ...*corev1.Node) *Plugin {
	t.Helper()
	newStore := func() cache.Indexer { return cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil) }
	nodeStore := newStore()
	for _, node := range nodes {
		if err := nodeStore.Add(node); err != nil {
			t.Fatal(err)
		}
	}
	pending := slot.NewPendingPods(slot.Policy{Wait: 1 << 50, PreemptionWait: 1 << 50}, idleScheduler{}, corelisters.NewPodLister(newStore()))
	pending.Publish(published)
	return &Plugin{pending: pending, nodes: corelisters.NewNodeLister(nodeStore), namespaces: corelisters.NewNamespaceLister(newStore()),
		volumes: cluster.Listers{VolumeClaims: corelisters.NewPersistentVolumeClaimLister(newStore())}}
}

// newNode has four CPUs, and belongs to a pool.
func newNode(name string, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelTopologyZone: "zone-1", karpv1.LabelNodePool: "default"}},
		Spec: corev1.NodeSpec{ProviderID: "aws:///" + name, Taints: taints},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("16Gi"), corev1.ResourcePods: resource.MustParse("10")}},
	}
}

func infoOf(node *corev1.Node, pods ...*corev1.Pod) *framework.NodeInfo {
	info := framework.NewNodeInfo(pods...)
	info.SetNode(node)
	return info
}

func newPod(app, cpu string, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app, UID: uuid.NewUUID(), Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func important(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1000)) }

func onPort80(pod *corev1.Pod) {
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: corev1.ProtocolTCP}}
}

func withVolume(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}}
}

func withClaim(pod *corev1.Pod) {
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("gpu")}}
}

// withGPU requests a resource that newNode does not advertise, and that only DRA could therefore serve.
func withGPU(pod *corev1.Pod) {
	pod.Spec.Containers[0].Resources.Requests["nvidia.com/gpu"] = resource.MustParse("1")
}

func ofDaemonSet(pod *corev1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", UID: "agent", Controller: new(true)}}
}

func apartFrom(app, key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}}}
	}
}

func held(count int, pod *corev1.Pod) slot.OpenSlot {
	return slot.OpenSlot{Slot: slot.Slot{Group: nodeless.KeyOf(pod), Count: count}, Pod: pod, Requests: cluster.Requests(pod)}
}

func slots(all ...slot.OpenSlot) slot.NodeSlots { return slot.NodeSlots{Slots: all} }

func awaiting(daemon *corev1.Pod, all ...slot.OpenSlot) slot.NodeSlots {
	return slot.NodeSlots{Slots: all, Daemons: []slot.Daemon{{Owner: cluster.Owner{Namespace: daemon.Namespace, UID: "agent"}, Pod: daemon, Requests: cluster.Requests(daemon)}}}
}

func stateOf(s *search) fwk.CycleState {
	state := framework.NewCycleState()
	state.Write(searchKey, s)
	return state
}

func TestFilter(t *testing.T) {
	web := func() *corev1.Pod { return newPod("web", "1") }
	lapsed := held(4, web())
	lapsed.Lapsed = true
	moved := held(4, newPod("api", "1"))
	moved.Purpose = slot.ForMove
	movedGPU := held(1, newPod("train", "1", withGPU))
	movedGPU.Purpose = slot.ForMove
	forGang := held(4, newPod("train", "1"))
	forGang.Purpose = slot.ForGang
	kept := slot.NodeSlots{KeptForGang: cluster.GangID{Kind: cluster.GangOfRequest, Name: "train"}, Slots: []slot.OpenSlot{forGang}}
	for name, c := range map[string]struct {
		onNode                               slot.NodeSlots
		pods                                 []*corev1.Pod
		pod                                  *corev1.Pod
		slotsOnly, unschedulable, slotsTaken bool
		// neighbour tries another node of the same zone.
		neighbour bool
		want      string
	}{
		"a pod takes its slot":                   {onNode: slots(held(4, web())), pod: web(), slotsOnly: true},
		"a filled slot takes no more":            {onNode: slots(held(1, web())), pods: []*corev1.Pod{web()}, pod: web(), slotsOnly: true, want: reasonAwaitsNode},
		"a node without slots is no slot":        {onNode: slots(held(1, web())), pod: web(), slotsOnly: true, neighbour: true, want: reasonAwaitsNode},
		"not before initialisation":              {onNode: slot.NodeSlots{Starting: true, Slots: []slot.OpenSlot{held(1, web())}}, pod: web(), slotsOnly: true, want: reasonStarting},
		"a daemon is never held back":            {onNode: slot.NodeSlots{Starting: true, Slots: []slot.OpenSlot{held(4, web())}}, pod: newPod("agent", "1", ofDaemonSet)},
		"room beside the slots is free":          {onNode: slots(held(3, web())), pod: newPod("other", "1")},
		"room in the slots is held":              {onNode: slots(held(3, web())), pod: newPod("other", "1001m"), want: reasonHeld},
		"a pod that came is not held twice":      {onNode: slots(held(3, web())), pods: []*corev1.Pod{web(), web()}, pod: newPod("other", "1")},
		"the pod count is held":                  {onNode: slots(held(10, newPod("tiny", "1m"))), pod: newPod("other", "1m"), want: reasonHeld},
		"a higher priority takes the room":       {onNode: slots(held(4, web())), pod: newPod("vip", "4", important)},
		"a short node fills with its own":        {onNode: slots(held(4, web()), held(1, newPod("api", "1"))), pod: web(), slotsOnly: true},
		"but with the more important first":      {onNode: slots(held(1, web()), held(1, newPod("vip", "4", important))), pod: web(), slotsOnly: true, want: reasonHeld},
		"and never in the room of a move":        {onNode: slots(held(1, web()), moved), pod: web(), slotsOnly: true, want: reasonHeld},
		"a lapsed slot still holds":              {onNode: slots(lapsed), pod: newPod("other", "1"), want: reasonHeld},
		"but not against the unschedulable":      {onNode: slots(lapsed), pod: newPod("other", "1"), unschedulable: true},
		"as a fresh one does":                    {onNode: slots(held(4, web())), pod: newPod("other", "1"), unschedulable: true, want: reasonHeld},
		"a move's slot is held from its group":   {onNode: slots(held(4, web())), pod: web(), slotsTaken: true, want: reasonHeld},
		"a port is held":                         {onNode: slots(held(1, newPod("proxy", "1", onPort80))), pod: newPod("other", "1", onPort80), want: reasonHeld},
		"attachments are held":                   {onNode: slots(held(1, newPod("db", "1", withVolume))), pod: newPod("other", "1", withVolume), want: reasonVolumes},
		"devices are held":                       {onNode: slots(held(1, newPod("train", "1", withClaim))), pod: newPod("other", "1", withClaim), want: reasonDevices},
		"from plain requests too":                {onNode: slots(held(1, newPod("train", "1", withClaim))), pod: newPod("other", "1", withGPU), want: reasonDevices},
		"but not from a pod that takes none":     {onNode: slots(held(1, newPod("train", "1", withClaim))), pod: web()},
		"nor from one that was planned there":    {onNode: slots(movedGPU, held(1, newPod("infer", "1", withGPU))), pod: newPod("infer", "1", withGPU), slotsOnly: true},
		"no unplanned volume before limits":      {onNode: slot.NodeSlots{AwaitsVolumeLimits: true}, pod: newPod("db", "1", withVolume), want: reasonVolumes},
		"a planned volume before limits":         {onNode: slot.NodeSlots{AwaitsVolumeLimits: true, Slots: []slot.OpenSlot{held(1, newPod("db", "1", withVolume))}}, pod: newPod("db", "1", withVolume), slotsOnly: true},
		"a daemon's room is held from slots":     {onNode: awaiting(newPod("agent", "3500m"), held(1, web())), pod: web(), slotsOnly: true, want: reasonHeld},
		"and from a higher priority":             {onNode: awaiting(newPod("agent", "500m")), pod: newPod("vip", "4", important), want: reasonHeld},
		"as is its port":                         {onNode: awaiting(newPod("agent", "1", onPort80)), pod: newPod("other", "1", onPort80), want: reasonHeld},
		"a gang's node takes no other pod":       {onNode: kept, pod: newPod("web", "0"), want: reasonKeptForGang},
		"a gang's room is held against priority": {onNode: slots(forGang), pod: newPod("web", "1", important), want: reasonHeld},
		"unless nothing can be bought":           {onNode: kept, pod: newPod("web", "1", important), unschedulable: true},
		"another namespace cannot pass for it": {onNode: awaiting(newPod("agent", "2")), pods: []*corev1.Pod{newPod("agent", "1", ofDaemonSet, func(pod *corev1.Pod) { pod.Namespace = "other" })},
			pod: newPod("other", "2"), want: reasonHeld},
		"until it has come":                  {onNode: awaiting(newPod("agent", "2")), pods: []*corev1.Pod{newPod("agent", "2", ofDaemonSet)}, pod: newPod("other", "2")},
		"an awaited pod's anti-affinity":     {onNode: slots(held(1, newPod("db", "1", apartFrom("web", corev1.LabelHostname)))), pod: web(), want: reasonAntiAffinity},
		"anti-affinity to an awaited pod":    {onNode: slots(held(1, web())), pod: newPod("db", "1", apartFrom("web", corev1.LabelHostname)), want: reasonAntiAffinity},
		"by host, it leaves the neighbours":  {onNode: slots(held(1, web())), pod: newPod("db", "1", apartFrom("web", corev1.LabelHostname)), neighbour: true},
		"by zone, it covers them":            {onNode: slots(held(1, web())), pod: newPod("db", "1", apartFrom("web", corev1.LabelTopologyZone)), neighbour: true, want: reasonAntiAffinity},
		"anti-affinity to someone else":      {onNode: slots(held(1, web())), pod: newPod("db", "1", apartFrom("api", corev1.LabelHostname))},
		"anti-affinity yields to importance": {onNode: slots(held(1, web())), pod: newPod("db", "1", apartFrom("web", corev1.LabelHostname), important)},
	} {
		t.Run(name, func(t *testing.T) {
			node := newNode("a")
			c.onNode.Node = node
			published := &slot.Slots{Nodes: map[string]*slot.NodeSlots{node.Spec.ProviderID: &c.onNode}}
			if c.neighbour {
				node = newNode("b")
			}
			p := newPlugin(t, published)
			state := stateOf(&search{Route: slot.Route{Key: nodeless.KeyOf(c.pod), Nodes: []string{"a"}, Unschedulable: c.unschedulable, SlotsTaken: c.slotsTaken}, slots: published, slotsOnly: c.slotsOnly})
			narrowed, status := p.PreFilter(t.Context(), state, c.pod, nil)
			if narrowed.AllNodes() == c.slotsOnly {
				t.Errorf("PreFilter narrowed the search to %v", narrowed)
			}
			var got string
			if !status.IsSkip() {
				got = p.Filter(t.Context(), state, c.pod, infoOf(node, c.pods...)).Message()
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestFilterSeesEachNewPodOnANode(t *testing.T) {
	node := newNode("a")
	published := &slot.Slots{Nodes: map[string]*slot.NodeSlots{node.Spec.ProviderID: {Node: node, Slots: []slot.OpenSlot{held(2, newPod("web", "1"))}}}}
	p, info := newPlugin(t, published), infoOf(node)
	for range 4 {
		pod := newPod("web", "1")
		state := stateOf(&search{Route: slot.Route{Key: nodeless.KeyOf(pod)}, slots: published, slotsOnly: true})
		p.PreFilter(t.Context(), state, pod, nil)
		if p.Filter(t.Context(), state, pod, info).IsSuccess() {
			info.AddPod(pod)
		}
	}
	if len(info.Pods) != 2 {
		t.Errorf("a slot for 2 took %d pods", len(info.Pods))
	}
}

func TestPreEnqueueParksAPodBehindAnOlderOne(t *testing.T) {
	p, pod := newPlugin(t, &slot.Slots{}), newPod("web", "1")
	p.pending.Observe(newPod("web", "1"))
	p.pending.Observe(pod)
	expect := func(groupSlots slot.GroupSlots, want string) {
		t.Helper()
		groupSlots.Since = metav1.Now().Time
		p.pending.Publish(&slot.Slots{Groups: map[nodeless.Key]*slot.GroupSlots{nodeless.KeyOf(pod): &groupSlots}})
		if got := p.PreEnqueue(t.Context(), pod).Message(); got != want {
			t.Errorf("with %+v: got %q, want %q", groupSlots, got, want)
		}
	}
	expect(slot.GroupSlots{}, "")
	expect(slot.GroupSlots{Open: 2}, reasonAwaitsNode)
	expect(slot.GroupSlots{Open: 2, Ready: 1, ReadyNodes: []string{"a"}}, "")
	pod = newPod("web", "1", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "not-served" })
	expect(slot.GroupSlots{}, reasonNotServed)
}

func TestPreemptionWaitsForThePlanAndToleratesOurTaints(t *testing.T) {
	p, pod := newPlugin(t, &slot.Slots{}), newPod("vip", "1", important)
	p.pending.Observe(pod)
	state := stateOf(&search{slots: p.pending.Slots(), canReplaceTaintFilter: true})
	state.SetSkipFilterPlugins(sets.New(Name, names.NodePorts))
	if _, status := p.PostFilter(t.Context(), state, pod, nil); status.Code() != fwk.UnschedulableAndUnresolvable {
		t.Fatalf("preemption is let run before the planner has spoken: %v", status)
	}
	p.pending.Publish(&slot.Slots{Groups: map[nodeless.Key]*slot.GroupSlots{nodeless.KeyOf(pod): {Unschedulable: "limits"}}})
	if _, status := p.PostFilter(t.Context(), state, pod, nil); status.Code() != fwk.Unschedulable {
		t.Fatalf("preemption is stopped although no pool can help: %v", status)
	}
	if skipped := state.GetSkipFilterPlugins(); !skipped.Equal(sets.New(names.TaintToleration, names.NodePorts)) {
		t.Errorf("preemption skips %v", skipped)
	}
	for taint, want := range map[corev1.Taint]string{slot.TaintExclusive: "", slot.TaintReserved: "", karpv1.TaintDisrupted: reasonTainted} {
		if got := p.Filter(t.Context(), state.Clone(), pod, infoOf(newNode("a", taint))).Message(); got != want {
			t.Errorf("%s: got %q, want %q", taint.Key, got, want)
		}
	}
}

func TestReserveNoticesALateTaint(t *testing.T) {
	p := newPlugin(t, &slot.Slots{}, newNode("staying"), newNode("leaving", karpv1.TaintDisrupted))
	tolerant := newPod("agent", "1", ofDaemonSet, func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	})
	if !p.Reserve(t.Context(), nil, newPod("web", "1"), "staying").IsSuccess() || !p.Reserve(t.Context(), nil, tolerant, "leaving").IsSuccess() {
		t.Error("a pod was refused for no reason")
	}
	if status := p.Reserve(t.Context(), nil, newPod("web", "1"), "leaving"); status.Message() != reasonNodeLeaving {
		t.Errorf("got %v", status)
	}
}

func TestScoreAmongSlotsPrefersTheNodeThatHasJustCome(t *testing.T) {
	p, state := newPlugin(t, &slot.Slots{}), stateOf(&search{slotsOnly: true})
	fresh, _ := p.Score(t.Context(), state, newPod("web", "1"), infoOf(newNode("a")))
	filling, _ := p.Score(t.Context(), state, newPod("web", "1"), infoOf(newNode("b"), newPod("web", "2")))
	if fresh <= filling {
		t.Errorf("the empty node scores %d, and the other %d", fresh, filling)
	}
}

func TestScore(t *testing.T) {
	unmanaged := newNode("unmanaged")
	delete(unmanaged.Labels, karpv1.LabelNodePool)
	bestFirst := []*framework.NodeInfo{
		infoOf(newNode("full"), newPod("a", "3")),
		infoOf(newNode("half"), newPod("a", "2")),
		infoOf(unmanaged),
		infoOf(newNode("nearly-empty"), newPod("a", "500m")),
		infoOf(newNode("empty")),
		infoOf(newNode("drifted"), newPod("a", "3")),
	}
	p := newPlugin(t, &slot.Slots{DueForReplacement: map[string]bool{"drifted": true}})
	scores := func(pod *corev1.Pod) (all []int64) {
		for _, info := range bestFirst {
			score, _ := p.Score(t.Context(), framework.NewCycleState(), pod, info)
			all = append(all, score)
		}
		return all
	}
	plain := scores(newPod("web", "1"))
	for i := 1; i < len(plain); i++ {
		if plain[i] >= plain[i-1] || plain[0] > fwk.MaxScore {
			t.Errorf("the scores do not fall: %v", plain)
		}
	}
	for name, prefer := range map[string]func(*corev1.Pod){
		"spread": func(pod *corev1.Pod) {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.ScheduleAnyway}}
		},
		"node affinity": func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{}}}}
		},
		"anti-affinity": func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{}}}}
		},
	} {
		if got := fmt.Sprint(scores(newPod("web", "1", prefer))); got != "[1 1 1 0 0 0]" {
			t.Errorf("with a preferred %s, scores of %s do more than break ties", name, got)
		}
	}
}

func TestCountConflict(t *testing.T) {
	registerMetrics()
	theirs := newPod("theirs", "2")
	for name, c := range map[string]struct {
		pods []*corev1.Pod
		want float64
	}{
		"fits":              {[]*corev1.Pod{newPod("ours", "2")}, 0},
		"fits, listed":      {[]*corev1.Pod{newPod("ours", "2"), theirs}, 0},
		"overfills":         {[]*corev1.Pod{newPod("ours", "3")}, 1},
		"overfills, listed": {[]*corev1.Pod{newPod("ours", "3"), theirs}, 1},
	} {
		before, _ := testutil.GetCounterMetricValue(bindingConflicts)
		CountConflict(theirs, infoOf(newNode("a"), c.pods...))
		if after, err := testutil.GetCounterMetricValue(bindingConflicts); err != nil || after-before != c.want {
			t.Errorf("%s: counted %v, %v", name, after-before, err)
		}
	}
}

func TestArgsAreRefused(t *testing.T) {
	if _, err := new(Plugin).Factory(t.Context(), &runtime.Unknown{}, nil); err == nil || !strings.Contains(err.Error(), "flags") {
		t.Errorf("got %v", err)
	}
}
