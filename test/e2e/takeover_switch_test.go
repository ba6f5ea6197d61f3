package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// twoLooks is time enough for the product to look at the lease again, and to close a batch.
const twoLooks = 3 * time.Second

func awaitState(env *harness.Env, state takeover.State) {
	env.T.Helper()
	env.Await("the state "+string(state), func() bool {
		return env.Metric("karpenter_scheduler_provisioner_state", `state="`+string(state)+`"`) == 1
	})
}

func logged(env *harness.Env, fragments ...string) bool {
	log, err := os.ReadFile(env.Product().Log())
	env.Must(err)
	return slices.ContainsFunc(strings.Split(string(log), "\n"), func(line string) bool {
		return !slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(line, fragment) })
	})
}

// untouched returns a check that Karpenter's objects are as they are now.
func (k karpenter) untouched() func() bool {
	state := func() (all string) {
		for _, claim := range k.Claims() {
			all += k.read(claimsPath + claim.Name)
		}
		for _, node := range k.Nodes() {
			all += fmt.Sprint(node.Spec.Taints, node.Labels, node.Annotations, node.DeletionTimestamp == nil)
		}
		return all + k.read(poolsPath+k.Name) + k.read(classesPath+k.Name)
	}
	before := state()
	return func() bool { return state() == before }
}

func TestSwitchingFromKarpenterAndBack(t *testing.T) {
	env := harness.Serial(t)
	env.Pool(harness.Require(corev1.LabelOSStable, "linux"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "1h"))
	k := inPlaceOfProduct(env)

	// Karpenter is in the middle of one drain, and has tainted another node for a move.
	draining := k.launch("drain", "m6i.large")
	env.Deploy("evicted", 1, harness.DefaultScheduler(), harness.CPU("100m"))
	env.AwaitRunning("evicted", 1)
	k.taint(draining)
	env.Must(env.Karpenter.KarpenterV1().NodeClaims().Delete(env.Ctx, draining.Name, metav1.DeleteOptions{}))
	chosen := k.launch("chosen", "m6i.large", karpv1.ConditionDisruptionReason)
	k.taint(chosen)
	steady := k.launch("steady", "m6i.large")
	env.Pod("stays", harness.CPU("100m"), boundTo(chosen.Status.NodeName))
	extended := map[string]string{"nodeclaims.karpenter.sh": claimsPath + steady.Name, "nodepools.karpenter.sh": poolsPath + env.Name,
		"ec2nodeclasses.karpenter.k8s.aws": classesPath + env.Name}
	for resource, path := range extended {
		k.addField(resource, path)
	}
	env.Await("the taints to show", func() bool { return closed(env, draining) && closed(env, chosen) })
	untouched, calls := k.untouched(), env.AWS.Calls()
	passive := func() bool { return untouched() && maps.Equal(calls, env.AWS.Calls()) }

	t.Log("Without --take-over pods are scheduled and nothing else happens, even while Karpenter restarts.")
	env.RestartProduct(sandbox.ProductOptions{})
	awaitState(env, takeover.AwaitingTakeOver)
	env.Deploy("web", 1, harness.CPU("1"))
	env.Deploy("large", 1, harness.CPU("3"))
	web := env.AwaitRunning("web", 1)[0]
	k.hold("")
	env.Holds("nothing of Karpenter's is changed, and AWS is not called", twoLooks, passive)
	if !logged(env, "--take-over is not set", env.Name+"/"+takeover.DefaultLease) || env.Metric("karpenter_cluster_state_synced") != 1 {
		t.Error("the log does not say why the provisioner waits, or its caches are reported as not full")
	}

	t.Log("With it, the lease must be free too.")
	k.hold("karpenter-7c9f8d6b5-9qv4d_77aa")
	env.RestartProduct(sandbox.ProductOptions{Flags: []string{"--take-over"}})
	awaitState(env, takeover.AwaitingLease)
	env.Holds("nothing of Karpenter's is changed, and AWS is not called", 0, passive)

	k.hold("")
	awaitState(env, takeover.Active)
	awaitRemoved(env, draining)
	env.AwaitRunning("evicted", 1)
	env.AwaitRunning("large", 1)
	env.Await("the move to be rolled back", func() bool { return !closed(env, chosen) })
	env.Await("every claim to be judged for drift", func() bool {
		return !slices.ContainsFunc(env.Claims(), func(claim *karpv1.NodeClaim) bool {
			return !provisioner.Initialized(claim) || claim.Annotations[awsv1.AnnotationTagged] != "true" ||
				claim.Annotations[karpv1.AnnotationNodePoolHashVersion] == "v3" || claim.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] == "v5"
		})
	})
	env.ExpectLaunches(4)
	for _, adopted := range []*karpv1.NodeClaim{steady, chosen} {
		now := env.GetClaim(adopted.Name)
		if now == nil || provisioner.Leaving(now) || condition.Get(now, karpv1.ConditionDrifted) != nil || !maps.Equal(now.Labels, adopted.Labels) ||
			*condition.Get(now, karpv1.ConditionInitialized) != *condition.Get(adopted, karpv1.ConditionInitialized) {
			t.Errorf("NodeClaim %s was not adopted as it was: %+v", adopted.Name, now)
		}
	}
	if running := env.Running("web"); len(running) != 1 || running[0].UID != web.UID || len(env.Running("stays")) != 1 {
		t.Error("a pod of an adopted node was moved")
	}
	for _, path := range extended {
		if !k.hasField(path) {
			t.Errorf("%s has lost a field that we do not know", path)
		}
	}

	t.Log("The flag is not needed again, until Karpenter has had the lease.")
	env.RestartProduct(sandbox.ProductOptions{})
	awaitState(env, takeover.Active)
	k.expectToAdopt()
	k.hold("karpenter-7c9f8d6b5-t8m2w_0b3c")
	env.Await("the product to give way", func() bool { return logged(env, "may no longer act", env.Name) })
	env.AllowExit()
	env.RestartProduct(sandbox.ProductOptions{})
	awaitState(env, takeover.AwaitingTakeOver)
}

