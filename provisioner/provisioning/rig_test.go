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

// The stories are timed by these settings of the packages state, slots and headroom.
const (
	classTimeout          = 10 * time.Second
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

// machine is all that is on sale.
var machine = offering.InstanceType{
	Name: "m6i.xlarge", Labels: map[string]string{corev1.LabelInstanceTypeStable: "m6i.xlarge"}, Capacity: cpus("4"), Allocatable: cpus("4"),
	Offerings: []offering.Offering{{Zone: "zone-1", CapacityType: offering.OnDemand, Price: 0.192}},
}

// rig runs the state, its three loops and the real planner in virtual time. The story plays the scheduler, the
// cloud and the kubelets, and the filters object to nothing but a cordon.
type rig struct {
	*testing.T
	cloud.Provider
	kubeClient *kubefake.Clientset
	karpenter  *karpfake.Clientset
	// These apply from the next start.
	options      Options
	replacement  bool
	bufferSource *fakeBuffers

	classIsPending atomic.Bool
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
}

type createFault struct {
	err         error
	takesEffect bool
}

func story(t *testing.T, tell func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, kubeClient: kubefake.NewSimpleClientset(), karpenter: karpfake.NewSimpleClientset(), stop: func() {},
			options: Options{BatchIdle: time.Second, BatchMax: 10 * time.Second, Reservation: reservation}}
		r.karpenter.PrependReactor("create", "nodeclaims", r.admitClaim)
		pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default", CreationTimestamp: metav1.Now()}}
		pool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}
		r.must(r.karpenter.Tracker().Add(pool))
		defer func() { r.stop() }()
		r.start()
		tell(r)
	})
}

func (r *rig) admitClaim(action clienttesting.Action) (bool, runtime.Object, error) {
	claim := action.(clienttesting.CreateAction).GetObject().(*karpv1.NodeClaim)
	claim.UID, claim.CreationTimestamp = uuid.NewUUID(), metav1.Now()
	fault := r.createFault.Load()
	if fault == nil {
		return false, nil, nil
	}
	if fault.takesEffect {
		_ = r.karpenter.Tracker().Add(claim) // A repeated request finds it there.
	}
	return true, nil, fault.err
}

// slowClient waits outside the fake, which serves one request at a time.
type slowClient struct {
	*karpfake.Clientset
	rig *rig
}

type slowGroup struct {
	karpclient.KarpenterV1Interface
	rig *rig
}

type slowClaims struct {
	karpclient.NodeClaimInterface
	rig *rig
}

func (c slowClient) KarpenterV1() karpclient.KarpenterV1Interface {
	return slowGroup{c.Clientset.KarpenterV1(), c.rig}
}

func (g slowGroup) NodeClaims() karpclient.NodeClaimInterface {
	return slowClaims{g.KarpenterV1Interface.NodeClaims(), g.rig}
}

