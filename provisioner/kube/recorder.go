package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/lru"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	karpscheme "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/scheme"
)

const (
	eventSource      = "karpenter-scheduler"
	repeatAfter      = 2 * time.Minute
	eventsRemembered = 1 << 14
	// RemindAfter repeats an event about a lasting state before the API server drops it, which it does after an hour.
	RemindAfter = 30 * time.Minute
)

// Object is anything that an event can be about.
type Object interface {
	runtime.Object
	metav1.Object
}

// Recorder writes events without blocking, and drops those that repeat within two minutes.
type Recorder struct {
	cache *Cache
	// A queue writes one event at a time and drops what overflows. With one queue, a burst's
	// thousands of nominations would delay every warning for minutes, or lose it.
	warnings, pods, others eventQueue
	lastSent               *lru.Cache
}

type eventQueue struct {
	record.EventRecorder
	broadcaster record.EventBroadcaster
}

type eventKey struct {
	uid                   types.UID
	name, reason, message string
}

func newRecorder(cache *Cache) *Recorder {
	return &Recorder{cache: cache, warnings: newEventQueue(), pods: newEventQueue(), others: newEventQueue(), lastSent: lru.New(eventsRemembered)}
}

func newEventQueue() eventQueue {
	scheme := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(scheme))
	utilruntime.Must(schedulingv1beta1.AddToScheme(scheme))
	utilruntime.Must(karpscheme.AddToScheme(scheme))
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default all of an object's events share one rate limit, which a frequent reason would use up.
		SpamKeyFunc: func(event *corev1.Event) string {
			return string(event.InvolvedObject.UID) + event.InvolvedObject.Name + event.Reason
		},
		QPS: float32(1 / repeatAfter.Seconds()),
	}))
	return eventQueue{broadcaster.NewRecorder(scheme, corev1.EventSource{Component: eventSource}), broadcaster}
}

func (r *Recorder) start(ctx context.Context, sink typedcorev1.EventInterface) {
	for _, queue := range []eventQueue{r.warnings, r.pods, r.others} {
		queue.broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: sink})
		context.AfterFunc(ctx, queue.broadcaster.Shutdown)
	}
}

// Normal records something that goes as it should.
func (r *Recorder) Normal(object Object, reason, format string, args ...any) {
	r.Event(object, corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...))
}

// Warning records something that a user may have to act on.
func (r *Recorder) Warning(object Object, reason, format string, args ...any) {
	r.Event(object, corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...))
}

// Event records an event of the given type.
func (r *Recorder) Event(object runtime.Object, eventType, reason, message string) {
	r.record(object, eventType, reason, message, repeatAfter)
}

// Remind records a state that a loop finds each time that it looks, once in RemindAfter.
func (r *Recorder) Remind(object Object, eventType, reason, format string, args ...any) {
	r.record(object, eventType, reason, fmt.Sprintf(format, args...), RemindAfter)
}

func (r *Recorder) record(object runtime.Object, eventType, reason, message string, unlessWithin time.Duration) {
	if meta, ok := object.(metav1.Object); ok {
		key := eventKey{uid: meta.GetUID(), name: meta.GetName(), reason: reason, message: message}
		if last, ok := r.lastSent.Get(key); ok && time.Since(last.(time.Time)) < unlessWithin {
			return
		}
		r.lastSent.Add(key, time.Now())
	}
	queue := r.others
	if _, isPod := object.(*corev1.Pod); eventType == corev1.EventTypeWarning {
		queue = r.warnings
	} else if isPod {
		queue = r.pods
	}
	queue.Event(object, eventType, reason, message)
}

// OnClaimAndNode records an event on a claim, and on its node if it has one.
func (r *Recorder) OnClaimAndNode(claim *karpv1.NodeClaim, eventType, reason, format string, args ...any) {
	r.recordOnClaimAndNode(claim, eventType, reason, fmt.Sprintf(format, args...), repeatAfter)
}

// RemindClaimAndNode is Remind for a claim, and for its node if it has one.
func (r *Recorder) RemindClaimAndNode(claim *karpv1.NodeClaim, eventType, reason, format string, args ...any) {
	r.recordOnClaimAndNode(claim, eventType, reason, fmt.Sprintf(format, args...), RemindAfter)
}

func (r *Recorder) recordOnClaimAndNode(claim *karpv1.NodeClaim, eventType, reason, message string, unlessWithin time.Duration) {
	r.record(claim, eventType, reason, message, unlessWithin)
	if node := r.cache.NodeOf(claim); node != nil {
		r.record(node, eventType, reason, message, unlessWithin)
	}
}

// NoNodeCanBeBought begins the message of a pod's event FailedScheduling, before the cause. The command explain looks for it.
const NoNodeCanBeBought = "No node can be bought for the pod: "
