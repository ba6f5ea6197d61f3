package kube

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	byController = "karpenter-scheduler/controller"
	// evictionsRemembered is longer than the cache of pods takes to show an eviction.
	evictionsRemembered = time.Minute
	// growthRemembered reaches further back than any time that consolidation asks GrownSince about.
	growthRemembered = 2 * time.Hour
	// failingEvery is how often the failing workloads are counted at most.
	failingEvery = time.Second
)

// Workloads gives package workload the cluster's caches. It is safe for concurrent use.
type Workloads struct {
	cache                                                   *Cache
	writer                                                  *Writer
	replicaSets, statefulSets, replicationControllers, jobs cache.SharedIndexInformer
	volumes                                                 cluster.Listers
	namespaces                                              corelisters.NamespaceLister

	// beforeResize maps the UID of a resized pod to the pod as it was.
	beforeResize sync.Map
	// evicted has the UIDs of pods whose eviction has been asked for, and grown when each workload last scaled up.
	evicted, grown *utilcache.Expiring
	// evicting makes checking the brake and noting an eviction one step.
	evicting reconcile.Mutex

	mu        sync.Mutex
	records   evictionRecords
	failing   []workload.ID
	failingAt time.Time
}

func newWorkloads(cached *Cache, writer *Writer) (*Workloads, error) {
	apps, core := cached.Informers.Apps().V1(), cached.Informers.Core().V1()
	w := &Workloads{cache: cached, writer: writer, evicted: utilcache.NewExpiring(), grown: utilcache.NewExpiring(),
		replicaSets:            apps.ReplicaSets().Informer(),
		statefulSets:           apps.StatefulSets().Informer(),
		replicationControllers: core.ReplicationControllers().Informer(),
		volumes:                cluster.Listers{VolumeClaims: core.PersistentVolumeClaims().Lister(), Volumes: core.PersistentVolumes().Lister()},
		namespaces:             core.Namespaces().Lister(),
		// A scheduler's own roles do not cover Jobs. Without the right to read them, no Job's pod is moved by its podFailurePolicy.
		jobs: cached.Optional.Kube.Batch().V1().Jobs().Informer(),
	}
	return w, errors.Join(
		cached.Optional.Register("jobs", w.jobs),
		w.jobs.SetTransform(trimJob),
		cached.pods.AddIndexers(cache.Indexers{byController: indexBy(func(pod *corev1.Pod) string { return string(workload.ControllerID(pod)) })}),
		w.replicaSets.AddIndexers(cache.Indexers{byController: indexBy(func(set *appsv1.ReplicaSet) string { return string(workload.ControllerID(set)) })}),
		cached.WatchPods(w.podChanged),
		watchGrowth(w, w.replicaSets, workload.FromReplicaSet),
		watchGrowth(w, w.statefulSets, workload.FromStatefulSet),
		watchGrowth(w, w.replicationControllers, workload.FromReplicationController),
		watchGrowth(w, w.jobs, workload.FromJob),
	)
}

// trimJob drops the bulk of each Job, since clusters keep finished ones by the thousand.
func trimJob(object any) (any, error) {
	if job, ok := object.(*batchv1.Job); ok {
		job.ManagedFields, job.Annotations = nil, nil
		if workload.FromJob(job).Replicas == 0 {
			job.Spec.Template = corev1.PodTemplateSpec{}
		}
	}
	return object, nil
}

func watchGrowth[T any](w *Workloads, informer cache.SharedInformer, read func(*T) *workload.Controller) error {
	return Watch(informer, func(old, current *T) {
		if old == nil || current == nil {
			return
		}
		if c := read(current); c.Scale() > read(old).Scale() {
			w.grown.Set(c.Workload(), time.Now(), growthRemembered)
		}
	})
}

func (w *Workloads) podChanged(old, pod *corev1.Pod) {
	switch {
	case old == nil:
	case pod == nil || pod.UID != old.UID:
		w.beforeResize.Delete(old.UID)
	case workload.Resized(old, pod):
		w.beforeResize.LoadOrStore(old.UID, old)
	}
}

// View returns the workloads as they are now.
func (w *Workloads) View() *workload.View {
	w.mu.Lock()
	defer w.mu.Unlock()
	annotations := map[types.UID]string{}
	for _, pool := range w.cache.Pools() {
		annotations[pool.UID] = w.writer.NewestPool(pool).Annotations[workload.Annotation]
	}
	if w.records.read(annotations, w.writer.endedRecords) {
		w.failingAt = time.Time{}
	}
	view := workload.View{Source: workloadSource{w}, Now: time.Now(), Records: w.records.all}
	if view.Now.Sub(w.failingAt) >= failingEvery {
		counting := view
		w.failing, w.failingAt = counting.FailingWorkloads(), view.Now
	}
	view.Failing = w.failing
	return &view
}

// Of is View().Of, without the work of making a view.
func (w *Workloads) Of(pod *corev1.Pod) workload.ID {
	return (&workload.View{Source: workloadSource{w}}).Of(pod)
}

