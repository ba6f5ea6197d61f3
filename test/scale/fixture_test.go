package scale

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/consolidation"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/slots"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

var catalogue = sync.OnceValue(builtin.Catalog)

// fixture is the real provisioner, disruption executor, search, filters and scheduler's cache around a cluster that is
// too large for the sandbox. The API server is a fake in which nothing is launched, bound or deleted.
type fixture struct {
	*testing.B
	env          *provisioner.Env
	pendingPods  *slot.PendingPods
	executor     *disruption.Executor
	consolidator *consolidation.Controller

	kubeClient *kubefake.Clientset
	karpenter  *karpfake.Clientset
	podEvents  *watch.FakeWatcher
	pool       *karpv1.NodePool
	born       metav1.Time
	serial     int
	// stored counts the pods of the slots that the API server has been told of.
	stored atomic.Int64
}

func newFixture(b *testing.B, nodes int, meanMilliCPU int64) *fixture {
	klog.SetLogger(logr.Discard())
	// A fake watch panics when its informer is this many events behind, and the write is then lost.
	watch.DefaultChanSize = 1 << 14
	s := &fixture{B: b, kubeClient: kubefake.NewSimpleClientset(), karpenter: karpfake.NewSimpleClientset(), podEvents: watch.NewFake(),
		pool: &karpv1.NodePool{}, born: metav1.NewTime(time.Now().Add(-30 * time.Minute))}
	must(b, yaml.UnmarshalStrict(fmt.Appendf(nil, poolManifest, `"4", "8", "16"`), s.pool))
	must(b, s.karpenter.Tracker().Add(s.pool))
	s.serve(s.populate(nodes, services("service", nodes*podsPerNode, meanMilliCPU)))
	s.start()
	runtime.GC()
	return s
}

// populate deals the pods out in turn, which keeps to their spreads, and returns them.
func (s *fixture) populate(count int, all []service) (pods []corev1.Pod) {
	nodes, room := make([]*corev1.Node, count), make([]cluster.Resources, count)
	bind := func(pod *corev1.Pod, n int) {
		pod.Spec.NodeName = nodes[n].Name
		room[n].Add(cluster.Requests(pod), -1)
		pods = append(pods, *pod)
	}
	for _, agent := range agents {
		set := agent.daemonSet()
		set.UID = types.UID(agent.name)
		must(s.B, s.kubeClient.Tracker().Add(set))
	}
	for n := range nodes {
		nodes[n], room[n] = s.addNode(n), cluster.Resources{}
		for name, quantity := range nodes[n].Status.Allocatable {
			room[n][name] = cluster.Amount(name, quantity)
		}
		for _, agent := range agents {
			bind(s.newPod(agent, "DaemonSet"), n)
		}
	}
	// The large go first, so that the small fill the gaps.
	all = slices.SortedStableFunc(slices.Values(all), func(a, b service) int { return int(b.milliCPU - a.milliCPU) })
	turn := 0
	for _, service := range all {
		for range service.replicas {
			for tried := 0; room[turn%count][corev1.ResourceCPU] < service.milliCPU || room[turn%count][corev1.ResourceMemory] < service.mebibytes<<20; turn++ {
				if tried++; tried > count {
					s.Fatalf("no node has room for a pod of %s", service.name)
				}
			}
			bind(s.newPod(service, "ReplicaSet"), turn%count)
			turn++
		}
		if service.budgeted {
			budget := service.budget()
			budget.Status.DisruptionsAllowed = int32(service.replicas+4) / 5
			must(s.B, s.kubeClient.Tracker().Add(budget))
		}
	}
	return pods
}

