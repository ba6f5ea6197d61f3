// Package trial proves an installation from end to end. It has the controller launch one small node
// in a tainted pool of its own, runs a pod there, and removes all of that again.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

const (
	pollInterval = time.Second
	// poolTimeout bounds the wait for a Ready pool. A class without a fault is Ready within a minute or two.
	poolTimeout = 3 * time.Minute
	// writeTimeout bounds a creation, which an interrupt does not cut short: it could then take effect after the removal.
	writeTimeout = 30 * time.Second
)

// Options say how to launch.
type Options struct {
	// NodeClass names the class to copy. By default it is the first for Linux.
	NodeClass string
	// InstanceTypes replace the choice of a small type.
	InstanceTypes        []string
	Image, SchedulerName string
	// Timeout bounds the launch, and then the removal.
	Timeout time.Duration

	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// AWS confirms the removal. It may be nil.
	AWS *api.Inspector
	// Say tells the user of progress.
	Say func(text string)
}

type trial struct {
	Options

	Class           *awsv1.EC2NodeClass
	Namespace, name string
	clusterName     string
}

var steps = []check.ID{check.LaunchPool, check.LaunchNode, check.LaunchPod}

// Run returns a line for each step. If it has created anything, it removes that before it returns, even once the context has ended.
func Run(ctx context.Context, facts *check.Facts, options Options) (lines []check.Line) {
	t := &trial{Options: options, Namespace: facts.ServiceAccount().Namespace, name: "karpenter-scheduler-check-" + rand.String(5), clusterName: facts.ClusterName}
	if refusal := t.prepare(ctx, facts); refusal != nil {
		return skipRest([]check.Line{*refusal})
	}
	t.Say(fmt.Sprintf("Launching a node from a copy of EC2NodeClass %s. If this process is killed, run: %s", t.Class.Name, check.RemovalCommand(t.selector())))
	defer func() { lines = append(lines, t.remove(context.WithoutCancel(ctx))) }()
	ctx, cancel := context.WithTimeoutCause(ctx, t.Timeout, errTimeout)
	defer cancel()
	for _, step := range []func(context.Context) check.Line{t.readyPool, t.launchNode, t.runPod} {
		if lines = append(lines, step(ctx)); lines[len(lines)-1].Status != check.Passed {
			break
		}
	}
	return skipRest(lines)
}

var errTimeout = errors.New("out of time")

func skipRest(lines []check.Line) []check.Line {
	why := check.UnknownError{Cause: "an earlier step did not pass", Remedy: "see " + string(lines[len(lines)-1].Check)}
	for _, id := range steps[len(lines):] {
		lines = append(lines, check.Topic{Check: id}.Skip(why))
	}
	return lines
}

// prepare chooses the class, and returns a line if nothing should be created.
func (t *trial) prepare(ctx context.Context, facts *check.Facts) *check.Line {
	topic := check.Topic{Check: check.LaunchPool}
	for _, class := range slices.Backward(facts.Objects.Classes.Value) {
		if class.Name == t.NodeClass || t.NodeClass == "" && !check.IsWindows(class.EC2NodeClass) {
			t.Class = class.EC2NodeClass
		}
	}
	switch err := cmp.Or(facts.Controller.Provisioning.Err, facts.Objects.Classes.Err); {
	case err != nil:
		return new(topic.Skip(err))
	case !facts.Controller.Provisioning.Value:
		return new(topic.Fail("karpenter-scheduler does not manage this cluster's nodes: no process of it holds Karpenter's lease",
			"install it first, and beside Karpenter let it take over, as docs/migrating.md says"))
	case t.Class == nil:
		return new(topic.Fail("there is no EC2NodeClass "+cmp.Or(t.NodeClass, "for Linux"), "give --node-class the name of one, or its file with -f"))
	case len(t.Class.Unread.Errors()) > 0:
		// The copy would lack the field, and might then select other subnets or images.
		return new(topic.Fail(fmt.Sprintf("EC2NodeClass %s cannot be copied: %v", t.Class.Name, t.Class.Unread.Errors().ToAggregate()), "correct the field, or give --node-class another class"))
	}
	if err := t.mayCreateAndRemove(ctx); err != nil {
		return new(topic.Skip(err))
	}
	return nil
}

// mayCreateAndRemove asks first, so that nothing is made that this user could not remove.
func (t *trial) mayCreateAndRemove(ctx context.Context) error {
	var lacking []string
	all := []string{"create", "get", "delete"}
	for _, need := range []struct {
		group, resource, namespace string
		verbs                      []string
	}{
		{karpv1.Group, "nodepools", "", all}, {awsv1.Group, "ec2nodeclasses", "", all}, {"", "pods", t.Namespace, all},
		{karpv1.Group, "nodeclaims", "", []string{"list", "delete"}}, {"", "nodes", "", []string{"list"}},
	} {
		for _, verb := range need.verbs {
			review, err := t.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
				ResourceAttributes: &authorizationv1.ResourceAttributes{Group: need.group, Resource: need.resource, Namespace: need.namespace, Verb: verb},
			}}, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			if !review.Status.Allowed {
				lacking = append(lacking, verb+" "+need.resource)
			}
		}
	}
	if len(lacking) > 0 {
		return check.UnknownError{Cause: "you may not " + strings.Join(lacking, ", "), Remedy: "run check --launch as a Kubernetes user who may"}
	}
	return nil
}

