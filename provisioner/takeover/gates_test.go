package takeover

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/component-base/metrics/testutil"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

var twoGatesOff = []Gate{
	{Name: GateCapacityBuffer, Sign: "CapacityBuffer shop/spare exists"},
	{Name: GateStaticCapacity, Sign: "NodePool base has replicas"},
}

func TestGateThatIsOffStopsOnlyATakeover(t *testing.T) {
	now := time.Now()
	heldBy := func(holder string) []coordinationv1.Lease {
		return []coordinationv1.Lease{{Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder, AcquireTime: new(metav1.NewMicroTime(now.Add(-time.Hour)))}}}
	}
	karpenters := func(age time.Duration) []*karpv1.NodeClaim {
		return []*karpv1.NodeClaim{{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age)),
			Annotations: map[string]string{karpv1.AnnotationNodePoolHashVersion: "v3"}}}}
	}
	for name, c := range map[string]struct {
		leases  []coordinationv1.Lease
		claims  []*karpv1.NodeClaim
		refused bool
	}{
		"a new cluster":                           {},
		"an upgrade":                              {leases: heldBy(us)},
		"an upgrade that renames our lease":       {leases: heldBy(HolderPrefix + "kube-system/earlier")},
		"an adopted claim that still drains":      {leases: heldBy(us), claims: karpenters(2 * time.Hour)},
		"Karpenter runs":                          {leases: heldBy("them"), refused: true},
		"Karpenter has stopped":                   {leases: heldBy(""), refused: true},
		"Karpenter ran without a lease":           {claims: karpenters(time.Minute), refused: true},
		"Karpenter has run without a lease since": {leases: heldBy(us), claims: karpenters(time.Minute), refused: true},
	} {
		r := &fixture{}
		r.off.Store(&twoGatesOff)
		g := &Guard{Options: Options{TakeOver: true}, Identity: us, Claims: func() []*karpv1.NodeClaim { return c.claims }, GatesOff: r.gatesOff}
		got, err := g.mayTake(t.Context(), c.leases)
		named := strings.Contains(got.because, "NodePool base has replicas, and without --feature-gates=StaticCapacity=true")
		if err != nil || named != c.refused || c.refused && got.state == Active {
			t.Errorf("%s: %+v (error %v), want refused to be %t", name, got, err, c.refused)
		}
	}
}

func TestTakeoverWaitsForItsGates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t)
		r.off.Store(&twoGatesOff)
		stopTheirs := r.karpenter("karpenter", true)
		r.after(time.Second, 0, 1)
		stop := r.start(true)
		r.after(time.Minute, 0, 1)
		r.reports(AwaitingLease, GateCapacityBuffer, GateStaticCapacity)
		stopTheirs()
		r.after(time.Hour, 0, 0)

		// The lease was left free, so Karpenter can come back at once.
		stopTheirs = r.karpenter("karpenter", true)
		r.after(time.Second, 0, 1)
		stopTheirs()
		r.unlisted.Store(true)
		r.off.Store(nil)
		r.after(time.Minute, 0, 0)
		r.unlisted.Store(false)
		r.after(pollEvery, 1, 0)
		r.reports(Active)
		if stale, err := testutil.GetGaugeMetricValue(stateGauge.WithLabelValues(string(AwaitingLease), "CapacityBuffer,StaticCapacity")); stale != 0 || err != nil {
			t.Errorf("the gates are still reported as %v, %v", stale, err)
		}

		// From now on the nodes are ours, and neither the running provisioner nor its successor stops for a gate.
		r.off.Store(&twoGatesOff)
		r.after(time.Minute, 1, 0)
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		r.start(true)
		r.after(0, 1, 0)
	})
}

func TestOnlyAListThatMayYetSucceedHoldsUpTheAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		answer    error
		on, fails bool
	}{
		"no CRD":                    {answer: apierrors.NewNotFound(schema.GroupResource{}, "")},
		"no right":                  {answer: apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role"))},
		"a timeout":                 {answer: apierrors.NewTimeoutError("etcd is slow", 0), fails: true},
		"a timeout, the gate is on": {answer: apierrors.NewTimeoutError("etcd is slow", 0), on: true},
	} {
		kubeClient, custom := kubefake.NewSimpleClientset(), karpfake.NewSimpleClientset()
		custom.PrependReactor("list", "capacitybuffers", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, c.answer })
		api, err := kube.NewCluster(kube.Clients{Kube: kubeClient, Karpenter: custom}, informers.NewSharedInformerFactory(kubeClient, 0))
		if err != nil {
			t.Fatal(err)
		}
		if off, err := GatesOff(t.Context(), api, map[string]bool{GateCapacityBuffer: c.on}); len(off) > 0 || (err != nil) != c.fails {
			t.Errorf("%s: gates %v and error %v", name, off, err)
		}
	}
}
