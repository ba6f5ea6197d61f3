package e2e

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

// handOverScenario is one scenario of BenchmarkHandOver. Every node is an m6i.xlarge, with 3,920m of CPU for pods.
type handOverScenario struct {
	name string
	// prepare builds the starting state, and is not measured. play makes the changes that are.
	prepare, play func(*contender)
	// done says when the scenario is over, and limit when it is given up.
	done  func(*contender) bool
	limit time.Duration
	// timeToReady is the figure that is compared. It is given the pods that were created during the play.
	timeToReady func(podRecords) time.Duration
}

var handOverScenarios = []handOverScenario{rolloutScenario(), trickleScenario(), placeholdersScenario(), daemonSetScenario()}

// rolloutScenario replaces pods that each need a whole node, one at a time. Only the first needs a new
// node: each later one can have the node that its predecessor frees.
func rolloutScenario() handOverScenario {
	const replicas = 4
	const update = `{"spec": {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}, "template": {"metadata": {"labels": {"version": "2"}}}}}`
	return handOverScenario{
		name: "rollout", limit: 270 * time.Second,
		prepare: func(c *contender) {
			c.Deploy("web", replicas, c.pod(harness.CPU("3"))...)
			c.AwaitRunning("web", replicas)
		},
		play: func(c *contender) {
			_, err := c.Kube.AppsV1().Deployments(c.Name).Patch(c.Ctx, "web", types.MergePatchType, []byte(update), metav1.PatchOptions{})
			c.Must(err)
		},
		done: func(c *contender) bool {
			return len(slices.DeleteFunc(c.Running("web"), func(pod *corev1.Pod) bool { return pod.Labels["version"] != "2" })) == replicas
		},
		timeToReady: podRecords.span,
	}
}

// trickleScenario grows a Deployment by a pod every 2 s, so that several nodes are always on their way. Four pods fill a node.
func trickleScenario() handOverScenario {
	const replicas = 60
	return handOverScenario{
		name: "trickle", limit: 300 * time.Second,
		prepare: func(c *contender) { c.Deploy("web", 0, c.pod(harness.CPU("900m"))...) },
		play: func(c *contender) {
			c.every(2*time.Second, replicas, func(round int) { c.Scale("web", int32(round+1)) })
		},
		done:        func(c *contender) bool { return len(c.Running("web")) == replicas },
		timeToReady: podRecords.meanWait,
	}
}

// placeholdersScenario is overprovisioning: pods of negative priority hold a node each, and real pods
// take those nodes one after another. It ends when the placeholders run again.
func placeholdersScenario() handOverScenario {
	const nodes = 3
	return handOverScenario{
		name: "placeholders", limit: 180 * time.Second,
		prepare: func(c *contender) {
			c.Deploy("placeholder", nodes, c.pod(harness.CPU("3"), withPriorityClass(c.Name+"-placeholder"))...)
			c.Deploy("web", 0, c.pod(harness.CPU("3"))...)
			c.AwaitRunning("placeholder", nodes)
		},
		play: func(c *contender) {
			c.every(10*time.Second, nodes, func(round int) { c.Scale("web", int32(round+1)) })
		},
		done: func(c *contender) bool {
			return len(c.Running("web")) == nodes && len(c.Running("placeholder")) == nodes
		},
		timeToReady: func(pods podRecords) time.Duration { return pods.of("web").meanWait() },
	}
}

// daemonSetScenario adds a critical DaemonSet to nodes that are too full for it. Its pods are the stock
// scheduler's on both sides, and each must preempt one pod. The victim's successor would fit on the same node
// at once, if it overlooked the nomination. The scenario ends when the successors run.
func daemonSetScenario() handOverScenario {
	const nodes, replicas = 3, 9
	// A younger node holds room for any DaemonSet that it lacks, which would hide a fight over that room.
	const nodeAge = 3 * time.Minute
	return handOverScenario{
		name: "daemonset", limit: 100 * time.Second,
		prepare: func(c *contender) {
			// The spacers leave each node with three pods, and room for a fourth.
			c.Deploy("spacer", nodes, c.pod(harness.CPU("900m"), harness.OnePerNode())...)
			c.AwaitRunning("spacer", nodes)
			c.Deploy("web", replicas, c.pod(harness.CPU("900m"))...)
			c.AwaitRunning("web", replicas)
			c.Scale("spacer", 0)
			time.Sleep(nodeAge)
		},
		play: func(c *contender) {
			c.DaemonSet("agent", harness.CPU("1500m"), withPriorityClass("system-node-critical"))
		},
		done: func(c *contender) bool {
			return len(c.Running("web")) == replicas && len(c.Running("agent")) == len(c.Nodes())
		},
		// The DaemonSet's first pods are those for the full nodes.
		timeToReady: func(pods podRecords) time.Duration {
			agents := pods.of("agent")
			return agents[:min(nodes, len(agents))].span()
		},
	}
}

func withPriorityClass(name string) harness.PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.PriorityClassName = name }
}
