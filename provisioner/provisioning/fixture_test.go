package provisioning

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	karpclient "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/typed/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	headroomloop "github.com/karpenter-scheduler/karpenter-scheduler/provisioner/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/slots"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	ours        = "karpenter-scheduler"
	slotWait    = 2 * time.Minute
	reservation = 15 * time.Second
	// moment is long enough for a batch to close and for slots to be stored.
	moment = 3 * time.Second
)

// The tests are timed by these settings of the packages state, slots and headroom.
const (
	classTimeout          = 10 * time.Second
	firstClassTimeout     = 90 * time.Second
	assumeUnknownFor      = 30 * time.Second
	freeFailures          = 2
	minScaleUpBackoff     = time.Minute
	minMoveBackoff        = 10 * time.Minute
	firstPlacementTimeout = time.Minute

	syncPeriod          = 500 * time.Millisecond
	minSyncPause        = 10 * time.Millisecond
	surplusTimeout      = 10 * time.Second
	notReadyReservation = time.Minute
	burstSize           = 500
	burstTimeoutFactor  = 5

	headroomPeriod = 10 * time.Second
	quietTime      = 10 * time.Minute
	vacatePeriod   = time.Minute
	maxSparePods   = 1000
	maxUnlaunched  = 50
)

func cpus(count string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(count), corev1.ResourceMemory: resource.MustParse("16Gi"), corev1.ResourcePods: resource.MustParse("50")}
}

// instanceType is the only one that the cloud offers.
var instanceType = offering.InstanceType{
	Name: "m6i.xlarge", Labels: map[string]string{corev1.LabelInstanceTypeStable: "m6i.xlarge"}, Capacity: cpus("4"), Allocatable: cpus("4"),
	Offerings: []offering.Offering{{Zone: "zone-1", CapacityType: offering.OnDemand, Price: 0.192}},
}

// fixture runs the state, its three loops and the real planner in virtual time. The test plays the scheduler, the
// cloud and the kubelets, and the filters object to nothing but a cordon.
type fixture struct {
	*testing.T
	cloud.Provider
	kubeClient *kubefake.Clientset
	karpenter  *karpfake.Clientset
	// These apply from the next start.
	options      Options
	replacement  bool
	bufferSource *fakeBuffers

	classIsPending, lookupFailed atomic.Bool
	// offerings, if set, take the place of the instance type's own.
	offerings atomic.Pointer[[]offering.Offering]
	// createFault, if set, is the answer to each creation of a claim, and whether it takes effect all the same.
	createFault atomic.Pointer[createFault]
	// createTime is how long each creation of a claim takes, in nanoseconds.
	createTime atomic.Int64

	env         *provisioner.Env
	state       *state.Cluster
	slots       *slots.Controller
	provisioner *Provisioner
	replacer    *Replacer
	stop        func()
	pods        int
	assumed     atomic.Pointer[corev1.Pod]
}

type createFault struct {
	err         error
	takesEffect bool
}

func runFixture(t *testing.T, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, kubeClient: kubefake.NewSimpleClientset(), karpenter: karpfake.NewSimpleClientset(), stop: func() {},
			options: Options{BatchIdle: time.Second, BatchMax: 10 * time.Second, Reservation: reservation}}
		f.karpenter.PrependReactor("create", "nodeclaims", f.admitClaim)
		pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default", CreationTimestamp: metav1.Now()}}
		pool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}
		f.must(f.karpenter.Tracker().Add(pool))
		defer func() { f.stop() }()
		f.start()
		test(f)
	})
}

func (f *fixture) admitClaim(action clienttesting.Action) (bool, runtime.Object, error) {
	claim := action.(clienttesting.CreateAction).GetObject().(*karpv1.NodeClaim)
	claim.UID, claim.CreationTimestamp = uuid.NewUUID(), metav1.Now()
	fault := f.createFault.Load()
	if fault == nil {
		return false, nil, nil
	}
	if fault.takesEffect {
		_ = f.karpenter.Tracker().Add(claim) // A repeated request finds it there.
	}
	return true, nil, fault.err
}

