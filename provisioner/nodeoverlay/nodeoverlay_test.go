package nodeoverlay_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/nodeoverlay"
)

var defaultClass = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}

// fakeCloud is a cloud with one class, whose types cost a dollar each. Without types the class is not ready.
type fakeCloud struct {
	cloud.Provider
	types    atomic.Pointer[[]offering.InstanceType]
	watchers []func(string)
}

func (s *fakeCloud) Class(string) cloud.ClassStatus { return cloud.ClassStatus{Ready: true} }
func (s *fakeCloud) OnChange(notify func(string))   { s.watchers = append(s.watchers, notify) }

func (s *fakeCloud) InstanceTypes(string) ([]offering.InstanceType, error) {
	if types := *s.types.Load(); len(types) > 0 {
		return types, nil
	}
	return nil, errors.New("not ready")
}

func (s *fakeCloud) sell(names ...string) {
	var types []offering.InstanceType
	for _, name := range names {
		types = append(types, offering.InstanceType{Name: name, Offerings: []offering.Offering{{Zone: "a", CapacityType: offering.OnDemand, Price: 1}}})
	}
	s.types.Store(&types)
	for _, notify := range s.watchers {
		notify("default")
	}
}

type fixture struct {
	*testing.T
	fakeCloud
	api  *karpfake.Clientset
	env  *provisioner.Env
	pool *karpv1.NodePool
	// refusal, if set, is the answer to listing overlays.
	refusal atomic.Pointer[apierrors.StatusError]
}

func runFixture(t *testing.T, refusal *apierrors.StatusError, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		s := &fixture{T: t, pool: &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "general"}}}
		s.pool.Spec.Template.Spec.NodeClassRef = defaultClass
		s.sell("small")
		s.refusal.Store(refusal)
		s.api = karpfake.NewSimpleClientset(s.pool)
		s.api.PrependReactor("list", "nodeoverlays", func(clienttesting.Action) (bool, runtime.Object, error) {
			if err := s.refusal.Load(); err != nil {
				return true, nil, err
			}
			return false, nil, nil
		})
		kubeClient := kubefake.NewSimpleClientset()
		shared := informers.NewSharedInformerFactory(kubeClient, 0)
		connection, err := kube.NewCluster(kube.Clients{Kube: kubeClient, Karpenter: s.api, EventSink: kubeClient}, shared)
		utilruntime.Must(err)
		s.env = provisioner.NewEnv(connection, &s.fakeCloud)
		controller, err := nodeoverlay.New(s.env)
		utilruntime.Must(err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer time.Sleep(time.Minute) // The informers and the events end.
		defer cancel()
		shared.Start(ctx.Done())
		s.env.Start(ctx)
		if !s.env.Cache.WaitForSync(ctx) {
			t.Fatal("the caches never filled")
		}
		go controller.Run(ctx)
		test(s)
	})
}

func (s *fixture) add(name, price string, types ...string) {
	o := &v1alpha1.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.NodeOverlaySpec{Price: &price,
		Requirements: []v1alpha1.Requirement{{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: types}}}}
	_, err := s.api.KarpenterV1alpha1().NodeOverlays().Create(s.Context(), o, metav1.CreateOptions{})
	utilruntime.Must(err)
}

func (s *fixture) expectReason(name, reason string) {
	s.Helper()
	time.Sleep(time.Second)
	o, err := s.api.KarpenterV1alpha1().NodeOverlays().Get(s.Context(), name, metav1.GetOptions{})
	utilruntime.Must(err)
	found := condition.Get(o, karpv1.ConditionValidationSucceeded)
	if found == nil || found.Reason != reason || condition.IsTrue(o, condition.Ready) != (reason == karpv1.ConditionValidationSucceeded) {
		s.Fatalf("overlay %s has the conditions %+v, want the reason %s", name, o.Status.Conditions, reason)
	}
}

func (s *fixture) expectPrices(want ...float64) {
	s.Helper()
	synctest.Wait()
	ofPool, poolErr := s.env.Offerings.TypesOfPool(s.pool)
	ofClaim, claimErr := s.env.Offerings.TypesOfClaim(&karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{NodeClassRef: defaultClass}})
	utilruntime.Must(errors.Join(poolErr, claimErr))
	for _, types := range [][]offering.InstanceType{ofPool, ofClaim} {
		if !slices.EqualFunc(types, want, func(t offering.InstanceType, price float64) bool { return t.Offerings[0].Price == price }) {
			s.Fatalf("got %+v, want the prices %v", types, want)
		}
	}
}

func TestAConflictComesWithATypeAndGoesWithAnOverlay(t *testing.T) {
	runFixture(t, nil, func(s *fixture) {
		s.add("a", "2", "small", "large")
		s.add("b", "3", "large")
		s.add("c", "1e99", "small")
		s.expectPrices(2)
		s.expectReason("a", karpv1.ConditionValidationSucceeded)
		s.expectReason("c", v1alpha1.ReasonRuntimeValidation)

		s.sell("large", "small")
		s.expectPrices(3, 1)
		s.expectReason("a", v1alpha1.ReasonConflict)

		// An outage of the class changes no status, even if the overlays are resolved meanwhile.
		s.sell()
		s.add("d", "5", "other")
		s.expectReason("a", v1alpha1.ReasonConflict)

		s.sell("large", "small")
		utilruntime.Must(s.api.KarpenterV1alpha1().NodeOverlays().Delete(s.Context(), "b", metav1.DeleteOptions{}))
		s.expectPrices(2, 2)
		s.expectReason("a", karpv1.ConditionValidationSucceeded)

		before := len(s.api.Actions())
		s.sell("large", "small")
		if time.Sleep(time.Minute); len(s.api.Actions()) != before {
			s.Errorf("with nothing new, it sent %v", s.api.Actions()[before:])
		}
	})
}

func TestOverlaysThatCannotBeReadHoldUpNothing(t *testing.T) {
	resource := v1alpha1.Resource("nodeoverlays")
	for _, refusal := range []*apierrors.StatusError{apierrors.NewNotFound(resource, ""), apierrors.NewForbidden(resource, "", errors.New("no"))} {
		runFixture(t, refusal, func(s *fixture) {
			s.expectPrices(1)
			s.refusal.Store(nil)
			s.add("a", "2", "small")
			time.Sleep(2 * time.Minute)
			s.expectPrices(2)
		})
	}
}
