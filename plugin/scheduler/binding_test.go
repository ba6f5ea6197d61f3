package scheduler

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// failingBinder is a profile whose bindings end in an error.
type failingBinder struct {
	framework.Framework
	client kubernetes.Interface
	err    error
}

func (f failingBinder) ClientSet() kubernetes.Interface { return f.client }

func (f failingBinder) RunBindPlugins(context.Context, fwk.CycleState, *corev1.Pod, string) *fwk.Status {
	return fwk.AsStatus(fmt.Errorf("running Bind plugin: %w", f.err))
}

func TestABindingWithAnUnknownOutcomeIsLookedUp(t *testing.T) {
	hungUp := errors.New("connection reset")
	for name, c := range map[string]struct {
		err error
		// The pod is stored with this node, and so many lookups fail first.
		node     string
		failures int
		bound    bool
	}{
		"took effect":               {hungUp, "chosen", 0, true},
		"timed out and took effect": {apierrors.NewTimeoutError("etcd is slow", 0), "chosen", 0, true},
		"repeated":                  {apierrors.NewConflict(corev1.Resource("pods"), "web", hungUp), "chosen", 0, true},
		"API server restarts":       {hungUp, "chosen", 30, true},
		"API server stays down":     {hungUp, "chosen", 1000, false},
		"had no effect":             {hungUp, "", 0, false},
		"bound elsewhere":           {hungUp, "other", 0, false},
		"refused":                   {apierrors.NewBadRequest("no"), "chosen", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}}
				client := fake.NewClientset(&corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{NodeName: c.node}})
				client.PrependReactor("get", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
					c.failures--
					return c.failures >= 0, nil, hungUp
				})
				status := confirmingBinder{failingBinder{client: client, err: c.err}}.RunBindPlugins(t.Context(), nil, pod, "chosen")
				if status.IsSuccess() != c.bound {
					t.Errorf("the binding ended with %v", status)
				}
			})
		})
	}
}

func TestABindingThatLandsAfterItsLookupCounts(t *testing.T) {
	pod, client := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}}, fake.NewClientset()
	stored := pod.DeepCopy()
	client.PrependReactor("get", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		seen := stored.DeepCopy()
		stored.Spec.NodeName = "chosen"
		return true, seen, nil
	})
	binder := confirmingBinder{failingBinder{client: client, err: apierrors.NewTimeoutError("etcd is slow", 0)}}
	if status := binder.RunBindPlugins(t.Context(), nil, pod, "chosen"); !status.IsSuccess() {
		t.Errorf("the binding ended with %v", status)
	}
}
