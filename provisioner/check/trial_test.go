package check_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check/trial"
)

// launch is a world in which a controller answers at once, as far as its fields let it.
type launch struct {
	*world

	options   trial.Options
	interrupt context.CancelFunc
	// mayNot is a verb and a resource that the user lacks.
	mayNot string
	// classFault is the message of a condition that is False.
	classFault string
	// reached are the conditions that the claim gets. Without any there is no claim.
	reached []string
	status  corev1.PodStatus
}

func (l *launch) control() {
	onCreate := func(f *clienttesting.Fake, resource string, do func(runtime.Object)) {
		f.ReactionChain = slices.Insert(f.ReactionChain, len(f.ReactionChain)-1, clienttesting.Reactor(&clienttesting.SimpleReactor{Verb: "create", Resource: resource,
			Reaction: func(a clienttesting.Action) (bool, runtime.Object, error) {
				object := a.(clienttesting.CreateAction).GetObject()
				do(object)
				return resource == "selfsubjectaccessreviews", object, nil
			}}))
	}
	ready := func(object condition.Object) {
		for _, name := range object.ReadyDependencies() {
			condition.SetTrue(object, name, time.Now())
		}
	}
	onCreate(&l.kube.Fake, "selfsubjectaccessreviews", func(o runtime.Object) {
		review := o.(*authorizationv1.SelfSubjectAccessReview)
		review.Status.Allowed = review.Spec.ResourceAttributes.Verb+" "+review.Spec.ResourceAttributes.Resource != l.mayNot
	})
	onCreate(&l.karpenter.Fake, "nodepools", func(o runtime.Object) { ready(o.(*karpv1.NodePool)) })
	onCreate(&l.karpenter.Fake, "ec2nodeclasses", func(o runtime.Object) {
		if ready(o.(*awsv1.EC2NodeClass)); l.classFault != "" {
			condition.SetFalse(o.(*awsv1.EC2NodeClass), awsv1.ConditionValidationSucceeded, "AccessDenied", l.classFault, time.Now())
		}
	})
	onCreate(&l.kube.Fake, "pods", func(o runtime.Object) {
		pod := o.(*corev1.Pod)
		pod.Spec.NodeName, pod.Status = "new", l.status
		claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "claim", Labels: pod.Spec.NodeSelector}, Status: karpv1.NodeClaimStatus{ProviderID: "aws:///z/i-1", NodeName: "new"}}
		for _, name := range l.reached {
			condition.SetTrue(claim, name, time.Now())
		}
		if len(l.reached) > 0 {
			l.must(l.karpenter.Tracker().Add(claim))
		} else {
			l.add(&corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: "e", Namespace: pod.Namespace}, Message: "the quota is used up"})
		}
	})
}

// left counts the objects beyond the user's own pool and class.
func (l *launch) left() int {
	ctx, all := l.t.Context(), metav1.ListOptions{}
	pods, podsErr := l.kube.CoreV1().Pods("").List(ctx, all)
	pools, poolsErr := l.karpenter.KarpenterV1().NodePools().List(ctx, all)
	claims, claimsErr := l.karpenter.KarpenterV1().NodeClaims().List(ctx, all)
	classes, classesErr := l.karpenter.AWSV1().EC2NodeClasses().List(ctx, all)
	l.must(errors.Join(podsErr, poolsErr, claimsErr, classesErr))
	return len(pods.Items) + len(claims.Items) + len(pools.Items) - 1 + len(classes.Items) - 1
}

