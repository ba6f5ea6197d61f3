// Package demo takes the shipped examples through a node's life in a sandbox, and tells what it sees.
package demo

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

const (
	pool         = "example"
	workload     = "inflate"
	pollInterval = 50 * time.Millisecond
	spotNotice   = 2 * time.Minute
)

type tour struct {
	*narrator
	sandbox *sandbox.Sandbox
}

// Run starts a sandbox, gives the tour, and closes the sandbox again.
func Run(ctx context.Context, options sandbox.Options, out io.Writer) error {
	t := &tour{narrator: newNarrator(out)}
	t.chapter("A local cluster: the control plane and karpenter-scheduler are real, AWS and the nodes simulated")
	options.Progress = func(step string) { t.say("cluster", "%s", step) }
	options.Product.Flags = []string{"--feature-gates=SpotToSpotConsolidation=true"} // The example's nodes are spot.
	var err error
	if t.sandbox, err = sandbox.Start(ctx, options); err != nil {
		return err
	}
	defer t.sandbox.Close()
	for _, chapter := range []func(context.Context) error{t.declarePool, t.scaleUp, t.interrupt, t.consolidate, t.scaleToZero} {
		if err := chapter(ctx); err != nil {
			return err
		}
	}
	t.chapter("Cleaning up")
	t.sandbox.Close()
	t.say("done", "`make sandbox` leaves a cluster like this running for your own kubectl")
	return nil
}

func (t *tour) declarePool(ctx context.Context) error {
	t.chapter("A NodePool and an EC2NodeClass, in Karpenter's own API (manifests/examples)")
	for _, file := range []string{"examples/ec2nodeclass.yaml", "examples/nodepool.yaml"} {
		if err := t.sandbox.ApplyFiles(ctx, manifests.Examples, file); err != nil {
			return err
		}
	}
	const impatient = `{"spec":{"disruption":{"consolidateAfter":"2s","budgets":[{"nodes":"100%"}]}}}`
	if _, err := t.sandbox.Karpenter.KarpenterV1().NodePools().Patch(ctx, pool, types.MergePatchType, []byte(impatient), metav1.PatchOptions{}); err != nil {
		return err
	}
	t.say("pool", "to keep this tour short, nodes may go after 2 s, and all at once")
	return t.until(ctx, "the NodePool to be Ready", func(v view) bool {
		return len(v.pools) == 1 && condition.IsTrue(v.pools[0], karpv1.ConditionReady)
	})
}

func (t *tour) scaleUp(ctx context.Context) error {
	if err := t.sandbox.ApplyFiles(ctx, manifests.Examples, "examples/workload.yaml"); err != nil {
		return err
	}
	deployment, err := t.sandbox.Kube.AppsV1().Deployments(metav1.NamespaceDefault).Get(ctx, workload, metav1.GetOptions{})
	if err != nil {
		return err
	}
	t.replicas = int(*deployment.Spec.Replicas)
	spec := deployment.Spec.Template.Spec
	t.chapter(fmt.Sprintf("%d pods of %s CPU with schedulerName: %s, and no node to run them",
		t.replicas, spec.Containers[0].Resources.Requests.Cpu(), spec.SchedulerName))
	return t.settle(ctx, "the pods to run", func(v view) bool { return v.running() == t.replicas })
}

func (t *tour) interrupt(ctx context.Context) error {
	t.chapter("EC2 takes a spot instance back: its replacement is bought while it drains")
	victim := look(t.sandbox).live()[0]
	if _, err := t.sandbox.Interrupt(victim.NodeName, spotNotice); err != nil {
		return err
	}
	t.say("interrupted", "a two-minute warning for %s in %s (%s) is in the SQS queue", victim.Type, victim.Zone, victim.ID)
	return t.settle(ctx, "the node to be replaced", func(v view) bool {
		stays := slices.ContainsFunc(v.live(), func(i sandbox.Instance) bool { return i.ID == victim.ID })
		return !stays && v.running() == t.replicas
	})
}

func (t *tour) consolidate(ctx context.Context) error {
	t.chapter("Scaling down to one pod on each node: the nodes are too large now, and are consolidated")
	before := t.last.hourlyCost()
	kept, err := t.favourOnePodPerNode(ctx)
	if err != nil {
		return err
	}
	if err := t.scale(ctx, kept); err != nil {
		return err
	}
	err = t.settle(ctx, "a consolidation", func(v view) bool {
		return len(v.consolidations) > 0 && v.hourlyCost() < before && len(v.pods) == t.replicas && v.running() == t.replicas
	})
	if err != nil {
		return err
	}
	saved := before - t.last.hourlyCost()
	t.say("saved", "$%.4f/h, or %.0f%% of the bill", saved, 100*saved/before)
	return nil
}

// favourOnePodPerNode decides which pods a scale-down keeps, and counts them. Left to itself the
// ReplicaSet may empty whole nodes, and leave nothing to consolidate.
func (t *tour) favourOnePodPerNode(ctx context.Context) (int, error) {
	served := sets.New[string]()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"1"}}}`, corev1.PodDeletionCost)
	for _, pod := range t.last.pods {
		if !isRunning(pod) {
			continue
		}
		if !served.Has(pod.Spec.NodeName) {
			if _, err := t.sandbox.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return 0, err
			}
		}
		served.Insert(pod.Spec.NodeName)
	}
	return served.Len(), nil
}

func (t *tour) scaleToZero(ctx context.Context) error {
	t.chapter("Scaling to zero: the empty nodes go, and their instances with them")
	if err := t.scale(ctx, 0); err != nil {
		return err
	}
	return t.settle(ctx, "the nodes to go", func(v view) bool { return len(v.pods)+len(v.live()) == 0 })
}

func (t *tour) scale(ctx context.Context, replicas int) error {
	t.replicas = replicas
	_, err := t.sandbox.Kube.AppsV1().Deployments(metav1.NamespaceDefault).Patch(ctx, workload, types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), metav1.PatchOptions{})
	return err
}

// settle narrates until the cluster reaches a state with no node on its way in or out, and gives the bill.
func (t *tour) settle(ctx context.Context, what string, reached func(view) bool) error {
	if err := t.until(ctx, what, func(v view) bool { return reached(v) && v.atRest() }); err != nil {
		return err
	}
	t.bill(t.last)
	return nil
}

// until narrates the cluster's changes until it reaches a state.
func (t *tour) until(ctx context.Context, what string, reached func(view) bool) error {
	for {
		v := look(t.sandbox)
		t.narrate(v)
		if reached(v) {
			return nil
		}
		if exits := t.sandbox.Product().Exits(); len(exits) > 0 {
			return exits[0]
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		case <-t.sandbox.Done():
			return t.sandbox.Err()
		case <-time.After(pollInterval):
		}
	}
}
