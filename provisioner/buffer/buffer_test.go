package buffer

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a controller that buys for the default scheduler alone, and returns how often it has reported a change.
func start(t *testing.T, kubeClient *kubefake.Clientset, karpenter *karpfake.Clientset) (c *Controller, changes chan struct{}) {
	shared := informers.NewSharedInformerFactory(kubeClient, 0)
	connection, err := kube.NewCluster(kube.Clients{Kube: kubeClient, Karpenter: karpenter, EventSink: kubeClient}, shared)
	must(t, err)
	c, err = New(connection, func(name string) bool { return name == corev1.DefaultSchedulerName })
	must(t, err)
	changes = make(chan struct{}, 100)
	c.OnChange(func() { changes <- struct{}{} })
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() { cancel(); time.Sleep(time.Minute) })
	shared.Start(ctx.Done())
	connection.Start(ctx)
	connection.Cache.WaitForSync(ctx)
	go c.Run(ctx)
	return c, changes
}

func TestStatusFollowsTheWorkloadAndTheRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		named := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
		kubeClient, karpenter := kubefake.NewSimpleClientset(), karpfake.NewSimpleClientset(&autoscalingv1beta1.CapacityBuffer{ObjectMeta: named,
			Spec: autoscalingv1beta1.CapacityBufferSpec{ScalableRef: &autoscalingv1beta1.ScalableRef{Kind: "Deployment", Name: "web"}, Percentage: new(int32(50))}})
		c, changes := start(t, kubeClient, karpenter)
		buffers := karpenter.AutoscalingV1beta1().CapacityBuffers("shop")
		want := func(status headroom.Status, wanted int, fragment string) {
			t.Helper()
			synctest.Wait()
			read, err := Read(t.Context(), c.api)
			must(t, err)
			if got := c.Wanted(); len(got) != wanted || len(read) < wanted {
				t.Fatalf("%d buffers are wanted and %d read, want %d", len(got), len(read), wanted)
			}
			c.Report(map[string]headroom.Status{"shop/web": status})
			synctest.Wait()
			object, err := buffers.Get(t.Context(), "web", metav1.GetOptions{})
			must(t, err)
			ready := meta.FindStatusCondition(object.Status.Conditions, autoscalingv1beta1.ConditionReadyForProvisioning)
			room := meta.FindStatusCondition(object.Status.Conditions, autoscalingv1beta1.ConditionProvisioning)
			if got := fmt.Sprintf("%s %s | %s %s %s", ready.Status, ready.Message, room.Status, room.Reason, room.Message); !strings.Contains(got, fragment) {
				t.Fatalf("the conditions are %q, want %q", got, fragment)
			}
		}
		deployment := &appsv1.Deployment{ObjectMeta: named}
		deploy := func(replicas int32, scheduler string) {
			t.Helper()
			synctest.Wait()
			before := len(changes)
			deployment.Spec.Replicas, deployment.Spec.Template.Spec.SchedulerName = &replicas, scheduler
			if deployment.Generation++; deployment.Generation == 1 {
				must(t, kubeClient.Tracker().Add(deployment))
			} else {
				must(t, kubeClient.Tracker().Update(appsv1.SchemeGroupVersion.WithResource("deployments"), deployment, "shop"))
			}
			if synctest.Wait(); len(changes) == before {
				t.Fatal("the workload's change went unnoticed")
			}
		}

		want(headroom.Status{}, 0, "Deployment web does not exist in namespace shop | False NotReadyForProvisioning")
		deploy(0, "")
		want(headroom.Status{}, 0, "True  | False BufferEmpty")
		deploy(9, "volcano")
		want(headroom.Status{}, 0, "False its pods have the schedulerName volcano")
		deploy(9, "")
		want(headroom.Status{Ready: 1, Starting: 1, Obstacle: "limits"}, 1, "RequiresNewCapacity there is room for 1 of 5 pods, and for 1 more on nodes that are starting; no node can be bought for the rest: limits")
		if missing := testutil.ToFloat64(sparePods.WithLabelValues("shop", "web", "missing")); missing != 3 {
			t.Errorf("the metric counts %v missing pods", missing)
		}
		want(headroom.Status{Ready: 5}, 1, "True FitsExistingCapacity")

		karpenter.ClearActions()
		c.Wanted()
		c.Report(map[string]headroom.Status{"shop/web": {Ready: 5}})
		if synctest.Wait(); len(karpenter.Actions()) > 0 {
			t.Errorf("an unchanged status led to %v", karpenter.Actions())
		}

		must(t, buffers.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		synctest.Wait()
		c.Wanted()
		if c.Report(nil); testutil.CollectAndCount(sparePods) > 0 {
			t.Error("a deleted buffer keeps its metrics")
		}
	})
}

func TestWithoutTheCRDThereAreNoBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		karpenter := karpfake.NewSimpleClientset()
		karpenter.PrependReactor("list", "capacitybuffers", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewNotFound(action.GetResource().GroupResource(), "")
		})
		c, _ := start(t, kubefake.NewSimpleClientset(), karpenter)
		if read, err := Read(t.Context(), c.api); err != nil || len(read)+len(c.Wanted()) > 0 {
			t.Errorf("read %v, %v", read, err)
		}
	})
}