func TestLaunch(t *testing.T) {
	const rest, removed = "* notChecked an earlier step", "launch-cleanup passed are gone"
	answer := func(l *launch, verb, resource string, react func(clienttesting.Action) (bool, error)) {
		reaction := func(a clienttesting.Action) (bool, runtime.Object, error) {
			handled, err := react(a)
			return handled, nil, err
		}
		l.kube.PrependReactor(verb, resource, reaction)
		l.karpenter.PrependReactor(verb, resource, reaction)
	}
	interruptAt := func(resource string) func(*launch) {
		return func(l *launch) {
			l.reached = l.reached[:1]
			answer(l, "create", resource, func(clienttesting.Action) (bool, error) { l.interrupt(); return false, nil })
		}
	}
	for _, s := range []struct {
		name   string
		change func(*launch)
		left   int
		want   []string
	}{
		{"a sound installation", func(*launch) {}, 0, []string{"launch-pool passed Ready", "launch-node passed joined as new", "launch-pod passed karpenter-scheduler bound a pod to new", removed}},
		{"Karpenter is in charge", func(l *launch) {
			l.must(l.kube.CoordinationV1().Leases("kube-system").Delete(l.t.Context(), "karpenter-leader-election", metav1.DeleteOptions{}))
			l.lease("karpenter-5d9_1", 0)
		}, 0, []string{"launch-pool failed take over", rest}},
		{"no such class", func(l *launch) { l.options.NodeClass = "gpu" }, 0, []string{"launch-pool failed no EC2NodeClass gpu", rest}},
		{"a class that is read only in part", func(l *launch) {
			l.karpenter.PrependReactor("list", "ec2nodeclasses", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, parse[awsv1.EC2NodeClassList](`{items: [{metadata: {name: later}, spec: {subnetSelectorTerms: [{cidr: 10.0.0.0/8}]}}]}`), nil
			})
		}, 0, []string{"launch-pool failed later cannot be copied: spec.subnetSelectorTerms[0].cidr", rest}},
		{"the user could not remove it", func(l *launch) { l.mayNot = "delete nodepools" }, 0, []string{"launch-pool notChecked you may not delete nodepools", rest}},
		{"the class is not Ready", func(l *launch) { l.classFault = "lacks ec2:RunInstances" }, 0, []string{"launch-pool failed lacks ec2:RunInstances", rest, removed}},
		{"the pool's creation loses its answer", func(l *launch) {
			answer(l, "create", "nodepools", func(a clienttesting.Action) (bool, error) {
				l.must(l.karpenter.Tracker().Add(a.(clienttesting.CreateAction).GetObject()))
				return true, errors.New("connection reset")
			})
		}, 0, []string{"launch-pool failed connection reset", rest, removed}},
		{"a policy refuses the pod", func(l *launch) {
			answer(l, "create", "pods", func(a clienttesting.Action) (bool, error) { return true, forbidden(a) })
		}, 0, []string{"launch-node failed --image", rest, removed}},
		{"nothing is launched", func(l *launch) { l.reached = nil }, 0, []string{"launch-node failed the quota is used up", rest, removed}},
		{"the node does not join", func(l *launch) { l.reached = l.reached[:1] }, 0, []string{"launch-node failed access entry", rest, removed}},
		{"the node does not get Ready", func(l *launch) { l.reached = l.reached[:2] }, 0, []string{"launch-node failed network plugin", rest, removed}},
		{"the image cannot be pulled", func(l *launch) {
			l.status = *parse[corev1.PodStatus](`{containerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}]}`)
		}, 0, []string{"launch-pod failed after 10m0s, the pod is Pending: ImagePullBackOff", removed}},
		{"the pod fails", func(l *launch) { l.status = corev1.PodStatus{Phase: corev1.PodFailed} }, 0, []string{"launch-pod failed after 0s", removed}},
		{"an interrupt as the class is made", interruptAt("ec2nodeclasses"), 0, []string{"launch-pool notChecked interrupted", rest, removed}},
		{"an interrupt as the node starts", interruptAt("pods"), 0, []string{"launch-node notChecked interrupted", rest, removed}},
		{"the API server stumbles in the removal", func(l *launch) {
			failures := 3
			answer(l, "delete", "nodepools", func(clienttesting.Action) (bool, error) { failures--; return failures >= 0, errors.New("timeout") })
		}, 0, []string{removed}},
		{"the controller does not end the node", func(l *launch) {
			answer(l, "delete", "nodeclaims", func(clienttesting.Action) (bool, error) { return true, nil })
		}, 1, []string{"launch-cleanup failed still there: NodeClaim claim"}},
		{"instances may not be listed", func(l *launch) { l.operatorLacks("ec2:DescribeInstances") }, 0, []string{"launch-cleanup notChecked ec2:DescribeInstances"}},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				l := &launch{world: newWorld(t), reached: []string{karpv1.ConditionLaunched, karpv1.ConditionRegistered, karpv1.ConditionInitialized},
					status: *parse[corev1.PodStatus](`{phase: Running, conditions: [{type: Ready, status: "True"}]}`)}
				l.options = trial.Options{SchedulerName: "karpenter-scheduler", Timeout: 10 * time.Minute, Kube: l.kube, Karpenter: l.karpenter, Say: func(string) {}}
				l.pool("own", "", "")
				l.lease(ourHolder, 0)
				l.control()
				ctx, interrupt := context.WithCancel(t.Context())
				defer interrupt()
				l.interrupt = interrupt
				s.change(l)
				facts, inspector, err := l.Read(ctx)
				l.must(err)
				l.options.AWS = inspector
				l.karpenter.ClearActions()
				lines := trial.Run(ctx, facts, l.options)
				expect(t, lines, s.want...)
				created := slices.ContainsFunc(l.karpenter.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() == "create" })
				if removal := strings.HasSuffix(string(lines[len(lines)-1].Check), "cleanup"); created != removal || lines[0].Check != check.LaunchPool || l.left() != s.left {
					t.Errorf("created: %t; %d objects are left, after %+v", created, l.left(), lines)
				}
			})
		})
	}
}