// slowClient waits outside the fake, which serves one request at a time.
type slowClient struct {
	*karpfake.Clientset
	fixture *fixture
}

type slowGroup struct {
	karpclient.KarpenterV1Interface
	fixture *fixture
}

type slowClaims struct {
	karpclient.NodeClaimInterface
	fixture *fixture
}

func (c slowClient) KarpenterV1() karpclient.KarpenterV1Interface {
	return slowGroup{c.Clientset.KarpenterV1(), c.fixture}
}

func (g slowGroup) NodeClaims() karpclient.NodeClaimInterface {
	return slowClaims{g.KarpenterV1Interface.NodeClaims(), g.fixture}
}

func (c slowClaims) Create(ctx context.Context, claim *karpv1.NodeClaim, options metav1.CreateOptions) (*karpv1.NodeClaim, error) {
	select {
	case <-time.After(time.Duration(c.fixture.createTime.Load())):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return c.NodeClaimInterface.Create(ctx, claim, options)
}

// start starts a process, after ending the one that runs.
func (f *fixture) start() {
	f.stop()
	ctx, cancel := context.WithCancel(f.Context())
	shared := informers.NewSharedInformerFactory(f.kubeClient, 0)
	connection, err := kube.NewCluster(kube.Clients{Kube: f.kubeClient, Karpenter: slowClient{f.karpenter, f}, EventSink: f.kubeClient}, shared)
	f.must(err)
	env := provisioner.NewEnv(connection, f)
	scheduler := &fakeScheduler{env: env, replacement: f.replacement, assumed: &f.assumed}
	pending := slot.NewPendingPods(slot.Policy{Others: []string{corev1.DefaultSchedulerName}, Wait: slotWait, PreemptionWait: time.Hour}, scheduler, env.Cache.Pods)
	f.must(env.Cache.WatchPods(func(old, pod *corev1.Pod) {
		if pod == nil {
			pending.Forget(old)
		} else {
			pending.Observe(pod)
		}
	}))
	f.env = env
	f.state, err = state.New(env, pending, scheduler, state.Options{Filters: lenientFilters{}})
	f.must(err)
	queue := NewQueue(env.Cache, f.state, f.options)
	f.slots = slots.New(connection, f.state, f, queue, f.options.Reservation)
	f.provisioner = New(connection, f.state, queue, f.slots)
	f.replacer = NewReplacer(f.provisioner.Launcher)
	loops := []func(context.Context){f.state.Run, f.slots.Run, f.provisioner.Run}
	if f.bufferSource != nil {
		controller, err := headroomloop.New(headroomloop.Config{Kube: connection, State: f.state, Buffers: f.bufferSource, Provisioner: f.provisioner, Queue: queue,
			Filters: cpuFilters{source: f.bufferSource}})
		f.must(err)
		loops = append(loops, controller.Run)
	}
	shared.Start(ctx.Done())
	env.Start(ctx)
	env.Cache.WaitForSync(ctx)
	synctest.Wait()
	var running sync.WaitGroup
	for _, run := range loops {
		running.Go(func() { run(ctx) })
	}
	f.stop = func() {
		cancel()
		running.Wait()
		shared.Shutdown()
		env.Cache.KarpenterInformers.Shutdown()
	}
	synctest.Wait()
}

func (f *fixture) Run(context.Context)                     {}
func (f *fixture) OnChange(func(string))                   {}
func (f *fixture) Observe(*karpv1.NodeClaim, *corev1.Node) {}
func (f *fixture) Class(string) cloud.ClassStatus {
	return cloud.ClassStatus{Pending: f.classIsPending.Load(), LookupFailed: f.lookupFailed.Load()}
}

func (f *fixture) InstanceTypes(class string) ([]offering.InstanceType, error) {
	if f.classIsPending.Load() {
		return nil, &cloud.ClassNotReadyError{Class: class, Message: "EC2 does not answer"}
	}
	sold := instanceType
	if offerings := f.offerings.Load(); offerings != nil {
		sold.Offerings = *offerings
	}
	return []offering.InstanceType{sold}, nil
}

// fakeScheduler is the scheduler, as the state and the pending pods see it.
type fakeScheduler struct {
	env         *provisioner.Env
	replacement bool
	// assumed is a pod that is being bound to the node that it names, if any is.
	assumed *atomic.Pointer[corev1.Pod]
}

func (s *fakeScheduler) Serves(name string) bool { return name == ours || s.replacement }
func (s *fakeScheduler) Wake([]*corev1.Pod)      {}

func (s *fakeScheduler) Node(name string) (cluster.Node, bool) {
	node, err := s.env.Cache.Nodes.Get(name)
	view := cluster.Node{Node: node, Pods: s.env.Cache.PodsOn(name), Requested: cluster.Resources{}}
	if pod := s.assumed.Load(); pod != nil && pod.Spec.NodeName == name {
		view.Pods = append(view.Pods, pod)
	}
	for _, pod := range view.Pods {
		view.Requested.Add(cluster.Requests(pod), 1)
	}
	return view, err == nil
}

func (s *fakeScheduler) Nodes() map[string]cluster.Node {
	views := map[string]cluster.Node{}
	nodes, _ := s.env.Cache.Nodes.List(labels.Everything())
	for _, node := range nodes {
		if view, exists := s.Node(node.Name); exists {
			views[node.Name] = view
		}
	}
	return views
}

// panicking is the app whose pods make the filters panic.
const panicking = "panicking"

type lenientFilters struct{}

func (lenientFilters) View(pod *corev1.Pod) planner.View {
	if pod.Labels["app"] == panicking {
		panic("a filter is broken")
	}
	return planner.View{Pod: pod, Requests: cluster.Requests(pod)}
}

func (lenientFilters) Screen(_ context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	objections := make([]string, len(nodes))
	for i, node := range nodes {
		if node.Spec.Unschedulable {
			objections[i] = "cordoned"
		} else if !labels.SelectorFromValidatedSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
			objections[i] = "not selected"
		}
	}
	return objections, nil
}