// expectToAdopt checks what Karpenter goes by when it finds our nodes, and would replace them for.
func (k karpenter) expectToAdopt() {
	class, err := k.Karpenter.AWSV1().EC2NodeClasses().Get(k.Ctx, k.Name, metav1.GetOptions{})
	k.Must(err)
	pool := k.GetPool(k.Name)
	// It gives claims its own hashes only if their pool or class bears another version than its own.
	if pool.Annotations[karpv1.AnnotationNodePoolHashVersion] == "v3" || class.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] == "v5" {
		k.T.Errorf("the pool or the class keeps Karpenter's hash version: %v, %v", pool.Annotations, class.Annotations)
	}
	if class.Status.InstanceProfile != k.class.Status.InstanceProfile {
		k.T.Errorf("the instance profile %s became %s", k.class.Status.InstanceProfile, class.Status.InstanceProfile)
	}
	for _, claim := range k.Claims() {
		// It reads a claim's labels, and not its node's.
		for _, r := range pool.Spec.Template.Spec.Requirements {
			if value, present := claim.Labels[r.Key]; !requirement.Allows(r, value, present) {
				k.T.Errorf("the labels of NodeClaim %s do not meet %s", claim.Name, requirement.Text(r))
			}
		}
		node := k.GetNode(claim.Status.NodeName)
		if !condition.IsTrue(claim, karpv1.ConditionReady) || condition.Get(claim, karpv1.ConditionDrifted) != nil || claim.Status.ImageID == "" ||
			claim.OwnerReferences[0].UID != pool.UID || !provisioner.HasFinalizer(claim) {
			k.T.Errorf("Karpenter would not keep NodeClaim %+v", claim)
		}
		if node.Labels[awsv1.LabelEC2NodeClass] != k.Name || node.OwnerReferences[0].UID != claim.UID || !provisioner.HasFinalizer(node) {
			k.T.Errorf("Karpenter would not take node %+v for its own", node.ObjectMeta)
		}
		instance, _ := k.AWS.Instance(instanceOf(claim))
		for key, value := range map[string]string{awsv1.TagEKSClusterName: sandbox.ClusterName, awsv1.TagClusterPrefix + sandbox.ClusterName: awsv1.TagClusterOwned,
			awsv1.TagNodePool: k.Name, awsv1.TagEC2NodeClass: k.Name, awsv1.TagNodeClaim: claim.Name} {
			if instance.Tags[key] != value {
				k.T.Errorf("the instance of NodeClaim %s lacks the tag %s=%s", claim.Name, key, value)
			}
		}
	}
}
