// Package fake runs the provisioner's loops against a cluster and a cloud in memory, in virtual time.
package fake

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/interruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/lifecycle"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/nodepool"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/staticpool"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/termination"
)

const (
	// usualLag keeps every cache behind the API server, as a real one is.
	usualLag = 30 * time.Millisecond
	// Moment is long enough for the loops to do all that is not on a timer.
	Moment = 2 * time.Second
)

var errDead = errors.New("the process is dead")

// ErrReplyLost fails a request after it has taken effect, if the function given to Intercept returns it.
var ErrReplyLost = errors.New("the reply was lost")

// World is a cluster, a cloud, and the process that runs the loops.
type World struct {
	*testing.T
	Cloud *Cloud
	Room  *Room
	// Options and WatchesDevices apply from the next start.
	Options        disruption.Options
	WatchesDevices bool
	// MoreLoops, if set, is called at each start, before the informers run. It returns further loops for the process.
	MoreLoops func(*provisioner.Env) []func(context.Context)
	// Env, Pools and Executor are those of the running process, and Process ends with that process.
	Env      *provisioner.Env
	Pools    *nodepool.Controller
	Executor *disruption.Executor
	Process  context.Context

	api           *api
	stop          func()
	evictionDelay atomic.Int64

	mu        sync.Mutex
	lags      map[string]time.Duration
	intercept func(clienttesting.Action) error
	writes    int
	crashAt   int
}

// Run runs a test in virtual time, which starts at midnight UTC on Saturday 1 January 2000.
// The test calls Start once it has created its objects.
func Run(t *testing.T, test func(w *World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &World{T: t, api: newAPI(), lags: map[string]time.Duration{}, stop: func() {}}
		w.Cloud, w.Room = newCloud(w), &Room{world: w}
		defer w.Stop()
		w.endPods()
		test(w)
	})
}

// Start starts a process, after killing the one that runs.
func (w *World) Start() {
	w.Helper()
	w.Stop()
	ctx, cancel := context.WithCancel(w.Context())
	kubeClient, karpenter := &kubefake.Clientset{}, &karpfake.Clientset{}
	w.connect(ctx, cancel, &kubeClient.Fake)
	w.connect(ctx, cancel, &karpenter.Fake)
	shared := informers.NewSharedInformerFactory(kubeClient, 0)
	connection, err := kube.NewCluster(kube.Clients{Kube: slowClient{kubeClient, w}, Karpenter: karpenter, EventSink: kubeClient}, shared)
	w.Must(err)
	if w.WatchesDevices {
		w.Must(connection.Cache.UseDevices(shared, false))
	}
	env := provisioner.NewEnv(connection, w.Cloud)

	pools, poolsErr := nodepool.New(env, nodepool.Options{StaticCapacity: w.Options.StaticCapacity})
	claims, claimsErr := lifecycle.New(env, pools, annotator{env})
	disrupter, disrupterErr := disruption.New(env, w.Room, w.Options)
	terminator, terminatorErr := termination.New(env, w.Room, disrupter.Surge())
	w.Must(errors.Join(poolsErr, claimsErr, terminatorErr, disrupterErr))
	w.Env, w.Pools, w.Executor, w.Process = env, pools, disrupter.Executor(), ctx
	loops := []func(context.Context){pools.Run, claims.Run, terminator.Run, disrupter.Run}
	if w.Options.StaticCapacity {
		scaler, err := staticpool.New(env, w.Room)
		w.Must(err)
		loops = append(loops, scaler.Run)
	}

	if w.MoreLoops != nil {
		loops = append(loops, w.MoreLoops(env)...)
	}
	var running sync.WaitGroup
	w.stop = func() {
		cancel()
		running.Wait()
		shared.Shutdown()
		env.Cache.KarpenterInformers.Shutdown()
		env.Cache.Optional.Kube.Shutdown()
	}
	shared.Start(ctx.Done())
	env.Start(ctx)
	// Left to poll, the wait for the caches would take 100 ms in some runs and no time in others.
	synctest.Wait()
	env.Cache.WaitForSync(ctx)
	synctest.Wait()
	for _, run := range append(loops, lifecycle.NewCollector(env).Run, interruption.New(env).Run) {
		running.Go(func() { run(ctx) })
	}
}

// Stop kills the process: nothing that it does from now on has any effect.
func (w *World) Stop() { w.stop() }

func (w *World) connect(ctx context.Context, kill func(), client *clienttesting.Fake) {
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		w.mu.Lock()
		if verb := action.GetVerb(); verb != "get" && verb != "list" && action.GetResource().Resource != "events" && ctx.Err() == nil {
			if w.writes++; w.writes == w.crashAt {
				kill()
			}
		}
		intercept := w.intercept
		w.mu.Unlock()
		if ctx.Err() != nil {
			return true, nil, errDead
		}
		if intercept != nil {
			if err := intercept(action); errors.Is(err, ErrReplyLost) {
				_, _ = w.api.serve(action)
				return true, nil, err
			} else if err != nil {
				return true, nil, err
			}
		}
		object, err := w.api.serve(action)
		return true, object, err
	})
	client.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		watcher, err := w.api.watch(action, func(resource string) time.Duration {
			w.mu.Lock()
			defer w.mu.Unlock()
			return usualLag + w.lags[resource]
		})
		return true, watcher, err
	})
}

