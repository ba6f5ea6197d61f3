package state

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

var builtinCatalog = sync.OnceValue(builtin.Catalog)

// describedNode reads a pool, an instance type and then labels. A label is late unless it begins with "launch:".
// The word "new" is for a node that has only just initialised.
func describedNode(description string) *Node {
	words := strings.Fields(description)
	instanceType := offering.Find(builtinCatalog().InstanceTypes, words[1])
	node := planner.ExpectedNode("node", labels.Set{karpv1.LabelNodePool: words[0]}, nil, instanceType, instanceType.Offerings[0])
	n := &Node{Claim: &karpv1.NodeClaim{ObjectMeta: *node.ObjectMeta.DeepCopy()}, Node: node, Startup: Ready, SinceReady: NewNodeTime}
	for _, word := range words[2:] {
		label, fromLaunch := strings.CutPrefix(word, "launch:")
		key, value, _ := strings.Cut(label, "=")
		if word == "new" {
			n.SinceReady = 0
		} else if node.Labels[key] = value; fromLaunch {
			n.Claim.Labels[key] = value
		}
	}
	return n
}

func trackerOf(t testing.TB, selectors ...string) *daemonTracker {
	t.Helper()
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for i, selector := range selectors {
		name := fmt.Sprint("agent-", i)
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
		var err error
		if set.Spec.Template.Spec.NodeSelector, err = labels.ConvertSelectorToLabelsMap(selector); err != nil {
			t.Fatal(err)
		}
		if err := indexer.Add(set); err != nil {
			t.Fatal(err)
		}
	}
	return &daemonTracker{lister: appslisters.NewDaemonSetLister(indexer)}
}

func TestDaemonSetIsExpectedWhereItsLabelWillCome(t *testing.T) {
	const gpu = "nvidia.com/gpu.deploy.driver=true"
	for name, c := range map[string]struct{ selector, nodes, on, notOn string }{
		"on all of a pool": {"a=1", "p m6i.large a=1, p c6i.large a=1, q m6i.large",
			"p r6i.large, p m6i.large a=1, q m6i.large a=1", "q m6i.large, r m6i.large, p m6i.large a=2"},
		"on the only GPU node":    {gpu, "p g5.xlarge " + gpu + ", p m6i.large, p m6i.large", "p g6.xlarge", "p c6i.large, p inf2.xlarge, q g5.xlarge"},
		"on one node":             {"a=1", "p m6i.large a=1", "p m6i.large a=1", "p m6i.large"},
		"on few nodes":            {"a=1", "p m6i.large a=1, p m6i.large a=1, p m6i.large, p m6i.large, p m6i.large", "", "p m6i.large, p c6i.large"},
		"on one type":             {"a=1", "p c6i.large a=1, p c6i.large a=1, p m6i.large, p m6i.large", "p c6i.large", "p m6i.large, p r6i.large"},
		"on all types but one":    {"a=1", "p c6i.large a=1, p c6i.large a=1, p m6i.large", "p c6i.large, p r6i.large", "p m6i.large"},
		"not yet on new nodes":    {"a=1", "p m6i.large a=1, p m6i.large a=1, p m6i.large new, p m6i.large new, p c6i.large new", "p m6i.large, p c6i.large", ""},
		"given by the pool":       {"a=1", "p m6i.large launch:a=1, p m6i.large launch:a=1", "", "p m6i.large"},
		"with a hostname":         {"a=1,kubernetes.io/hostname=x", "p m6i.large a=1 kubernetes.io/hostname=x, p m6i.large a=1", "", "p m6i.large"},
		"with the pool's label":   {"a=1,b=1", "p m6i.large a=1 launch:b=1, p m6i.large a=1 launch:b=2", "p m6i.large b=1", "p m6i.large b=2, p m6i.large"},
		"with another late label": {"a=1,b=1", "p m6i.large a=1 b=1, p m6i.large a=1 b=1", "p m6i.large, p m6i.large a=1", "p m6i.large a=1 b=2"},
	} {
		t.Run(name, func(t *testing.T) {
			var nodes []*Node
			for description := range strings.SplitSeq(c.nodes, ",") {
				nodes = append(nodes, describedNode(description))
			}
			tracker := trackerOf(t, c.selector)
			tracker.learnLateLabels(nodes)
			learnt := tracker.current()
			for want, descriptions := range map[bool]string{true: c.on, false: c.notOn} {
				for description := range strings.FieldsFuncSeq(descriptions, func(r rune) bool { return r == ',' }) {
					if got := cluster.RunsOn(cluster.DaemonPod(learnt.sets[0]), describedNode(description).Node); got != want {
						t.Errorf("expected on %q: %t", description, got)
					}
				}
			}
			slices.Reverse(nodes)
			if tracker.learnLateLabels(nodes) || tracker.current() != learnt {
				t.Error("the same nodes gave another result")
			}
			if tracker.learnLateLabels(nil); tracker.current().sets[0].Spec.Template.Spec.Affinity != nil {
				t.Error("what was learnt outlasts the nodes")
			}
		})
	}
}

func BenchmarkLearnLateLabels(b *testing.B) {
	var nodes []*Node
	for i := range 5000 {
		nodes = append(nodes, describedNode(fmt.Sprintf("p%d %s a=1", i%20, []string{"m6i.large", "c6i.large", "g5.xlarge"}[i%3])))
	}
	tracker := trackerOf(b, slices.Repeat([]string{"a=1"}, 8)...)
	for b.Loop() {
		tracker.learnLateLabels(nodes)
	}
}