func (c slowClaims) Create(ctx context.Context, claim *karpv1.NodeClaim, options metav1.CreateOptions) (*karpv1.NodeClaim, error) {
	select {
	case <-time.After(time.Duration(c.rig.createTime.Load())):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return c.NodeClaimInterface.Create(ctx, claim, options)
}

// start starts a process, after ending the one that runs.
func (r *rig) start() {
	r.stop()
	ctx, cancel := context.WithCancel(r.Context())
	shared := informers.NewSharedInformerFactory(r.kubeClient, 0)
	connection, err := kube.NewCluster(kube.Clients{Kube: r.kubeClient, Karpenter: slowClient{r.karpenter, r}, EventSink: r.kubeClient}, shared)
	r.must(err)
	env := provisioner.NewEnv(connection, r)
	host := &host{env: env, replacement: r.replacement}
	pending := slot.NewPendingPods(slot.Policy{Others: []string{corev1.DefaultSchedulerName}, Wait: slotWait, PreemptionWait: time.Hour}, host, env.Cache.Pods)
	r.must(env.Cache.WatchPods(func(old, pod *corev1.Pod) {
		if pod == nil {
			pending.Forget(old)
		} else {
			pending.Observe(pod)
		}
	}))
	r.env = env
	r.state, err = state.New(env, pending, host, state.Options{Filters: lenientFilters{}})
	r.must(err)
	queue := NewQueue(env.Cache, r.state, r.options)
	r.slots = slots.New(connection, r.state, r, queue, r.options.Reservation)
	r.provisioner = New(connection, r.state, queue, r.slots)
	r.replacer = NewReplacer(r.provisioner.Launcher)
	loops := []func(context.Context){r.state.Run, r.slots.Run, r.provisioner.Run}
	if r.bufferSource != nil {
		controller, err := headroomloop.New(headroomloop.Config{Kube: connection, State: r.state, Buffers: r.bufferSource, Provisioner: r.provisioner, Queue: queue,
			Filters: cpuFilters{source: r.bufferSource}})
		r.must(err)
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
	r.stop = func() {
		cancel()
		running.Wait()
		shared.Shutdown()
		env.Cache.KarpenterInformers.Shutdown()
	}
	synctest.Wait()
}

func (r *rig) Run(context.Context)                     {}
func (r *rig) OnChange(func(string))                   {}
func (r *rig) Observe(*karpv1.NodeClaim, *corev1.Node) {}
func (r *rig) Class(string) cloud.ClassStatus {
	return cloud.ClassStatus{Pending: r.classIsPending.Load()}
}

func (r *rig) InstanceTypes(class string) ([]offering.InstanceType, error) {
	if r.classIsPending.Load() {
		return nil, &cloud.ClassNotReadyError{Class: class, Message: "EC2 does not answer"}
	}
	return []offering.InstanceType{machine}, nil
}

// host is the scheduler, as the state and the pending pods see it.
type host struct {
	env         *provisioner.Env
	replacement bool
}

func (h *host) Serves(name string) bool { return name == ours || h.replacement }
func (h *host) Wake([]*corev1.Pod)      {}

func (h *host) Node(name string) (cluster.Node, bool) {
	node, err := h.env.Cache.Nodes.Get(name)
	view := cluster.Node{Node: node, Pods: h.env.Cache.PodsOn(name), Requested: cluster.Resources{}}
	for _, pod := range view.Pods {
		view.Requested.Add(cluster.Requests(pod), 1)
	}
	return view, err == nil
}

func (h *host) Nodes() map[string]cluster.Node {
	views := map[string]cluster.Node{}
	nodes, _ := h.env.Cache.Nodes.List(labels.Everything())
	for _, node := range nodes {
		if view, exists := h.Node(node.Name); exists {
			views[node.Name] = view
		}
	}
	return views
}

// poison is the app whose pods make the filters panic.
const poison = "poison"

type lenientFilters struct{}

func (lenientFilters) View(pod *corev1.Pod) planner.View {
	if pod.Labels["app"] == poison {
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

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) check(holds bool, format string, args ...any) {
	r.Helper()
	if !holds {
		r.Fatalf(format, args...)
	}
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pending adds unschedulable pods of one CPU each.
func (r *rig) pending(app string, count int, edits ...func(*corev1.Pod)) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		r.pods++
		name := fmt.Sprintf("%s-%d", app, r.pods)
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
		r.must(r.kubeClient.Tracker().Add(pods[i]))
		synctest.Wait()
	}
	return pods
}

type store[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func update[T any](r *rig, client store[T], name string, change func(T)) T {
	r.Helper()
	object, err := client.Get(r.Context(), name, metav1.GetOptions{})
	r.must(err)
	change(object)
	_, err = client.Update(r.Context(), object, metav1.UpdateOptions{})
	r.must(err)
	synctest.Wait()
	return object
}

func (r *rig) editPool(change func(*karpv1.NodePool)) {
	update(r, r.karpenter.KarpenterV1().NodePools(), "default", func(pool *karpv1.NodePool) { change(pool); pool.Generation++ })
}

func (r *rig) editClaim(name string, change func(*karpv1.NodeClaim)) *karpv1.NodeClaim {
	return update(r, r.karpenter.KarpenterV1().NodeClaims(), name, change)
}

func (r *rig) bind(node string, pods ...*corev1.Pod) {
	for _, pod := range pods {
		update(r, r.kubeClient.CoreV1().Pods("default"), pod.Name, func(pod *corev1.Pod) { pod.Spec.NodeName = node })
	}
}

func (r *rig) remove(pods ...*corev1.Pod) {
	for _, pod := range pods {
		r.must(r.kubeClient.CoreV1().Pods("default").Delete(r.Context(), pod.Name, metav1.DeleteOptions{}))
		synctest.Wait()
	}
}

func (r *rig) deleteClaim(name string) {
	r.editClaim(name, func(claim *karpv1.NodeClaim) { claim.DeletionTimestamp = new(metav1.Now()) })
}

// launch records Fleet's answer.
func (r *rig) launch(name, cpu string) *karpv1.NodeClaim {
	return r.editClaim(name, func(claim *karpv1.NodeClaim) {
		maps.Copy(claim.Labels, map[string]string{corev1.LabelInstanceTypeStable: machine.Name, corev1.LabelTopologyZone: "zone-1", karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand})
		claim.Status.ProviderID, claim.Status.Capacity, claim.Status.Allocatable = "aws:///"+name, machine.Capacity, cpus(cpu)
	})
}

// register launches a claim and adds its node, which has the claim's name and is not Ready.
func (r *rig) register(name, cpu string) {
	claim := r.launch(name, "4")
	r.must(r.kubeClient.Tracker().Add(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now(), Labels: labels.Merge(claim.Labels, labels.Set{corev1.LabelHostname: name})},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: claim.Spec.Taints},
		Status:     corev1.NodeStatus{Allocatable: cpus(cpu)},
	}))
	synctest.Wait()
}