func (s *fixture) addNode(n int) *corev1.Node {
	sold := catalogue().InstanceTypes
	machine := &sold[slices.IndexFunc(sold, func(t offering.InstanceType) bool { return t.Name == "m6a.4xlarge" })]
	name := fmt.Sprintf("node-%04d", n)
	node := planner.ExpectedNode(name, map[string]string{karpv1.LabelNodePool: s.pool.Name}, nil, machine,
		offering.Offering{Zone: catalogue().Zones[n%3], CapacityType: offering.OnDemand})
	node.UID, node.CreationTimestamp, node.Spec.ProviderID = uuid.NewUUID(), s.born, "aws:///zone/i-"+name
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: s.born, Labels: maps.Clone(node.Labels)}}
	claim.Spec.NodeClassRef = s.pool.Spec.Template.Spec.NodeClassRef
	claim.Status.ProviderID, claim.Status.NodeName, claim.Status.Capacity = node.Spec.ProviderID, name, machine.Capacity
	for _, step := range []string{karpv1.ConditionLaunched, karpv1.ConditionRegistered, karpv1.ConditionInitialized} {
		condition.SetTrue(claim, step, s.born.Time)
	}
	must(s.B, errors.Join(s.kubeClient.Tracker().Add(node), s.karpenter.Tracker().Add(claim)))
	return node
}

// newPod returns a pod that runs, and shares no memory with another, as one from the API server does.
func (s *fixture) newPod(of service, ownerKind string) *corev1.Pod {
	s.serial++
	template := of.template()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.UID, pod.CreationTimestamp = of.namespace, fmt.Sprint(of.name, "-", s.serial), uuid.NewUUID(), s.born
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: of.name, UID: types.UID(of.name), Controller: new(true)}}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	return pod
}

// serve keeps the pods out of the fake's store, which would copy them all for each list.
func (s *fixture) serve(pods []corev1.Pod) {
	s.kubeClient.PrependReactor("list", "pods", func(action clienttesting.Action) (bool, apiruntime.Object, error) {
		node, ofOne := action.(clienttesting.ListAction).GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName")
		list := &corev1.PodList{}
		if !ofOne {
			list.Items, pods = pods, nil
		}
		for _, pod := range s.env.Cache.PodsOn(node) {
			list.Items = append(list.Items, *pod)
		}
		return true, list, nil
	})
	s.kubeClient.PrependWatchReactor("pods", clienttesting.DefaultWatchReactor(s.podEvents, nil))
	s.kubeClient.PrependReactor("*", "events", func(clienttesting.Action) (bool, apiruntime.Object, error) { return true, &corev1.Event{}, nil })
	s.karpenter.PrependReactor("create", "nodeclaims", func(action clienttesting.Action) (bool, apiruntime.Object, error) {
		claim := action.(clienttesting.CreateAction).GetObject().(*karpv1.NodeClaim)
		claim.UID, claim.CreationTimestamp = uuid.NewUUID(), metav1.Now()
		return false, nil, nil
	})
	s.karpenter.PrependReactor("delete", "nodeclaims", func(clienttesting.Action) (bool, apiruntime.Object, error) { return true, nil, nil })
}

// start returns once the caches are full and the provisioner is at work.
func (s *fixture) start() {
	ctx := s.Context()
	shared := informers.NewSharedInformerFactory(s.kubeClient, 0)
	must(s.B, shared.Core().V1().Pods().Informer().SetTransform(scheduler.SharingAmongReplicas()))
	connection, err := kube.NewCluster(kube.Clients{Kube: s.kubeClient, Karpenter: s.karpenter, EventSink: s.kubeClient}, shared)
	must(s.B, err)
	env := provisioner.NewEnv(connection, shop{})
	s.env, s.pendingPods = env, slot.NewPendingPods(slot.Policy{Wait: 2 * time.Minute, PreemptionWait: 5 * time.Minute}, idleScheduler{}, env.Cache.Pods)
	schedulermetrics.Register()
	reader, cache := scheduler.TrackCache(schedulercache.New(ctx, nil, false, false))
	must(s.B, errors.Join(
		env.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) { s.stored.Add(slotsOn(claim) - slotsOn(old)) }),
		env.Cache.WatchNodes(func(old, node *corev1.Node) {
			if old == nil {
				cache.AddNode(logr.Discard(), node)
			} else {
				cache.UpdateNode(logr.Discard(), old, node)
			}
		}),
		env.Cache.WatchPods(func(old, pod *corev1.Pod) {
			if pod == nil {
				s.pendingPods.Forget(old)
				return
			}
			if s.pendingPods.Observe(pod); pod.Spec.NodeName != "" {
				_ = cache.AddPod(logr.Discard(), pod) // It fails only for a pod that it has.
			}
		})))
	filters := func() planner.Filters {
		f, err := simulator.New(ctx, simulator.Config{Informers: shared, Client: s.kubeClient})
		must(s.B, err)
		return f
	}
	nodes, err := state.New(env, s.pendingPods, reader, state.Options{Filters: filters()})
	must(s.B, err)
	queue := provisioning.NewQueue(env.Cache, nodes, provisioning.Options{BatchIdle: time.Second, BatchMax: 10 * time.Second})
	slotController := slots.New(env.Cluster, nodes, env.Cloud, queue, 0)
	provisioningLoop := provisioning.New(env.Cluster, nodes, queue, slotController)
	replacer := provisioning.NewReplacer(provisioningLoop.Launcher)
	disrupter, err := disruption.New(env, replacer.Room(), disruption.Options{})
	must(s.B, err)
	s.executor = disrupter.Executor()
	s.consolidator, err = consolidation.New(consolidation.Reader{Env: env, State: nodes, Disrupter: disrupter, Filters: filters()}, replacer, slotController, consolidation.Options{})
	must(s.B, err)

	shared.Start(ctx.Done())
	env.Start(ctx)
	env.Cache.WaitForSync(ctx)
	s.await("the scheduler's cache to fill", func() bool {
		pods, err := cache.PodCount()
		return err == nil && pods == len(shared.Core().V1().Pods().Informer().GetStore().ListKeys())
	})
	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	running.Go(func() { nodes.Run(ctx) })
	running.Go(func() { slotController.Run(ctx) })
	running.Go(func() { provisioningLoop.Run(ctx) })
	running.Go(func() { s.pendingPods.Run(ctx) })
	<-s.pendingPods.Published()
	// A leader reads every pod once as it starts, for its first consolidation pass.
	_, err = nodes.Snapshot(ctx)
	must(s.B, err)
}