func (lenientFilters) Verify(context.Context, []cluster.Node, []planner.Assignment) ([]planner.Refusal, error) {
	return nil, nil
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) check(holds bool, format string, args ...any) {
	f.Helper()
	if !holds {
		f.Fatalf(format, args...)
	}
}

func (f *fixture) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pending adds unschedulable pods of one CPU each.
func (f *fixture) pending(app string, count int, edits ...func(*corev1.Pod)) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		f.pods++
		name := fmt.Sprintf("%s-%d", app, f.pods)
		pods[i] = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), Labels: map[string]string{"app": app},
				OwnerReferences: []metav1.OwnerReference{{Kind: workload.KindReplicaSet, Name: app, Controller: new(true)}}},
			Spec: corev1.PodSpec{SchedulerName: ours, Containers: []corev1.Container{{
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}}}},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}},
		}
		for _, edit := range edits {
			edit(pods[i])
		}
		f.must(f.kubeClient.Tracker().Add(pods[i]))
		synctest.Wait()
	}
	return pods
}

type store[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func update[T any](f *fixture, client store[T], name string, change func(T)) T {
	f.Helper()
	object, err := client.Get(f.Context(), name, metav1.GetOptions{})
	f.must(err)
	change(object)
	_, err = client.Update(f.Context(), object, metav1.UpdateOptions{})
	f.must(err)
	synctest.Wait()
	return object
}

func (f *fixture) editPool(change func(*karpv1.NodePool)) {
	update(f, f.karpenter.KarpenterV1().NodePools(), "default", func(pool *karpv1.NodePool) { change(pool); pool.Generation++ })
}

func (f *fixture) editClaim(name string, change func(*karpv1.NodeClaim)) *karpv1.NodeClaim {
	return update(f, f.karpenter.KarpenterV1().NodeClaims(), name, change)
}

func (f *fixture) bind(node string, pods ...*corev1.Pod) {
	for _, pod := range pods {
		update(f, f.kubeClient.CoreV1().Pods("default"), pod.Name, func(pod *corev1.Pod) { pod.Spec.NodeName = node })
	}
}

func (f *fixture) remove(pods ...*corev1.Pod) {
	for _, pod := range pods {
		f.must(f.kubeClient.CoreV1().Pods("default").Delete(f.Context(), pod.Name, metav1.DeleteOptions{}))
		synctest.Wait()
	}
}

func (f *fixture) deleteClaim(name string) {
	f.editClaim(name, func(claim *karpv1.NodeClaim) { claim.DeletionTimestamp = new(metav1.Now()) })
}

// launch records Fleet's answer.
func (f *fixture) launch(name, cpu string) *karpv1.NodeClaim {
	return f.editClaim(name, func(claim *karpv1.NodeClaim) {
		maps.Copy(claim.Labels, map[string]string{corev1.LabelInstanceTypeStable: instanceType.Name, corev1.LabelTopologyZone: "zone-1", karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand})
		claim.Status.ProviderID, claim.Status.Capacity, claim.Status.Allocatable = "aws:///"+name, instanceType.Capacity, cpus(cpu)
	})
}

// register launches a claim and adds its node, which has the claim's name and is not Ready.
func (f *fixture) register(name, cpu string) {
	claim := f.launch(name, "4")
	f.must(f.kubeClient.Tracker().Add(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now(), Labels: labels.Merge(claim.Labels, labels.Set{corev1.LabelHostname: name})},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: claim.Spec.Taints},
		Status:     corev1.NodeStatus{Allocatable: cpus(cpu)},
	}))
	synctest.Wait()
}

