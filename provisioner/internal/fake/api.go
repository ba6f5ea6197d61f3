package fake

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	karpscheme "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/scheme"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

var scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(errors.Join(kubescheme.AddToScheme(scheme), karpscheme.AddToScheme(scheme)))
	// The tracker panics if a watcher falls this far behind.
	watch.DefaultChanSize = 10000
	klog.SetLogger(logr.Discard())
}

// api adds to client-go's fake what the loops rely on in an API server: resource versions,
// finalizers, graceful deletion, eviction, and watches that lag.
type api struct {
	tracker clienttesting.ObjectTracker

	mu       sync.Mutex
	version  int
	removals map[string]Removal
}

// Removal is how a pod came to be terminating.
type Removal struct {
	At      time.Time
	Evicted bool
	Grace   time.Duration
}

func newAPI() *api {
	return &api{
		tracker:  clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder()),
		removals: map[string]Removal{},
	}
}

func kindOf(object runtime.Object) (schema.GroupVersionKind, schema.GroupVersionResource) {
	kinds, _, err := scheme.ObjectKinds(object)
	utilruntime.Must(err)
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	return kinds[0], resource
}

func (a *api) create(object kube.Object) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.version++
	if event, ok := object.(*corev1.Event); ok {
		// An event is named after the nanosecond, which in virtual time many share.
		event.Name += "." + strconv.Itoa(a.version)
	}
	object.SetUID(uuid.NewUUID())
	object.SetResourceVersion(strconv.Itoa(a.version))
	object.SetGeneration(1)
	object.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	_, resource := kindOf(object)
	return a.tracker.Create(resource, object, object.GetNamespace())
}

// update stores what change makes of an object, and removes an object that is left with nothing to wait for.
func (a *api) update(resource schema.GroupVersionResource, namespace, name string, change func(kube.Object) (kube.Object, error)) (runtime.Object, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	stored, err := a.tracker.Get(resource, namespace, name)
	if err != nil {
		return nil, err
	}
	before := stored.(kube.Object)
	after, err := change(stored.DeepCopyObject().(kube.Object))
	if err != nil {
		return nil, err
	}
	if after.GetResourceVersion() != before.GetResourceVersion() || after.GetUID() != before.GetUID() {
		return nil, apierrors.NewConflict(resource.GroupResource(), name, errors.New("the object has been modified"))
	}
	a.version++
	after.SetResourceVersion(strconv.Itoa(a.version))
	if grace := after.GetDeletionGracePeriodSeconds(); grace != nil && *grace == 0 && len(after.GetFinalizers()) == 0 {
		return after, a.tracker.Delete(resource, namespace, name)
	}
	return after, a.tracker.Update(resource, after, namespace)
}

func (a *api) patch(action clienttesting.PatchAction) (runtime.Object, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(action.GetPatch(), &fields); err != nil {
		return nil, err
	}
	if _, status := fields["status"]; status != (action.GetSubresource() == "status") && action.GetResource().Resource != "events" {
		return nil, fmt.Errorf("patch %s goes to the wrong subresource %q", action.GetPatch(), action.GetSubresource())
	}
	return a.update(action.GetResource(), action.GetNamespace(), action.GetName(), func(object kube.Object) (kube.Object, error) {
		text, err := json.Marshal(object)
		if err != nil {
			return nil, err
		}
		if text, err = jsonpatch.MergePatch(text, action.GetPatch()); err != nil {
			return nil, err
		}
		patched := reflect.New(reflect.TypeOf(object).Elem()).Interface().(kube.Object)
		return patched, json.Unmarshal(text, patched)
	})
}