// Lag makes the cache of a resource fall further behind.
func (w *World) Lag(resource string, lag time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lags[resource] = lag
}

// Intercept sees each of the process's requests before the API server does, and may fail it.
func (w *World) Intercept(intercept func(clienttesting.Action) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.intercept = intercept
}

// Writes counts the requests that change something other than events.
func (w *World) Writes() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes
}

// CrashBefore kills the process just before its nth write from now, and returns a function that
// reports whether it came to that.
func (w *World) CrashBefore(n int) (crashed func() bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := w.writes + n
	w.crashAt = at
	return func() bool { return w.Writes() >= at }
}

// Pass lets time pass.
func (w *World) Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Within lets time pass until the condition holds, and ends the test if it does not in time.
func (w *World) Within(limit time.Duration, what string, holds func() bool) {
	w.Helper()
	start := time.Now()
	for synctest.Wait(); !holds(); w.Pass(min(max(time.Since(start)/100, 10*time.Millisecond), time.Second)) {
		if time.Since(start) > limit {
			w.Fatalf("not within %s: %s\nevents:\n%s", limit, what, strings.Join(w.events("", ""), "\n"))
		}
	}
}

// Check ends the test unless the condition holds.
func (w *World) Check(holds bool, format string, args ...any) {
	w.Helper()
	if !holds {
		w.Logf("events:\n%s", strings.Join(w.events("", ""), "\n"))
		w.Fatalf(format, args...)
	}
}

// Must ends the test on an error.
func (w *World) Must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// WantEvent ends the test unless the named object has an event of this reason that holds the text.
func (w *World) WantEvent(name, reason, text string) {
	w.Helper()
	found := slices.ContainsFunc(w.events(name, reason), func(event string) bool { return strings.Contains(event, text) })
	w.Check(found, "%s has no event %s that says %q", name, reason, text)
}

// WantInstances ends the test unless so many instances have been launched, and so many still run.
func (w *World) WantInstances(launched, running int) {
	w.Helper()
	gotLaunched, gotRunning := w.Cloud.Counts()
	w.Check(gotLaunched == launched && gotRunning == running, "%d instances launched and %d running, want %d and %d", gotLaunched, gotRunning, launched, running)
}

func (w *World) events(name, reason string) []string {
	var found []string
	for _, event := range List[*corev1.Event](w) {
		if name == "" || event.InvolvedObject.Name == name && event.Reason == reason {
			found = append(found, strings.Join([]string{event.FirstTimestamp.UTC().Format(time.TimeOnly), event.InvolvedObject.Name, event.Reason, event.Message}, " "))
		}
	}
	slices.Sort(found)
	return found
}

// Add stores a new object and returns it.
func Add[T kube.Object](w *World, object T, changes ...func(T)) T {
	w.Helper()
	for _, change := range changes {
		change(object)
	}
	w.Must(w.api.create(object))
	return object
}

// Now returns an object as it is stored now, or nil if it is gone.
func Now[T kube.Object](w *World, object T) T {
	_, resource := kindOf(object)
	stored, _ := w.api.tracker.Get(resource, object.GetNamespace(), object.GetName())
	found, _ := stored.(T)
	return found
}

// List returns all objects of a kind.
func List[T kube.Object](w *World) []T { return list[T](w.api) }

// Edit changes the stored version of an object.
func Edit[T kube.Object](w *World, object T, change func(T)) {
	w.Helper()
	w.Must(edit(w, object, change))
}

func edit[T kube.Object](w *World, object T, change func(T)) error {
	_, resource := kindOf(object)
	_, err := w.api.update(resource, object.GetNamespace(), object.GetName(), func(stored kube.Object) (kube.Object, error) {
		change(stored.(T))
		return stored, nil
	})
	return err
}

// Delete deletes an object as a user would.
func (w *World) Delete(object kube.Object) {
	w.Helper()
	_, resource := kindOf(object)
	w.Must(w.api.delete(resource, object.GetNamespace(), object.GetName(), metav1.DeleteOptions{}, false))
}

// Removal says how a pod was told to end. Its time is zero if it has not been.
func (w *World) Removal(pod *corev1.Pod) Removal {
	w.api.mu.Lock()
	defer w.api.mu.Unlock()
	return w.api.removals[pod.Name]
}

// endPods plays the kubelets, whose pods take all of their grace period to end.
func (w *World) endPods() {
	_, pods := kindOf(&corev1.Pod{})
	changes, err := w.api.tracker.Watch(pods, metav1.NamespaceAll)
	w.Must(err)
	context.AfterFunc(w.Context(), changes.Stop)
	go func() {
		for change := range changes.ResultChan() {
			if pod := change.Object.(*corev1.Pod); change.Type == watch.Modified && pod.DeletionTimestamp != nil {
				time.AfterFunc(time.Until(pod.DeletionTimestamp.Time), func() {
					if provisioner.NodeReady(Now(w, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}})) {
						// The pod may have gone by an earlier timer.
						_ = edit(w, pod, func(pod *corev1.Pod) { pod.DeletionGracePeriodSeconds = new(int64(0)) })
					}
				})
			}
		}
	}()
}
