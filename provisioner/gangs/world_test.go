package gangs_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/gangs"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/slots"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	ours = "karpenter-scheduler"
	// ready is long enough for a gang to be planned, and for its nodes to start.
	ready       = fake.BootTime + 10*time.Second
	gangTimeout = 5 * time.Minute
	booking     = 10 * time.Minute
)

// world runs the gangs' loop among the real loops that buy and remove nodes. Each pod fills a node. The test plays the scheduler.
type world struct {
	*fake.World
	pool  *karpv1.NodePool
	state *state.Cluster
	// timeout applies from the next start.
	timeout time.Duration
}

// run gives the test a running process, and a pool with a limit of so many nodes.
func run(t *testing.T, limit int64, test func(w *world)) {
	t.Helper()
	fake.Run(t, func(base *fake.World) {
		w := &world{World: base, timeout: gangTimeout}
		size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("8Gi"), corev1.ResourcePods: resource.MustParse("10")}
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Types = []offering.InstanceType{{Name: fake.InstanceType, Labels: map[string]string{corev1.LabelInstanceTypeStable: fake.InstanceType},
				Capacity: size, Allocatable: size, Offerings: []offering.Offering{{Zone: fake.Zone, CapacityType: offering.Spot, Price: 1}}}}
		})
		w.pool = w.Pool(limitOf(limit))
		w.MoreLoops = w.loops
		w.Start()
		test(w)
	})
}

func limitOf(nodes int64) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Limits = map[corev1.ResourceName]resource.Quantity{corev1.ResourceCPU: *resource.NewQuantity(2*nodes, resource.DecimalSI)}
	}
}

func (w *world) loops(env *provisioner.Env) []func(context.Context) {
	pending := slot.NewPendingPods(slot.Policy{Others: []string{slot.AnyScheduler}, Wait: 2 * time.Minute, PreemptionWait: time.Minute}, scheduler{env}, env.Cache.Pods)
	w.Must(env.Cache.WatchPods(func(old, pod *corev1.Pod) {
		if pod == nil {
			pending.Forget(old)
		} else {
			pending.Observe(pod)
		}
	}))
	var err error
	w.state, err = state.New(env, pending, scheduler{env}, state.Options{Filters: lenientFilters{}})
	w.Must(err)
	options := provisioning.Options{BatchIdle: time.Second, BatchMax: 10 * time.Second, Reservation: 15 * time.Second}
	queue := provisioning.NewQueue(env.Cache, w.state, options)
	slotLoop := slots.New(env.Cluster, w.state, env.Cloud, queue, options.Reservation)
	provisioningLoop := provisioning.New(env.Cluster, w.state, queue, slotLoop)
	gangLoop, err := gangs.New(gangs.Config{
		Options: gangs.Options{Timeout: w.timeout, Booking: booking, MaxRequestPods: 100}, Kube: env.Cluster, State: w.state, Launcher: provisioningLoop, Slots: slotLoop,
		Launches: w.Pools, BuysFor: func(string) bool { return true }, PlacesPodGroups: true,
	})
	w.Must(err)
	return []func(context.Context){w.state.Run, slotLoop.Run, provisioningLoop.Run, gangLoop.Run}
}

type scheduler struct{ env *provisioner.Env }

func (scheduler) Serves(name string) bool { return name == ours }
func (scheduler) Wake([]*corev1.Pod)      {}

func (s scheduler) Node(name string) (cluster.Node, bool) {
	node, err := s.env.Cache.Nodes.Get(name)
	view := cluster.Node{Node: node, Pods: s.env.Cache.PodsOn(name), Requested: cluster.Resources{}}
	for _, pod := range view.Pods {
		view.Requested.Add(cluster.Requests(pod), 1)
	}
	return view, err == nil
}

func (s scheduler) Nodes() map[string]cluster.Node {
	views := map[string]cluster.Node{}
	nodes, _ := s.env.Cache.Nodes.List(labels.Everything())
	for _, node := range nodes {
		if view, exists := s.Node(node.Name); exists {
			views[node.Name] = view
		}
	}
	return views
}

// lenientFilters object only to taints and to node selectors.
type lenientFilters struct{}

func (lenientFilters) View(pod *corev1.Pod) planner.View {
	return planner.View{Pod: pod, Requests: cluster.Requests(pod)}
}

func (lenientFilters) Screen(_ context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	objections := make([]string, len(nodes))
	for i, node := range nodes {
		if !cluster.Tolerates(pod, node, corev1.TaintEffectNoSchedule) {
			objections[i] = "tainted"
		} else if !labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
			objections[i] = "not selected"
		}
	}
	return objections, nil
}

func (lenientFilters) Verify(context.Context, []cluster.Node, []planner.Assignment) ([]planner.Refusal, error) {
	return nil, nil
}

func podSpec(cpu string) corev1.PodSpec {
	return corev1.PodSpec{SchedulerName: ours, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "main",
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: fake.Namespace, Name: name}
}

