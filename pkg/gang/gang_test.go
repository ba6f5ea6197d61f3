package gang_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// anyNode are filters that object to nothing.
type anyNode struct{}

func (anyNode) View(pod *corev1.Pod) planner.View {
	return planner.View{Pod: pod, Requests: cluster.Requests(pod)}
}

func (anyNode) Screen(_ context.Context, _ *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	return make([]string, len(nodes)), nil
}

func (anyNode) Verify(context.Context, []cluster.Node, []planner.Assignment) ([]planner.Refusal, error) {
	return nil, nil
}

func podOf(name, cpu string, labels map[string]string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: name, UID: types.UID(name), Labels: labels},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}}
}

// problemOf asks for so many pods, each of which fills a node.
func problemOf(pods int, offerings ...offering.Offering) gang.Problem {
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourcePods: resource.MustParse("10")}
	group := nodeless.Group{Key: "train", Pod: podOf("train", "8", nil)}
	for i := range pods {
		group.Names = append(group.Names, "train-"+strconv.Itoa(i))
	}
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}}
	pool.Spec.Template.Spec.Requirements = []karpv1.Requirement{{Key: karpv1.LabelCapacityType, Operator: corev1.NodeSelectorOpExists}}
	return gang.Problem{Required: pods, Input: planner.Input{Groups: []nodeless.Group{group}, Filters: anyNode{}, Pools: []planner.Pool{{NodePool: pool,
		InstanceTypes: []offering.InstanceType{{Name: "big", Labels: map[string]string{corev1.LabelInstanceTypeStable: "big"}, Capacity: size, Allocatable: size, Offerings: offerings}}}}}}
}

func sold(zone string, price float64) offering.Offering {
	return offering.Offering{Zone: zone, CapacityType: offering.OnDemand, Price: price}
}

func reserved(zone string, left int) offering.Offering {
	return offering.Offering{Zone: zone, CapacityType: offering.Reserved, Price: 0.001, Stock: &offering.Stock{Name: zone, Left: left}}
}

func refused(pods int, zones ...string) gang.Refusal {
	return gang.Refusal{InstanceTypes: []string{"big"}, Zones: zones, CapacityType: offering.OnDemand, Pods: pods, AcrossZones: len(zones) > 1, Reason: "it was refused"}
}

func TestSolve(t *testing.T) {
	probed := sold("a", 1)
	probed.Stock = &offering.Stock{Name: "probe", Left: 1}
	two := []offering.Offering{sold("a", 1.1), sold("b", 1)}
	for name, c := range map[string]struct {
		offerings []offering.Offering
		change    func(*gang.Problem)
		// want has each fleet's size and zones, or the reason for none.
		want string
	}{
		"the cheapest zone":             {offerings: two, want: "4[b]"},
		"one zone before a cheaper mix": {offerings: []offering.Offering{reserved("a", 3), sold("b", 1)}, want: "4[b]"},
		"two zones if neither holds it": {offerings: []offering.Offering{reserved("a", 2), reserved("b", 2)}, want: "2[a] 2[b]"},
		"unless that is forbidden":      {offerings: []offering.Offering{reserved("a", 2), reserved("b", 2)}, change: func(p *gang.Problem) { p.SingleZone = true }, want: "in one zone for 2 of the 4"},
		"nothing if it is one short":    {offerings: []offering.Offering{reserved("a", 3)}, want: "for 3 of the 4"},
		"the minimum if not all":        {offerings: []offering.Offering{reserved("a", 3)}, change: func(p *gang.Problem) { p.Required = 2 }, want: "2[a]"},
		"the minimum without the oldest": {offerings: two, want: "3[b]", change: func(p *gang.Problem) {
			p.Required, p.Groups = 3, slices.Insert(p.Groups, 0, nodeless.Group{Key: "giant", Pod: podOf("giant", "99", nil), Names: []string{"giant"}})
		}},
		"the zone of its other members":    {offerings: two, change: func(p *gang.Problem) { p.Zones = []string{"a"} }, want: "4[a]"},
		"an offering that is on trial":     {offerings: []offering.Offering{probed}, want: "4[a]"},
		"not where it was refused":         {offerings: two, change: func(p *gang.Problem) { p.Refusals = []gang.Refusal{refused(4, "b")} }, want: "4[a]"},
		"where only more were refused":     {offerings: two, change: func(p *gang.Problem) { p.Refusals = []gang.Refusal{refused(5, "b")} }, want: "4[b]"},
		"one fleet over zones that refuse": {offerings: two, change: func(p *gang.Problem) { p.Refusals = []gang.Refusal{refused(4, "a"), refused(4, "b")} }, want: "4[a b]"},
		"not the same fleet again":         {offerings: two[:1], change: func(p *gang.Problem) { p.Refusals = []gang.Refusal{refused(4, "a")} }, want: "it was refused"},
		"nothing after the last refusal":   {offerings: two, change: func(p *gang.Problem) { p.Refusals = []gang.Refusal{refused(4, "a", "b")} }, want: "it was refused"},
		"a check buys nothing":             {offerings: two, change: func(p *gang.Problem) { p.BuysNothing = true }, want: "the nodes that exist have room for 0 of the 4"},
		"a fleet has a largest size":       {offerings: two, change: func(p *gang.Problem) { *p = problemOf(130, two...) }, want: "100[b] 30[b]"},
	} {
		problem := problemOf(4, c.offerings...)
		if c.change != nil {
			c.change(&problem)
		}
		solution, err := gang.Solve(t.Context(), problem)
		if err != nil {
			t.Fatal(err)
		}
		if solution.Plan == nil {
			if !strings.Contains(solution.Reason, c.want) {
				t.Errorf("%s: no plan, because %s; want %s", name, solution.Reason, c.want)
			}
			continue
		}
		var fleets []string
		for _, fleet := range solution.Fleets() {
			fleets = append(fleets, fmt.Sprintf("%d%v", len(fleet.Nodes), slices.Sorted(slices.Values(fleet.IfRefused.Zones))))
		}
		if slices.Sort(fleets); strings.Join(fleets, " ") != c.want {
			t.Errorf("%s: the fleets are %v, want %s", name, fleets, c.want)
		}
	}
}

