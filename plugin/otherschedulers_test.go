package plugin

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

func critical(pod *corev1.Pod) { pod.Spec.Priority = new(int32(2_000_000_000)) }

// filterReason runs PreFilter and Filter, and returns the reason why the node is refused, or "".
func filterReason(t *testing.T, p *Plugin, s *search, pod *corev1.Pod, info *framework.NodeInfo) string {
	t.Helper()
	s.Key, s.slots = nodeless.KeyOf(pod), p.pending.Slots()
	state := stateOf(s)
	if _, status := p.PreFilter(t.Context(), state, pod, nil); status.IsSkip() {
		return ""
	}
	return p.Filter(t.Context(), state, pod, info).Message()
}

func TestAnotherSchedulersNominationHoldsRoom(t *testing.T) {
	urgent := newPod("urgent", "3", important)
	for name, c := range map[string]struct {
		nominated, pod *corev1.Pod
		pods           []*corev1.Pod
		want           string
	}{
		"its room":                    {nominated: urgent, pod: newPod("web", "1001m"), want: reasonNominated},
		"against its own priority":    {nominated: urgent, pod: newPod("web", "2", important), want: reasonNominated},
		"beside its victim":           {nominated: urgent, pod: newPod("web", "1"), pods: []*corev1.Pod{newPod("victim", "2")}, want: reasonNominated},
		"not the rest of the node":    {nominated: urgent, pod: newPod("web", "1")},
		"not against a higher one":    {nominated: urgent, pod: newPod("dns", "2", critical)},
		"not twice, once it has come": {nominated: urgent, pod: newPod("web", "1"), pods: []*corev1.Pod{urgent}},
		"its port":                    {nominated: newPod("proxy", "1", onPort80), pod: newPod("web", "1", onPort80), want: reasonNominated},
		"its anti-affinity":           {nominated: newPod("db", "1", apartFrom("web", corev1.LabelHostname)), pod: newPod("web", "1"), want: reasonAntiAffinity},
	} {
		t.Run(name, func(t *testing.T) {
			node := newNode("a")
			s := &search{nominated: map[string][]*corev1.Pod{node.Name: {c.nominated}}}
			if got := filterReason(t, newPlugin(t, &slot.Slots{}, node), s, c.pod, infoOf(node, c.pods...)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestWeYieldWhereBothCouldTakeTheRoom(t *testing.T) {
	nominatedHere := func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "a" }
	for name, c := range map[string]struct {
		theirs, ours *corev1.Pod
		want         string
	}{
		"room for one":             {newPod("theirs", "3"), newPod("ours", "3"), reasonYielded},
		"room for both":            {newPod("theirs", "3"), newPod("ours", "1"), ""},
		"one port":                 {newPod("theirs", "1", onPort80), newPod("ours", "1", onPort80), reasonYielded},
		"whatever our priority":    {newPod("theirs", "3"), newPod("ours", "3", important), reasonYielded},
		"unless we made the room":  {newPod("theirs", "3"), newPod("ours", "3", important, nominatedHere), ""},
		"or our pod is critical":   {newPod("theirs", "3"), newPod("ours", "3", critical), ""},
		"and theirs is not so too": {newPod("theirs", "3", critical), newPod("ours", "3", critical), reasonYielded},
	} {
		t.Run(name, func(t *testing.T) {
			others, now := contention.New(func(string) bool { return false }), time.Now()
			others.Observe(c.theirs, nodeless.KeyOf(c.theirs), now)
			p, s := newPlugin(t, &slot.Slots{}), &search{contenders: others.View(now)}
			if got := filterReason(t, p, s, c.ours, infoOf(newNode("a"))); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if _, status := p.PostFilter(t.Context(), stateOf(s), c.ours, nil); (status.Code() == fwk.UnschedulableAndUnresolvable) != (c.want != "") {
				t.Errorf("a pod must not preempt exactly if it yielded, and the status is %v", status)
			}
		})
	}
}

func TestPodKeepsOffOnlyTheRoomThatItsPlanLeftUnused(t *testing.T) {
	planned := time.Now()
	for name, c := range map[string]struct {
		plannedAt, asPlannedSince time.Time
		want                      string
	}{
		"a node that came after the plan": {planned, planned.Add(time.Second), reasonAsPlanned},
		"an older node":                   {planned, planned.Add(-time.Second), ""},
		"a node on which room was freed":  {plannedAt: planned},
		"a pod that awaits no node":       {asPlannedSince: planned},
	} {
		t.Run(name, func(t *testing.T) {
			node := newNode("a")
			p := newPlugin(t, &slot.Slots{Nodes: map[string]*slot.NodeSlots{node.Spec.ProviderID: {Node: node, AsPlannedSince: c.asPlannedSince}}})
			if got := filterReason(t, p, &search{Route: slot.Route{PlannedAt: c.plannedAt}}, newPod("web", "1"), infoOf(node)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestYieldingEndsOnlyForPodsThatHaveBeenUnschedulable(t *testing.T) {
	for reason, want := range map[string]string{corev1.PodReasonUnschedulable: "", "": reasonYielded} {
		others, now, theirs := contention.New(func(string) bool { return false }), time.Now(), newPod("theirs", "3")
		theirs.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason}}
		others.Observe(theirs, nodeless.KeyOf(theirs), now)
		others.Freed("a", now)
		s := &search{contenders: others.View(now), yieldedTooLong: true}
		if got := filterReason(t, newPlugin(t, &slot.Slots{}), s, newPod("ours", "3"), infoOf(newNode("a"))); got != want {
			t.Errorf("with the reason %q: got %q, want %q", reason, got, want)
		}
	}
}

func TestPlaceholdersRoomIsTakenOnAnyNode(t *testing.T) {
	placeholder, node := newPod("placeholder", "1", func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(-1)) }), newNode("a")
	for name, c := range map[string]struct {
		slots []slot.OpenSlot
		pods  []*corev1.Pod
	}{"held": {slots: []slot.OpenSlot{held(4, placeholder)}}, "running": {pods: []*corev1.Pod{placeholder}}} {
		p := newPlugin(t, &slot.Slots{Nodes: map[string]*slot.NodeSlots{node.Spec.ProviderID: {Node: node, AsPlannedSince: time.Now(), Slots: c.slots}}})
		s := &search{Route: slot.Route{PlannedAt: time.Now().Add(-time.Minute)}}
		if got := filterReason(t, p, s, newPod("web", "1"), infoOf(node, c.pods...)); got != "" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestPodWhoseSuccessorCannotBeKeptOffItsRoomIsNoVictim(t *testing.T) {
	everyTaint, replicaSet := []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "low", Controller: new(true)}}
	for name, c := range map[string]struct {
		scheduler   string
		tolerations []corev1.Toleration
		owners      []metav1.OwnerReference
		want        bool
	}{
		"another scheduler's, tolerating every taint": {"not-served", everyTaint, replicaSet, false},
		"ours":                 {"ours", everyTaint, replicaSet, true},
		"tolerating no taint":  {"not-served", nil, replicaSet, true},
		"without a controller": {"not-served", everyTaint, nil, true},
	} {
		info, err := framework.NewPodInfo(newPod("low", "1", func(pod *corev1.Pod) {
			pod.Spec.SchedulerName, pod.Spec.Tolerations, pod.OwnerReferences = c.scheduler, c.tolerations, c.owners
		}))
		if err != nil {
			t.Fatal(err)
		}
		if got := newPlugin(t, &slot.Slots{}).mayPreempt(newPod("vip", "1", important), preemption.NewPodVictim(info, nil, nil)); got != c.want {
			t.Errorf("%s: it may be preempted: %t", name, got)
		}
	}
}

func TestPlaceholderIsNotPreemptedAtOnceWhileItsVolumesAreMade(t *testing.T) {
	for _, binding := range []bool{false, true} {
		placeholder := newPod("placeholder", "1", withVolume, func(pod *corev1.Pod) { pod.Spec.SchedulerName, pod.Spec.Priority = "ours", new(int32(-1)) })
		info, err := framework.NewPodInfo(placeholder)
		if err != nil {
			t.Fatal(err)
		}
		p, pod := newPlugin(t, &slot.Slots{}), newPod("web", "1")
		if binding {
			p.pending.Observe(placeholder)
			p.pending.Assume(placeholder, "node")
		}
		if p.placeholdersOnly.Store(&pod.UID); p.mayPreempt(pod, preemption.NewPodVictim(info, nil, nil)) == binding {
			t.Errorf("it is being bound: %t, and may be preempted: %[1]t", binding)
		}
	}
}

func TestPodThatIsStuckTerminatingIsNoVictim(t *testing.T) {
	for overdue, want := range map[time.Duration]bool{0: true, time.Hour: false} {
		info, err := framework.NewPodInfo(newPod("low", "1", func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-overdue))) }))
		if err != nil {
			t.Fatal(err)
		}
		if got := newPlugin(t, &slot.Slots{}).mayPreempt(newPod("vip", "1", important), preemption.NewPodVictim(info, nil, nil)); got != want {
			t.Errorf("%s past its grace period, it may be preempted: %t", overdue, got)
		}
	}
}