// request adds a ProvisioningRequest and its template.
func (w *world) request(name string, pods int32, changes ...func(*autoscalingv1.ProvisioningRequest)) *autoscalingv1.ProvisioningRequest {
	fake.Add(w.World, &corev1.PodTemplate{ObjectMeta: named(name), Template: corev1.PodTemplateSpec{Spec: podSpec("1500m")}})
	return fake.Add(w.World, &autoscalingv1.ProvisioningRequest{ObjectMeta: named(name), Spec: autoscalingv1.ProvisioningRequestSpec{
		ProvisioningClassName: autoscalingv1.ClassAtomicScaleUp,
		PodSets:               []autoscalingv1.PodSet{{PodTemplateRef: autoscalingv1.Reference{Name: name}, Count: pods}},
	}}, changes...)
}

func (w *world) podGroup(name string, minMember int32) {
	fake.Add(w.World, &coscheduling.PodGroup{ObjectMeta: named(name), Spec: coscheduling.PodGroupSpec{MinMember: minMember}})
}

// pods adds unschedulable pods of a Job.
func (w *world) pods(job string, count int, changes ...func(*corev1.Pod)) (pods []*corev1.Pod) {
	for range count {
		pod := &corev1.Pod{ObjectMeta: named(job + "-" + rand.String(8)), Spec: podSpec("1500m"), Status: corev1.PodStatus{
			Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}}}
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: workload.KindJob, Name: job, Controller: new(true)}}
		pods = append(pods, fake.Add(w.World, pod, changes...))
	}
	return pods
}

func consuming(request string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{autoscalingv1.AnnotationConsume: request} }
}

func inGroup(name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Labels = map[string]string{coscheduling.LabelPodGroup: name} }
}

// schedule binds each of the pods that is sent to a slot on a node with no pod, and returns how many are bound.
func (w *world) schedule(pods []*corev1.Pod) (bound int) {
	taken := sets.New[string]()
	for _, pod := range fake.List[*corev1.Pod](w.World) {
		taken.Insert(pod.Spec.NodeName)
	}
	for _, pod := range pods {
		if fake.Now(w.World, pod).Spec.NodeName != "" {
			bound++
		} else if free := slices.DeleteFunc(slices.Clone(w.state.PendingPods.AssignRoute(pod).Nodes), taken.Has); len(free) > 0 {
			fake.Edit(w.World, pod, func(pod *corev1.Pod) { pod.Spec.NodeName = free[0] })
			taken.Insert(free[0])
			bound++
		}
	}
	return bound
}

func (w *world) awaitBound(within time.Duration, pods []*corev1.Pod) {
	w.Helper()
	w.Within(within, "all pods are bound", func() bool { return w.schedule(pods) == len(pods) })
}

// conditionOf returns status/reason, or "".
func (w *world) conditionOf(request *autoscalingv1.ProvisioningRequest, conditionType string) string {
	if c := meta.FindStatusCondition(fake.Now(w.World, request).Status.Conditions, conditionType); c != nil {
		return string(c.Status) + "/" + c.Reason
	}
	return ""
}

func (w *world) await(within time.Duration, request *autoscalingv1.ProvisioningRequest, conditionType, want string) {
	w.Helper()
	w.Within(within, request.Name+" has "+conditionType+" "+want, func() bool { return w.conditionOf(request, conditionType) == want })
}

func (w *world) awaitProvisioned(within time.Duration, request *autoscalingv1.ProvisioningRequest) {
	w.Helper()
	w.await(within, request, autoscalingv1.ConditionProvisioned, "True/CapacityIsProvisioned")
}

func (w *world) claims() []*karpv1.NodeClaim { return fake.List[*karpv1.NodeClaim](w.World) }

func (w *world) awaitNothingLeft(within time.Duration) {
	w.Helper()
	w.Within(within, "no claim or instance is left", func() bool {
		_, running := w.Cloud.Counts()
		return running == 0 && len(w.claims()) == 0
	})
}

func (w *world) reservedNodes() int {
	return len(slices.DeleteFunc(fake.List[*corev1.Node](w.World), func(node *corev1.Node) bool { return !slices.ContainsFunc(node.Spec.Taints, slot.IsReserved) }))
}

// withholdNode keeps the nth node from now from joining.
func (w *world) withholdNode(nth int64) {
	var boots atomic.Int64
	w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return boots.Add(1) != nth } })
}

// sellOutAfter has launches fail once so many more have succeeded.
func (w *world) sellOutAfter(launches int64) {
	var tried atomic.Int64
	w.Cloud.Set(func(b *fake.Behaviour) {
		b.Launch = func(context.Context, *karpv1.NodeClaim) error {
			if tried.Add(1) > launches {
				return &cloud.CapacityError{Reason: "InsufficientInstanceCapacity"}
			}
			return nil
		}
	})
}

func (w *world) restock() { w.Cloud.Set(func(b *fake.Behaviour) { b.Launch, b.Boot = nil, nil }) }