func TestPodsTakeThePlaceOfTheStandInsThatTheyAreMostLike(t *testing.T) {
	role := func(name string) map[string]string { return map[string]string{"role": name} }
	request := &autoscalingv1.ProvisioningRequest{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "train"}, Spec: autoscalingv1.ProvisioningRequestSpec{
		PodSets: []autoscalingv1.PodSet{{PodTemplateRef: autoscalingv1.Reference{Name: "leader"}, Count: 1}, {PodTemplateRef: autoscalingv1.Reference{Name: "worker"}, Count: 2}}}}
	podSets, err := gang.SetsOf(request, map[string]*corev1.Pod{"leader": podOf("", "2", role("leader")), "worker": podOf("", "1", role("worker"))}, 3)
	if err != nil {
		t.Fatal(err)
	}
	booking := gang.NewBooking(podSets)
	expect := func(members gang.Members, want string) {
		t.Helper()
		var got []string
		for _, pods := range booking.Need(members, nodeless.KeyOf).Groups {
			for _, pod := range pods {
				got = append(got, fmt.Sprintf("%s:%d", pod.Name, cluster.Requests(pod)[corev1.ResourceCPU]/1000))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("the need is %v, want %s", got, want)
		}
	}
	expect(gang.Members{}, "train-set0-0:2 train-set1-0:1 train-set1-1:1")
	// Admission has made the worker as large as the leader.
	worker := podOf("w0", "2", role("worker"))
	expect(gang.Members{Pending: []*corev1.Pod{worker}}, "w0:2 train-set0-0:2 train-set1-0:2")
	expect(gang.Members{Bound: []*corev1.Pod{worker}}, "train-set0-0:2 train-set1-0:2")
	// It has finished, and two more come where one was announced.
	expect(gang.Members{Pending: []*corev1.Pod{podOf("w1", "2", role("worker")), podOf("w2", "2", role("worker"))}}, "w1:2 train-set0-0:2")
	if !booking.Used() || booking.Consumed() {
		t.Errorf("used: %t, consumed: %t", booking.Used(), booking.Consumed())
	}
}

// Slots store these keys, and claims this annotation.
func TestStoredFormats(t *testing.T) {
	request := &autoscalingv1.ProvisioningRequest{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "train"},
		Spec: autoscalingv1.ProvisioningRequestSpec{PodSets: []autoscalingv1.PodSet{{Count: 1}}}}
	podSets, err := gang.SetsOf(request, map[string]*corev1.Pod{"": podOf("", "1", nil)}, 1)
	if err != nil || nodeless.KeyOf(podSets[0].Pod) != "ea372a734f3d18ba" {
		t.Errorf("the stand-in's key is %s, %v", nodeless.KeyOf(podSets[0].Pod), err)
	}
	const stored = `{"gang":{"kind":"PodGroup.scheduling.x-k8s.io","namespace":"ml","name":"train"},"fleet":"f","fleetSize":4}`
	want := cluster.GangClaim{Gang: cluster.GangID{Kind: cluster.GangOfCoscheduling, Namespace: "ml", Name: "train"}, Fleet: "f", FleetSize: 4}
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"karpenter-scheduler/gang.v1": stored}}}
	if got := cluster.GangClaimOf(claim); got != want || want.Encode() != stored {
		t.Errorf("read %+v, and wrote %s", got, want.Encode())
	}
}
