package state

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// fixture is a Cluster whose informers do not run. A test writes to their stores, and delivers each event when it chooses.
type fixture struct {
	testing.TB
	cloud.Provider
	state         *Cluster
	claims, nodes cache.Store
}

func newFixture(tb testing.TB) *fixture {
	f, client := &fixture{TB: tb}, kubefake.NewSimpleClientset()
	shared := informers.NewSharedInformerFactory(client, 0)
	connection, err := kube.NewCluster(kube.Clients{Kube: client, Karpenter: karpfake.NewSimpleClientset(), EventSink: client}, shared)
	f.must(err)
	f.nodes, f.claims = shared.Core().V1().Nodes().Informer().GetStore(), connection.Cache.KarpenterInformers.Karpenter().V1().NodeClaims().Informer().GetStore()
	f.state, err = New(provisioner.NewEnv(connection, f), slot.NewPendingPods(slot.Policy{}, nil, connection.Cache.Pods), f, Options{})
	f.must(err)
	return f
}

func (f *fixture) OnChange(func(string)) {}

func (f *fixture) Node(name string) (cluster.Node, bool) {
	node, err := f.state.env.Cache.Nodes.Get(name)
	return cluster.Node{Node: node}, err == nil
}

func (f *fixture) Nodes() map[string]cluster.Node {
	byName := map[string]cluster.Node{}
	nodes, _ := f.state.env.Cache.Nodes.List(labels.Everything())
	for _, node := range nodes {
		byName[node.Name] = cluster.Node{Node: node}
	}
	return byName
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// addQuiet stores a claim and its node, which have been ready for an hour.
func (f *fixture) addQuiet(name string) (*karpv1.NodeClaim, *corev1.Node) {
	meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour))}
	claim, node := &karpv1.NodeClaim{ObjectMeta: meta}, &corev1.Node{ObjectMeta: meta}
	claim.Spec.NodeClassRef = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}
	claim.Spec.ExpireAfter, claim.Status.ProviderID, node.Spec.ProviderID = "720h", "aws:///"+name, "aws:///"+name
	condition.SetTrue(claim, karpv1.ConditionInitialized, meta.CreationTimestamp.Time)
	f.must(f.claims.Add(claim))
	f.must(f.nodes.Add(node))
	return claim, node
}

// settle lists the nodes until those that were new to the state are no longer looked at.
func (f *fixture) settle() {
	f.activeNodes()
	f.activeNodes()
}

func (f *fixture) activeNodes() []*Node {
	locked := f.state.Lock()
	defer locked.Unlock()
	return locked.ActiveNodes(time.Now())
}

func (f *fixture) wantActive(want ...NodeID) {
	f.Helper()
	var got []NodeID
	for _, n := range f.activeNodes() {
		got = append(got, n.ID)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		f.Fatalf("the active nodes are %v, want %v", got, want)
	}
}

func TestWhatMakesAQuietNodeActive(t *testing.T) {
	id := ClaimID("a")
	for name, change := range map[string]func(*fixture, *karpv1.NodeClaim, *corev1.Node){
		"its claim is deleted": func(f *fixture, claim *karpv1.NodeClaim, _ *corev1.Node) {
			claim.DeletionTimestamp = new(metav1.Now())
			f.state.onClaim(claim, claim)
		},
		"a plan sees the deletion before the event comes": func(f *fixture, claim *karpv1.NodeClaim, _ *corev1.Node) {
			claim.DeletionTimestamp = new(metav1.Now())
			f.wantActive()
			Locked{f.state}.AllNodes(time.Now())
		},
		"it drifts": func(f *fixture, claim *karpv1.NodeClaim, _ *corev1.Node) {
			condition.SetTrue(claim, karpv1.ConditionDrifted, time.Now())
			f.state.onClaim(claim, claim)
		},
		"it is reserved": func(f *fixture, _ *karpv1.NodeClaim, node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{slot.TaintReserved}
			f.state.onNode(node, node)
		},
		"it loses its Node": func(f *fixture, _ *karpv1.NodeClaim, node *corev1.Node) {
			f.must(f.nodes.Delete(node))
			f.state.onNode(node, nil)
		},
		"it gets a slot": func(f *fixture, _ *karpv1.NodeClaim, _ *corev1.Node) {
			f.state.nodes[id].SetHeadroom(headroom.Counts{"shop/web": 1})
		},
		"a move begins": func(f *fixture, _ *karpv1.NodeClaim, _ *corev1.Node) {
			f.state.nodes[id].EditMove(func(move *Move) { move.Begin(nil) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			claim, node := f.addQuiet("a")
			f.addQuiet("b")
			f.settle()
			f.wantActive()
			change(f, claim, node)
			f.wantActive(id)
			f.wantActive(id)
		})
	}
}

func TestFirstListingNeedsNoEvents(t *testing.T) {
	f := newFixture(t)
	claim, _ := f.addQuiet("a")
	claim.Annotations = map[string]string{slot.Annotation: `{"version":1,"slots":[{"group":"web","count":1}]}`}
	f.wantActive(ClaimID("a"))
}

func TestPairingFollowsTheClaim(t *testing.T) {
	f := newFixture(t)
	claim, node := f.addQuiet("a")
	node.Spec.Taints = []corev1.Taint{slot.TaintReserved}
	f.must(f.claims.Delete(claim))
	f.wantActive(unmanagedID("a"))

	// The node is not listed twice while the claim's event is on its way.
	f.must(f.claims.Add(claim))
	f.wantActive(ClaimID("a"))

	f.must(f.claims.Delete(claim))
	f.state.onClaim(claim, nil)
	f.wantActive(unmanagedID("a"))

	f.must(f.nodes.Delete(node))
	f.wantActive()
	if len(f.state.nodes) > 0 {
		t.Errorf("the state keeps %v", f.state.nodes)
	}
}

func TestQuietNodeIsActiveByTheTimeItIsDueForReplacement(t *testing.T) {
	f := newFixture(t)
	claim, _ := f.addQuiet("a")
	claim.Spec.ExpireAfter = "3h"
	f.settle()
	f.wantActive()
	for now := time.Now(); ; now = now.Add(time.Minute) {
		if nodes := (Locked{f.state}).ActiveNodes(now); cluster.DueForReplacement(claim, nil, now) {
			if len(nodes) != 1 {
				t.Error("the node is not listed")
			}
			return
		}
	}
}

// BenchmarkActiveNodes lists ten draining nodes and one that has changed, among a few quiet nodes and among many.
func BenchmarkActiveNodes(b *testing.B) {
	for _, quiet := range []int{30, 3000} {
		b.Run(fmt.Sprintf("quiet=%d", quiet), func(b *testing.B) {
			f := newFixture(b)
			for i := range 10 {
				claim, _ := f.addQuiet(fmt.Sprint("draining-", i))
				claim.DeletionTimestamp = new(metav1.Now())
			}
			var changed *corev1.Node
			for i := range quiet {
				_, changed = f.addQuiet(fmt.Sprint("quiet-", i))
			}
			f.settle()
			for b.Loop() {
				f.state.onNode(changed, changed)
				f.activeNodes()
			}
		})
	}
}
