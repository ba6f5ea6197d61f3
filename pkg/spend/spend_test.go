package spend_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
)

// list reads "cpu=1 memory=1Gi".
func list(text string) corev1.ResourceList {
	resources := corev1.ResourceList{}
	for field := range strings.FieldsSeq(text) {
		name, quantity, _ := strings.Cut(field, "=")
		resources[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return resources
}

func pod(namespace, requests string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: list(requests)}}}}}
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

func TestAPodPaysForTheRoomThatItRequests(t *testing.T) {
	type costs = map[string]float64
	// The CPUs of this node cost as much as its memory.
	const even = "cpu=4 memory=32Gi pods=10 "
	for name, c := range map[string]struct {
		allocatable string
		pods        []*corev1.Pod
		want        costs
		idle        float64
	}{
		"an empty node":            {even, nil, nil, 100},
		"a node that is starting":  {"", []*corev1.Pod{pod("a", "cpu=1")}, costs{"a": 0}, 100},
		"no requests":              {even, []*corev1.Pod{pod("a", "")}, costs{"a": 0}, 100},
		"a quarter of everything":  {even, []*corev1.Pod{pod("a", "cpu=1 memory=8Gi")}, costs{"a": 25}, 75},
		"CPU and memory apart":     {even, []*corev1.Pod{pod("a", "cpu=1"), pod("b", "memory=32Gi"), pod("a", "cpu=1")}, costs{"a": 25, "b": 50}, 25},
		"a node of mostly CPUs":    {"cpu=8 memory=16Gi", []*corev1.Pod{pod("a", "cpu=8")}, costs{"a": 80}, 20},
		"more than there is":       {even, []*corev1.Pod{pod("a", "cpu=6"), pod("b", "cpu=2")}, costs{"a": 37.5, "b": 12.5}, 50},
		"an absurd request":        {even, []*corev1.Pod{pod("a", "cpu=1e400")}, costs{"a": 50}, 50},
		"one GPU of two":           {even + "nvidia.com/gpu=2", []*corev1.Pod{pod("a", "nvidia.com/gpu=1"), pod("b", "cpu=4")}, costs{"a": 35, "b": 15}, 50},
		"an idle GPU":              {even + "nvidia.com/gpu=1", []*corev1.Pod{pod("a", "cpu=4 memory=32Gi")}, costs{"a": 30}, 70},
		"a GPU that is not there":  {even + "nvidia.com/gpu=0", []*corev1.Pod{pod("a", "cpu=4 nvidia.com/gpu=1")}, costs{"a": 50}, 50},
		"parts of a GPU":           {even + "nvidia.com/mig-1g.5gb=7", []*corev1.Pod{pod("a", "nvidia.com/mig-1g.5gb=2")}, costs{"a": 20}, 80},
		"another kind of resource": {even + "vpc.amazonaws.com/efa=1", []*corev1.Pod{pod("a", "vpc.amazonaws.com/efa=1")}, costs{"a": 0}, 100},
		"chips and their cores": {even + "aws.amazon.com/neuron=2 aws.amazon.com/neuroncore=4",
			[]*corev1.Pod{pod("a", "aws.amazon.com/neuron=1"), pod("b", "aws.amazon.com/neuroncore=2")}, costs{"a": 35, "b": 35}, 30},
	} {
		var bill spend.Bill
		bill.AddPods(100, list(c.allocatable), c.pods)
		if !maps.EqualFunc(bill.Namespaces, c.want, near) || !near(bill.Idle, c.idle) {
			t.Errorf("%s: got %+v, want %v and %v idle", name, bill, c.want, c.idle)
		}
	}
}

func TestDRADevicesCountAsAccelerators(t *testing.T) {
	node := spend.NewNode(list("cpu=4 memory=32Gi"))
	node.PublishDevices(4)
	// A request that DRA serves is counted by its allocation alone.
	node.Request("a", list("nvidia.com/gpu=1"))
	node.AllocateDevices("a", 1)
	var bill spend.Bill
	bill.Add(100, node)
	if !near(bill.Namespaces["a"], 17.5) || !near(bill.Idle, 82.5) {
		t.Errorf("got %+v, want 17.5 and 82.5 idle", bill)
	}
}

func TestThePartsSumToTheCost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(most int) string {
		return fmt.Sprintf("cpu=%d memory=%dGi nvidia.com/gpu=%d", random.IntN(most), random.IntN(4*most), random.IntN(most)/3)
	}
	var bill spend.Bill
	cost := 0.0
	for range 500 {
		var pods []*corev1.Pod
		for range random.IntN(8) {
			pods = append(pods, pod(fmt.Sprint("team-", random.IntN(5)), some(4)))
		}
		price := random.Float64()
		bill.AddPods(price, list(some(12)), pods)
		cost += price
		sum := bill.Idle
		for _, part := range bill.Namespaces {
			sum += part
		}
		if !near(sum, cost) {
			t.Fatalf("the parts sum to %v, and the nodes cost %v", sum, cost)
		}
	}
}