func (s *fixture) await(what string, holds func() bool) {
	s.Helper()
	await(s.B, what, 5*time.Minute, 20*time.Millisecond, holds)
}

func await(b *testing.B, what string, patience, pause time.Duration, holds func() bool) {
	b.Helper()
	for began := time.Now(); !holds(); time.Sleep(pause) {
		if time.Since(began) > patience {
			b.Fatalf("waited %s for %s", patience, what)
		}
	}
}

func slotsOn(claim *karpv1.NodeClaim) (pods int64) {
	if claim == nil {
		return 0
	}
	slots, _ := slot.Decode(claim.Annotations) // Slots that cannot be read are awaited in vain.
	for _, held := range slots {
		pods += int64(held.Count)
	}
	return pods
}

func (s *fixture) openSlots() (pods int) {
	for _, group := range s.pendingPods.Slots().Groups {
		pods += group.Open
	}
	return pods
}

// withdraw takes pending pods away again, with the claims and the slots that they were given.
func (s *fixture) withdraw(pods []*corev1.Pod) {
	for _, pod := range pods {
		s.podEvents.Delete(pod)
	}
	s.await("the slots to be released", func() bool { return len(s.pendingPods.Slots().Groups) == 0 })
	s.await("the slots to be removed from the claims", func() bool { return s.stored.Load() == 0 })
	for _, claim := range s.env.Cache.Claims() {
		if claim.Status.ProviderID == "" {
			must(s.B, s.karpenter.Tracker().Delete(karpv1.SchemeGroupVersion.WithResource("nodeclaims"), "", claim.Name))
			s.await("a claim to go", func() bool { return s.env.Cache.Claim(claim.Name) == nil })
		}
	}
}

// shop sells the built-in catalogue, and launches nothing.
type shop struct{ cloud.Provider }

func (shop) OnChange(func(string))                   {}
func (shop) Observe(*karpv1.NodeClaim, *corev1.Node) {}
func (shop) Class(string) cloud.ClassStatus          { return cloud.ClassStatus{Exists: true, Ready: true} }

func (shop) DefaultSchedulerScoring() cluster.ResourceScoring { return cluster.ResourceScoring{} }

func (shop) InstanceTypes(string) ([]offering.InstanceType, error) {
	return catalogue().InstanceTypes, nil
}

type idleScheduler struct{}

func (idleScheduler) Serves(name string) bool          { return name == scheduler.SchedulerName }
func (idleScheduler) Node(string) (cluster.Node, bool) { return cluster.Node{}, false }
func (idleScheduler) Wake([]*corev1.Pod)               {}