func (f *fixture) initialize(name string) {
	update(f, f.kubeClient.CoreV1().Nodes(), name, func(node *corev1.Node) {
		node.Labels[karpv1.LabelInitialized] = "true"
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	})
	f.editClaim(name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionInitialized, time.Now()) })
}

func (f *fixture) boot(name string) {
	f.register(name, "4")
	f.initialize(name)
	f.pass(syncPeriod)
}

// running buys a node for new pods, and binds them.
func (f *fixture) running(app string, count int) (*karpv1.NodeClaim, []*corev1.Pod) {
	before := len(f.claims())
	pods := f.pending(app, count)
	f.pass(moment)
	name := f.wantClaims(before + 1)[before].Name
	f.boot(name)
	f.bind(name, pods...)
	f.pass(moment)
	return f.env.Cache.Claim(name), pods
}

// claims lists the claims, oldest first.
func (f *fixture) claims() []*karpv1.NodeClaim {
	return slices.SortedFunc(slices.Values(f.env.Cache.Claims()), func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

func (f *fixture) wantClaims(count int) []*karpv1.NodeClaim {
	f.Helper()
	claims := f.claims()
	f.check(len(claims) == count, "there are %d claims, want %d", len(claims), count)
	return claims
}

// wantStored checks the sum of the counts in an object's annotation.
func (f *fixture) wantStored(object metav1.Object, want int) {
	f.Helper()
	slots, err := slot.Decode(map[string]string{slot.Annotation: object.GetAnnotations()[slot.Annotation]})
	f.must(err)
	for _, s := range slots {
		want -= s.Count
	}
	f.check(want == 0, "%s has the slots %+v", object.GetName(), slots)
}

func (f *fixture) slotsOf(pod *corev1.Pod) *slot.GroupSlots {
	return f.state.PendingPods.Slots().OfGroup(f.state.Key(pod))
}

func (f *fixture) node(name string) *corev1.Node {
	f.Helper()
	node, err := f.env.Cache.Nodes.Get(name)
	f.must(err)
	return node
}

func (f *fixture) wantEvent(name, reason, text string) {
	f.Helper()
	events, err := f.kubeClient.CoreV1().Events("").List(f.Context(), metav1.ListOptions{})
	f.must(err)
	var seen []string
	for _, event := range events.Items {
		if event.InvolvedObject.Name == name && event.Reason == reason && strings.Contains(event.Message, text) {
			return
		}
		seen = append(seen, event.InvolvedObject.Name+": "+event.Message)
	}
	f.Fatalf("%s has no event %s that says %q among %q", name, reason, text, seen)
}
