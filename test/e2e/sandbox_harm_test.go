package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

// These tests play a product that loses work, takes a service down or pays for an idle node. The real
// product leaves their pools and claims alone, since those are of another kind of class.

func ofOtherClass(pool *karpv1.NodePool) {
	pool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: "example.com", Kind: "OtherClass", Name: "other"}
}

// claimByHand starts an instance, and gives it an initialised claim, whose name it returns.
func claimByHand(env *harness.Env, pool *karpv1.NodePool, annotations map[string]string) (string, awssim.Instance) {
	env.T.Helper()
	instance := launchByHand(env, "m6i.large", "", kubelet.Behaviour{})
	claim, err := env.Karpenter.KarpenterV1().NodeClaims().Create(env.Ctx, &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: pool.Name + "-" + instance.ID, Labels: map[string]string{karpv1.LabelNodePool: pool.Name}, Annotations: annotations},
		Spec:       karpv1.NodeClaimSpec{NodeClassRef: pool.Spec.Template.Spec.NodeClassRef, Requirements: pool.Spec.Template.Spec.Requirements},
	}, metav1.CreateOptions{})
	env.Must(err)
	editClaimStatus(env, claim.Name, func(claim *karpv1.NodeClaim) {
		claim.Status.ProviderID, claim.Status.NodeName = instance.ProviderID(), instance.PrivateDNSName
		condition.SetTrue(claim, karpv1.ConditionRegistered, time.Now())
		condition.SetTrue(claim, karpv1.ConditionInitialized, time.Now())
	})
	return claim.Name, instance
}

// editClaimStatus returns once the cache has the edit.
func editClaimStatus(env *harness.Env, name string, edit func(*karpv1.NodeClaim)) {
	env.T.Helper()
	claims := env.Karpenter.KarpenterV1().NodeClaims()
	claim, err := claims.Get(env.Ctx, name, metav1.GetOptions{})
	env.Must(err)
	edit(claim)
	claim, err = claims.UpdateStatus(env.Ctx, claim, metav1.UpdateOptions{})
	env.Must(err)
	env.Await("the edit of claim "+name, func() bool {
		cached := env.GetClaim(name)
		return cached != nil && cached.ResourceVersion == claim.ResourceVersion
	})
}

func chooseByHand(env *harness.Env, name string, reason karpv1.DisruptionReason) {
	env.T.Helper()
	editClaimStatus(env, name, func(claim *karpv1.NodeClaim) {
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, string(reason), "", time.Now())
	})
}

// evictAsProduct evicts one of an app's running pods, and waits until it is gone.
func evictAsProduct(env *harness.Env, app string) {
	env.T.Helper()
	name := env.Running(app)[0].Name
	env.Must(kubernetes.NewForConfigOrDie(asProduct(env)).CoreV1().Pods(env.Name).EvictV1(env.Ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: env.Name},
	}))
	env.Await("pod "+name+" to go", func() bool {
		_, err := env.Informers.Core().V1().Pods().Lister().Pods(env.Name).Get(name)
		return err != nil
	})
}

