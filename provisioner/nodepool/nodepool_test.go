package nodepool_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/nodepool"
)

// wantCondition compares with "status reason message", of which want is the start.
func wantCondition(w *fake.World, pool *karpv1.NodePool, conditionType, want string) {
	w.Helper()
	c := condition.Get(fake.Now(w, pool), conditionType)
	w.Check(c != nil && strings.HasPrefix(string(c.Status)+" "+c.Reason+" "+c.Message, want), "%s is %+v, want %s", conditionType, c, want)
}

func TestStatusFollowsTheNodes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		want := func(nodes int64, name corev1.ResourceName, amount int64) {
			w.Helper()
			w.Pass(fake.Moment)
			status := fake.Now(w, pool).Status
			w.Check(status.Nodes == nodes && status.Resources.Name(name, "").Value() == amount, "status is %+v, want %d nodes and %d %s", status, nodes, amount, name)
		}
		machines := w.Machines(pool, 3)
		want(3, corev1.ResourceCPU, 6)
		fake.Edit(w, machines[0].Node, func(node *corev1.Node) { node.Status.Capacity["nvidia.com/gpu"] = resource.MustParse("4") })
		want(3, "nvidia.com/gpu", 4)
		w.Delete(machines[0].Claim)
		want(2, "nvidia.com/gpu", 0)
		want(2, karpv1.ResourceNodes, 2)
		wantCondition(w, pool, karpv1.ConditionReady, "True")
		wantCondition(w, pool, karpv1.ConditionNodeRegistrationHealthy, "True")
		w.Check(fake.Now(w, pool).Annotations[karpv1.AnnotationNodePoolHash] == provisioner.PoolHash(pool), "the pool lacks its hash")
	})
}

func TestConditionsSayWhatIsWrongOrIgnored(t *testing.T) {
	taint := []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectNoSchedule}}
	for name, c := range map[string]struct {
		change                 func(*karpv1.NodePool)
		ready, condition, want string
	}{
		"plain": {func(*karpv1.NodePool) {}, "True", nodepool.ConditionFieldsHonored, "True"},
		"repeated taint": {
			func(pool *karpv1.NodePool) {
				pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.StartupTaints = taint, taint
			},
			"False", karpv1.ConditionValidationSucceeded, "False NodePoolValidationFailed spec.template.spec.startupTaints[0]",
		},
		"static": {
			func(pool *karpv1.NodePool) { pool.Spec.Replicas = new(int64(2)) },
			"False", nodepool.ConditionFieldsHonored, "False FieldsIgnored spec.replicas",
		},
		"kubelet settings of v1beta1": {
			func(pool *karpv1.NodePool) {
				pool.Annotations = map[string]string{karpv1.AnnotationKubeletConversion: `{"maxPods":20}`}
			},
			"True", nodepool.ConditionFieldsHonored, "False FieldsIgnored metadata.annotations[compatibility.karpenter.sh/v1beta1-kubelet-conversion]",
		},
		"bad schedule": {
			fake.Budgets(karpv1.Budget{Nodes: "1", Schedule: "0 25 * * *", Duration: "1h"}),
			"True", nodepool.ConditionFieldsHonored, "False FieldsIgnored spec.disruption.budgets[0].schedule",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool(c.change)
				w.Pass(fake.Moment)
				wantCondition(w, pool, karpv1.ConditionReady, c.ready)
				wantCondition(w, pool, c.condition, c.want)
			})
		})
	}
}

func TestReadinessFollowsTheClass(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		for _, step := range []struct {
			class cloud.ClassStatus
			want  string
		}{
			{cloud.ClassStatus{}, "False NodeClassNotFound EC2NodeClass default does not exist"},
			{cloud.ClassStatus{Exists: true, Message: "no subnets"}, "False NodeClassNotReady EC2NodeClass default is not ready: no subnets"},
			{cloud.ClassStatus{Exists: true, Ready: true}, "True"},
			{cloud.ClassStatus{Exists: true, Pending: true}, "True"},
		} {
			w.Cloud.Set(func(b *fake.Behaviour) { b.Class = step.class })
			w.Pass(fake.Moment)
			wantCondition(w, pool, karpv1.ConditionNodeClassReady, step.want)
		}
		w.WantEvent(pool.Name, karpv1.ConditionNodeClassReady, "no subnets")
	})
}