func (a *api) delete(resource schema.GroupVersionResource, namespace, name string, options metav1.DeleteOptions, evict bool) error {
	_, err := a.update(resource, namespace, name, func(object kube.Object) (kube.Object, error) {
		if options.Preconditions != nil {
			object.SetUID(*options.Preconditions.UID)
		}
		if object.GetDeletionTimestamp() != nil {
			return object, nil
		}
		var seconds int64
		if pod, ok := object.(*corev1.Pod); ok {
			if evict {
				if err := a.spendPDB(pod); err != nil {
					return nil, err
				}
			}
			if seconds = *pod.Spec.TerminationGracePeriodSeconds; options.GracePeriodSeconds != nil {
				seconds = *options.GracePeriodSeconds
			}
			a.removals[name] = Removal{At: time.Now(), Evicted: evict, Grace: time.Duration(seconds) * time.Second}
		}
		object.SetDeletionTimestamp(new(metav1.NewTime(time.Now().Add(time.Duration(seconds) * time.Second)).Rfc3339Copy()))
		object.SetDeletionGracePeriodSeconds(&seconds)
		return object, nil
	})
	return err
}

func (a *api) spendPDB(pod *corev1.Pod) error {
	for _, pdb := range list[*policyv1.PodDisruptionBudget](a) {
		if !labels.SelectorFromSet(pdb.Spec.Selector.MatchLabels).Matches(labels.Set(pod.Labels)) {
			continue
		}
		if pdb.Status.DisruptionsAllowed == 0 {
			return apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		}
		pdb.Status.DisruptionsAllowed--
		_, resource := kindOf(pdb)
		return a.tracker.Update(resource, pdb, pdb.Namespace)
	}
	return nil
}

func (a *api) serve(action clienttesting.Action) (runtime.Object, error) {
	resource, namespace := action.GetResource(), action.GetNamespace()
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		if eviction, ok := action.Object.(*policyv1.Eviction); ok {
			return nil, a.delete(resource, namespace, eviction.Name, *eviction.DeleteOptions, true)
		}
		return action.Object, a.create(action.Object.(kube.Object))
	case clienttesting.PatchActionImpl:
		return a.patch(action)
	case clienttesting.DeleteActionImpl:
		return nil, a.delete(resource, namespace, action.Name, action.DeleteOptions, false)
	case clienttesting.ListActionImpl:
		found, err := a.tracker.List(resource, action.Kind, namespace)
		if node, selected := action.ListRestrictions.Fields.RequiresExactMatch("spec.nodeName"); selected && err == nil {
			pods := found.(*corev1.PodList)
			pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName != node })
		}
		return found, err
	case clienttesting.GetActionImpl:
		return a.tracker.Get(resource, namespace, action.Name)
	}
	return nil, fmt.Errorf("the loops are not meant to %s %s", action.GetVerb(), resource.Resource)
}

// watch delivers each event after the lag then in force, and in order.
func (a *api) watch(action clienttesting.Action, lag func(resource string) time.Duration) (watch.Interface, error) {
	source, err := a.tracker.Watch(action.GetResource(), action.GetNamespace())
	if err != nil {
		return nil, err
	}
	type delayed struct {
		watch.Event
		due time.Time
	}
	waiting, out := make(chan delayed, watch.DefaultChanSize), make(chan watch.Event)
	lagging := watch.NewProxyWatcher(out)
	go func() {
		<-lagging.StopChan()
		source.Stop()
	}()
	go func() {
		defer close(waiting)
		for event := range source.ResultChan() {
			waiting <- delayed{event, time.Now().Add(lag(action.GetResource().Resource))}
		}
	}()
	go func() {
		for event := range waiting {
			select {
			case <-time.After(time.Until(event.due)):
			case <-lagging.StopChan():
			}
			select {
			case out <- event.Event:
			case <-lagging.StopChan():
			}
		}
	}()
	return lagging, nil
}

func blank[T kube.Object]() T {
	return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
}

func list[T kube.Object](a *api) []T {
	kind, resource := kindOf(blank[T]())
	found, err := a.tracker.List(resource, kind, metav1.NamespaceAll)
	utilruntime.Must(err)
	var objects []T
	utilruntime.Must(meta.EachListItem(found, func(object runtime.Object) error {
		objects = append(objects, object.(T))
		return nil
	}))
	return objects
}