func TestWatcherSeesWorkLostByChoice(t *testing.T) {
	env := harness.Parallel(t)
	claim, instance := claimByHand(env, env.CreatePool(ofOtherClass), nil)
	stock := harness.DefaultScheduler()
	env.Pod("early", stock)
	env.Pod("bare", stock)
	env.Pod("safe", stock, harness.Annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"))
	env.Job("batch", kubelet.Never, stock)
	env.ApplyYAML(`
apiVersion: batch/v1
kind: Job
metadata: {name: retried}
spec:
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {labels: {app: retried}}
    spec: {restartPolicy: Never, nodeSelector: {` + harness.Label + `: $NAME}, containers: [{name: app, image: pause}]}`)
	env.Deploy("pinned", 1, boundTo(env.AwaitRunning("", 5)[0].Spec.NodeName))
	env.AwaitRunning("", 6)

	evictAsProduct(env, "early")
	chooseByHand(env, claim, karpv1.DisruptionReasonUnderutilized)
	evictAsProduct(env, "safe")
	evictAsProduct(env, "retried")
	expectNoViolation(env)

	evictAsProduct(env, "batch")
	expectViolation(env, safety.Work, "was evicted for the reason Underutilized although it runs to completion")
	evictAsProduct(env, "pinned")
	expectViolation(env, safety.Work, "template sets nodeName")

	env.AwaitRunning("pinned", 1)
	env.Scale("pinned", 0)
	env.Await("the pinned pod to go", func() bool { return len(env.Pods("pinned")) == 0 })
	// The request is unsigned, so EC2 refuses it. The attempt is what counts.
	answer, err := http.PostForm(env.AWSEndpoint(), url.Values{"Action": {"TerminateInstances"}, "InstanceId.1": {instance.ID}})
	env.Must(err)
	env.Must(answer.Body.Close())
	expectViolation(env, safety.Work, "ended with its instance for the reason Underutilized although it has no controller")
}

func TestWatcherSeesAWorkloadTakenBelowItsBrake(t *testing.T) {
	env := harness.Parallel(t)
	pool := env.CreatePool(ofOtherClass)
	claim, _ := claimByHand(env, pool, nil)
	for _, app := range []string{"web", "budgeted"} {
		env.Deploy(app, 4, harness.DefaultScheduler())
		env.AwaitRunning(app, 4)
	}
	env.PDB("budgeted", 4)
	chooseByHand(env, claim, karpv1.DisruptionReasonDrifted)

	for range 2 {
		evictAsProduct(env, "web")
		env.AwaitRunning("web", 4)
	}
	// From here on, the namespace refuses successors.
	env.ApplyYAML(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: "0"}}}`)
	env.Await("the quota to hold", func() bool {
		probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: env.Template("probe").Spec}
		_, err := env.Kube.CoreV1().Pods(env.Name).Create(env.Ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return apierrors.IsForbidden(err)
	})
	evictAsProduct(env, "budgeted")
	evictAsProduct(env, "budgeted")
	evictAsProduct(env, "web")
	expectNoViolation(env)

	evictAsProduct(env, "web")
	expectViolation(env, safety.Brake, "1 of the 4 replicas of "+env.Name+"/Deployment/web were unavailable, and the brake allows 1")

	env.EditPool(pool.Name, func(pool *karpv1.NodePool) {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, "karpenter-scheduler/evictions.v1", `{"`+env.Name+`/Deployment/web":{"ready":4,"atOnce":3}}`)
	})
	evictAsProduct(env, "web")
	expectNoViolation(env)
	evictAsProduct(env, "web")
	expectViolation(env, safety.Brake, "the brake allows 3")
}

// One empty node has room held for a pod whose drain a PDB blocks, and the other may not be disrupted.
// The test has the cluster to itself, since any pod that waits for a node could excuse the room.
func TestWatcherSeesANodeThatStaysEmpty(t *testing.T) {
	env := harness.Serial(t)
	env.Safety.SetEmptySlack(4 * time.Second)
	t.Cleanup(func() { env.Safety.SetEmptySlack(safety.EmptySlack) })
	pool := env.CreatePool(ofOtherClass, harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "0s"))
	old, _ := claimByHand(env, pool, nil)
	env.Deploy("solo", 1, harness.DefaultScheduler())
	env.AwaitRunning("solo", 1)
	env.PDB("solo", 0)
	chooseByHand(env, old, karpv1.DisruptionReasonDrifted)
	editClaimStatus(env, old, func(claim *karpv1.NodeClaim) {
		condition.Set(claim, karpv1.ConditionDrained, metav1.ConditionUnknown, "DrainBlocked", "", time.Now())
	})
	_, kept := claimByHand(env, pool, map[string]string{karpv1.AnnotationDoNotDisrupt: "true"})
	env.Await("the node that is kept", func() bool { return env.GetNode(kept.PrivateDNSName) != nil })
	slots, err := slot.Encode([]slot.Slot{{Group: "solo", Count: 1, Since: time.Now(), Purpose: slot.ForMove}})
	env.Must(err)
	idle, _ := claimByHand(env, pool, slots)

	var got []safety.Violation
	env.Await("a violation", func() bool { got = env.Violations(); return len(got) > 0 })
	if len(got) != 1 || got[0].Rule != safety.EmptyNodes || !strings.Contains(got[0].Message, idle) {
		t.Errorf("want only claim %s reported as empty, got %v", idle, got)
	}
}