func TestAutoModePoolIsToldWhyItIsIgnored(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) {
			pool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
		})
		w.Pass(fake.Moment)
		w.WantEvent(pool.Name, "UnsupportedNodeClass", "EKS Auto Mode")
		w.Check(w.Writes() == 0, "the pool was written to")
	})
}

func TestPoolWhoseNodesNeverJoinBacksOff(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } })
		w.Start()
		pool := w.Pool()
		paused := func() bool { return provisioner.LaunchBackoff(fake.Now(w, pool), time.Now()) != "" }
		fail := func(claims int) {
			for range claims {
				w.Claim(pool)
			}
			w.Pass(15*time.Minute + fake.Moment)
		}

		fail(1)
		w.Check(!paused(), "one timeout paused the pool")
		for _, pause := range []time.Duration{5 * time.Minute, 10 * time.Minute, 20 * time.Minute, 40 * time.Minute, time.Hour, time.Hour} {
			fail(3)
			wantCondition(w, pool, karpv1.ConditionNodeRegistrationHealthy, "False RegistrationFailed 4 of its last 4 launches timed out")
			wantCondition(w, pool, karpv1.ConditionReady, "True")
			w.Start()
			w.Pass(pause - 2*fake.Moment)
			w.Check(paused(), "the pause of %s ended early", pause)
			version := fake.Now(w, pool).ResourceVersion
			w.Pass(2 * fake.Moment)
			w.Check(!paused() && fake.Now(w, pool).ResourceVersion != version, "the pause of %s did not end with an update", pause)
		}
		w.WantEvent(pool.Name, karpv1.ConditionNodeRegistrationHealthy, "launches nothing until")

		fail(1)
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot, b.Class.Generation = nil, 2 })
		w.Pass(fake.Moment)
		w.Check(!paused(), "editing the class did not end the pause")
		wantCondition(w, pool, karpv1.ConditionNodeRegistrationHealthy, "Unknown")
		w.Machine(pool)
		wantCondition(w, pool, karpv1.ConditionNodeRegistrationHealthy, "True")
	})
}

func TestPoolWhoseNodesNeverInitializeBacksOff(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		agent := corev1.Taint{Key: "example.com/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{agent} })
		pause := func() time.Duration { return time.Until(provisioner.LaunchHistoryOf(fake.Now(w, pool)).PausedUntil) }
		register := func() *karpv1.NodeClaim {
			claim := w.Claim(pool)
			w.Pass(fake.BootTime + fake.Moment)
			return claim
		}

		register()
		wantCondition(w, pool, karpv1.ConditionNodeRegistrationHealthy, "Unknown")
		w.Pass(15 * time.Minute)
		for _, want := range []time.Duration{5 * time.Minute, 10 * time.Minute, 20 * time.Minute} {
			register()
			w.Start()
			w.Pass(15 * time.Minute)
			w.Check((want-pause()).Abs() < 10*time.Second, "the pool pauses for %s, want %s", pause(), want)
		}
		wantCondition(w, pool, karpv1.ConditionNodeRegistrationHealthy, "False RegistrationFailed 4 of its last 4 launches timed out before a node registered and initialised")

		claim := register()
		w.WantInstances(5, 1)
		w.Check(pause() > 0, "a node that only registered ended the pause")
		fake.Edit(w, w.NodeOf(claim), func(node *corev1.Node) { provisioner.RemoveTaint(node, agent) })
		w.Pass(fake.Moment)
		w.Check(pause() < 0, "a node that initialised did not end the pause")
	})
}