// TopOwner returns the kind and name of what a pod belongs to, as people would name it: the controller of its
// controller, such as a Deployment or a CronJob, if there is one, and else its own. They are "" for a pod without one.
func (w *Workloads) TopOwner(pod *corev1.Pod) (kind, name string) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return "", ""
	}
	var informer cache.SharedInformer
	switch owner.Kind {
	case workload.KindReplicaSet:
		informer = w.replicaSets
	case workload.KindStatefulSet:
		informer = w.statefulSets
	case workload.KindReplicationController:
		informer = w.replicationControllers
	case workload.KindJob:
		informer = w.jobs
	default:
		return owner.Kind, owner.Name
	}
	// Another API group may have a kind of the same name, so the UID must match too.
	if object, exists, _ := informer.GetStore().GetByKey(pod.Namespace + "/" + owner.Name); exists && object.(metav1.Object).GetUID() == owner.UID {
		owner = cmp.Or(metav1.GetControllerOfNoCopy(object.(metav1.Object)), owner)
	}
	return owner.Kind, owner.Name
}

// BeginEviction checks the brake and, if that lets the pods go together, counts them as evicted at once. So drains
// that run side by side share each workload's limit.
//
// A pod may count as evicted already, after a request that failed in doubt. That holds back other pods, but the pod itself
// is judged as if the request had no effect, since only then does another one matter.
func (w *Workloads) BeginEviction(drain workload.Drain, pods ...*corev1.Pod) error {
	w.evicting.Lock()
	defer w.evicting.Unlock()
	view := w.View()
	view.Source = beforeEviction{view.Source, pods}
	if err := view.BrakeTogether(pods, drain); err != nil {
		return err
	}
	for _, pod := range pods {
		w.evicted.Set(pod.UID, nil, evictionsRemembered)
	}
	return nil
}

// beforeEviction is a source in which some pods do not count as evicted, unless they are known to be terminating.
type beforeEviction struct {
	workload.Source
	pods []*corev1.Pod
}

func (s beforeEviction) Evicted(pod *corev1.Pod) bool {
	return s.Source.Evicted(pod) && !slices.ContainsFunc(s.pods, func(own *corev1.Pod) bool { return own.UID == pod.UID && own.DeletionTimestamp == nil })
}

// EvictionRefused takes back BeginEviction.
func (w *Workloads) EvictionRefused(pod *corev1.Pod) { w.evicted.Delete(pod.UID) }

// GrownSince reports whether the pod's workload has been scaled up since the given time, if its controller is one that is read.
func (w *Workloads) GrownSince(pod *corev1.Pod, since time.Time) (grown, known bool) {
	controller := workloadSource{w}.Controller(workload.ControllerID(pod))
	if controller == nil {
		return false, false
	}
	at, ever := w.grown.Get(controller.Workload())
	return ever && !at.(time.Time).Before(since), true
}

// workloadSource implements workload.Source.
type workloadSource struct{ *Workloads }

func (s workloadSource) Controller(id workload.ID) *workload.Controller {
	namespace, rest, _ := strings.Cut(string(id), "/")
	kind, name, _ := strings.Cut(rest, "/")
	return s.inNamespace(namespace, s.controller(namespace, kind, name))
}

// inNamespace takes a controller's replicas away if its namespace is being deleted. Kubernetes deletes the pods first, and
// lets no new one be created, so the workload would seem to fail for as long as any pod takes to end.
func (s workloadSource) inNamespace(name string, controller *workload.Controller) *workload.Controller {
	if namespace, err := s.namespaces.Get(name); controller != nil && err == nil && namespace.DeletionTimestamp != nil {
		controller.Replicas, controller.ParentReplicas = 0, 0
	}
	return controller
}

func (s workloadSource) controller(namespace, kind, name string) *workload.Controller {
	switch key := namespace + "/" + name; kind {
	case workload.KindReplicaSet:
		return readController(s.replicaSets, key, workload.FromReplicaSet)
	case workload.KindStatefulSet:
		return readController(s.statefulSets, key, workload.FromStatefulSet)
	case workload.KindReplicationController:
		return readController(s.replicationControllers, key, workload.FromReplicationController)
	case workload.KindJob:
		return readController(s.jobs, key, workload.FromJob)
	}
	return nil
}

func readController[T any](informer cache.SharedInformer, key string, read func(*T) *workload.Controller) *workload.Controller {
	if object, exists, _ := informer.GetStore().GetByKey(key); exists { // Stores return no errors.
		return read(object.(*T))
	}
	return nil
}

func (s workloadSource) ReplicaSets(parent workload.ID) (controllers []*workload.Controller) {
	for _, set := range lookUp[appsv1.ReplicaSet](s.replicaSets, byController, string(parent)) {
		controllers = append(controllers, s.inNamespace(set.Namespace, workload.FromReplicaSet(set)))
	}
	return controllers
}

func (s workloadSource) Pods(controller workload.ID) []*corev1.Pod {
	return lookUp[corev1.Pod](s.cache.pods, byController, string(controller))
}

func (s workloadSource) PDBs(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
	return s.cache.pdbsFor(pod)
}

func (s workloadSource) BeforeResize(pod *corev1.Pod) *corev1.Pod {
	if before, resized := s.beforeResize.Load(pod.UID); resized {
		return before.(*corev1.Pod)
	}
	return nil
}

func (s workloadSource) MayBePinnedAgainstSpread(pod *corev1.Pod) bool {
	return s.volumes.MayBePinnedAgainstSpread(pod)
}

func (s workloadSource) Evicted(pod *corev1.Pod) bool {
	_, evicted := s.evicted.Get(pod.UID)
	return evicted
}