// create makes an object, unless the context has ended.
func create[T any](ctx context.Context, send func(context.Context, T, metav1.CreateOptions) (T, error), object T) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The wait that follows reports the end of the context.
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	_, err := send(ctx, object, metav1.CreateOptions{})
	return err
}

const admit = "see to it that the API server admits the object"

func (t *trial) readyPool(ctx context.Context) check.Line {
	topic, classes, pools := check.Topic{Check: check.LaunchPool}, t.Karpenter.AWSV1().EC2NodeClasses(), t.Karpenter.KarpenterV1().NodePools()
	if err := create(ctx, classes.Create, t.class()); err != nil {
		return topic.Fail("creating the class: "+err.Error(), admit)
	}
	if err := create(ctx, pools.Create, t.pool()); err != nil {
		return topic.Fail("creating the pool: "+err.Error(), admit)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, poolTimeout, errTimeout)
	defer cancel()
	return t.await(ctx, topic, func() (progress, error) {
		class, classErr := classes.Get(ctx, t.name, metav1.GetOptions{})
		pool, poolErr := pools.Get(ctx, t.name, metav1.GetOptions{})
		if err := cmp.Or(classErr, poolErr); err != nil {
			return progress{}, err
		}
		return poolProgress(class, pool), nil
	})
}

func (t *trial) launchNode(ctx context.Context) check.Line {
	topic := check.Topic{Check: check.LaunchNode}
	if err := create(ctx, t.Kube.CoreV1().Pods(t.Namespace).Create, t.pod()); err != nil {
		return topic.Fail("creating the pod: "+err.Error(), admit+"; a policy may want another --image")
	}
	return t.await(ctx, topic, func() (progress, error) {
		claims, err := t.claims(ctx)
		if slices.ContainsFunc(claims, func(claim karpv1.NodeClaim) bool { return claim.Status.ProviderID != "" }) {
			return nodeProgress(claims, ""), err
		}
		return nodeProgress(claims, t.latestWarning(ctx)), err
	})
}

func (t *trial) runPod(ctx context.Context) check.Line {
	return t.await(ctx, check.Topic{Check: check.LaunchPod}, func() (progress, error) {
		pod, err := t.Kube.CoreV1().Pods(t.Namespace).Get(ctx, t.name, metav1.GetOptions{})
		if err != nil {
			return progress{}, err
		}
		return podProgress(pod), nil
	})
}

func (t *trial) ofPool() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: karpv1.LabelNodePool + "=" + t.name}
}

func (t *trial) claims(ctx context.Context) ([]karpv1.NodeClaim, error) {
	list, err := t.Karpenter.KarpenterV1().NodeClaims().List(ctx, t.ofPool())
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// latestWarning skips the scheduler's events, which only say that no node fits yet.
func (t *trial) latestWarning(ctx context.Context) string {
	list, err := t.Kube.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + t.name})
	if err != nil {
		return ""
	}
	var latest corev1.Event
	at := func(e *corev1.Event) int64 { return max(e.LastTimestamp.Unix(), e.EventTime.Unix()) }
	for _, event := range list.Items {
		if !strings.Contains(event.Message, "nodes are available") && !strings.HasPrefix(event.Message, "no nodes available") && at(&event) >= at(&latest) {
			latest = event
		}
	}
	return latest.Message
}

// await looks until a step is done or has failed, or the context ends. An error in looking may pass, so it ends nothing.
func (t *trial) await(ctx context.Context, topic check.Topic, look func() (progress, error)) check.Line {
	last := progress{text: "nothing was seen", remedy: "give a longer --launch-timeout"}
	for started, ticks := time.Now(), time.Tick(pollInterval); ; {
		now, err := look()
		if err != nil {
			now = progress{text: err.Error(), remedy: "see that the API server can be reached"}
		}
		if err == nil || ctx.Err() == nil {
			if now.text != last.text {
				t.Say(fmt.Sprintf("%s: %s", topic.Check, now.text))
			}
			last = now
		}
		waited := time.Since(started).Round(time.Second)
		switch {
		case last.done:
			return topic.Pass(fmt.Sprintf("%s, after %s", last.text, waited))
		case last.failed || errors.Is(context.Cause(ctx), errTimeout):
			return topic.Fail(fmt.Sprintf("after %s, %s", waited, last.text), last.remedy)
		case ctx.Err() != nil:
			return topic.Skip(check.UnknownError{Cause: "interrupted when " + last.text, Remedy: "run check --launch again"})
		}
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
}