func (r *rig) initialize(name string) {
	update(r, r.kubeClient.CoreV1().Nodes(), name, func(node *corev1.Node) {
		node.Labels[karpv1.LabelInitialized] = "true"
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	})
	r.editClaim(name, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionInitialized, time.Now()) })
}

func (r *rig) boot(name string) {
	r.register(name, "4")
	r.initialize(name)
	r.pass(syncPeriod)
}

// running buys a node for new pods, and binds them.
func (r *rig) running(app string, count int) (*karpv1.NodeClaim, []*corev1.Pod) {
	before := len(r.claims())
	pods := r.pending(app, count)
	r.pass(moment)
	name := r.wantClaims(before + 1)[before].Name
	r.boot(name)
	r.bind(name, pods...)
	r.pass(moment)
	return r.env.Cache.Claim(name), pods
}

// claims lists the claims, oldest first.
func (r *rig) claims() []*karpv1.NodeClaim {
	return slices.SortedFunc(slices.Values(r.env.Cache.Claims()), func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

func (r *rig) wantClaims(count int) []*karpv1.NodeClaim {
	r.Helper()
	claims := r.claims()
	r.check(len(claims) == count, "there are %d claims, want %d", len(claims), count)
	return claims
}

// wantStored checks the sum of the counts in an object's annotation.
func (r *rig) wantStored(object metav1.Object, want int) {
	r.Helper()
	slots, err := slot.Decode(map[string]string{slot.Annotation: object.GetAnnotations()[slot.Annotation]})
	r.must(err)
	for _, s := range slots {
		want -= s.Count
	}
	r.check(want == 0, "%s has the slots %+v", object.GetName(), slots)
}

func (r *rig) slotsOf(pod *corev1.Pod) *slot.GroupSlots {
	return r.state.PendingPods.Slots().OfGroup(r.state.Key(pod))
}

func (r *rig) node(name string) *corev1.Node {
	r.Helper()
	node, err := r.env.Cache.Nodes.Get(name)
	r.must(err)
	return node
}

func (r *rig) wantEvent(name, reason, text string) {
	r.Helper()
	events, err := r.kubeClient.CoreV1().Events("").List(r.Context(), metav1.ListOptions{})
	r.must(err)
	var seen []string
	for _, event := range events.Items {
		if event.InvolvedObject.Name == name && event.Reason == reason && strings.Contains(event.Message, text) {
			return
		}
		seen = append(seen, event.InvolvedObject.Name+": "+event.Message)
	}
	r.Fatalf("%s has no event %s that says %q among %q", name, reason, text, seen)
}
