package trial

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

// remove deletes by name, since a creation whose answer was lost may have taken effect. It removes no
// finalizer: only the controller can end the instance.
func (t *trial) remove(ctx context.Context) check.Line {
	t.Say("Removing everything. It takes two interrupts to cut that short.")
	topic := check.Topic{Check: check.LaunchCleanup}
	remedy := "once the controller runs: " + check.RemovalCommand(t.selector())
	ctx, cancel := context.WithTimeoutCause(ctx, max(t.Timeout, poolTimeout), errTimeout)
	defer cancel()
	var unconfirmed error
	var wasClean bool
	line := t.await(ctx, topic, func() (progress, error) {
		left, err := t.deleteObjects(ctx)
		if err == nil && len(left) == 0 {
			left, unconfirmed = t.leftInAWS(ctx)
		}
		// A claim that was being created as its pool went shows only at the second look.
		clean := err == nil && len(left) == 0
		defer func() { wasClean = clean }()
		if !clean {
			return progress{text: "still there: " + strings.Join(left, ", "), remedy: remedy}, err
		}
		return progress{done: wasClean, text: "the pod, the node, the pool and the class are gone"}, nil
	})
	switch {
	case line.Status != check.Passed:
		line.Remedy = remedy
	case unconfirmed != nil:
		why := check.Explain(unconfirmed)
		return topic.Skip(check.UnknownError{Cause: line.Message + ", but EC2 has not confirmed it: " + why.Cause,
			Remedy: "aws ec2 describe-instances --filters Name=tag:" + awsv1.TagNodePool + ",Values=" + t.name})
	}
	return line
}

type deleter[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// ensureDeleted reports whether the object was still there.
func ensureDeleted[T metav1.Object](ctx context.Context, client deleter[T], name string) (bool, error) {
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err == nil && object.GetDeletionTimestamp() == nil {
		err = client.Delete(ctx, name, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return true, err
}

// deleteObjects goes on past an error, and names what was still there. The pod goes first, so that no node is bought for it again.
func (t *trial) deleteObjects(ctx context.Context) (left []string, err error) {
	var errs []error
	note := func(what string) func(bool, error) {
		return func(there bool, err error) {
			if errs = append(errs, err); there {
				left = append(left, what)
			}
		}
	}
	note("the pod")(ensureDeleted(ctx, t.Kube.CoreV1().Pods(t.Namespace), t.name))
	note("the pool")(ensureDeleted(ctx, t.Karpenter.KarpenterV1().NodePools(), t.name))
	claims, err := t.claims(ctx)
	errs = append(errs, err)
	for _, claim := range claims {
		if left = append(left, "NodeClaim "+claim.Name); claim.DeletionTimestamp == nil {
			if err := t.Karpenter.KarpenterV1().NodeClaims().Delete(ctx, claim.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
	}
	note("the class")(ensureDeleted(ctx, t.Karpenter.AWSV1().EC2NodeClasses(), t.name))
	nodes, err := t.Kube.CoreV1().Nodes().List(ctx, t.ofPool())
	note("the Node")(err == nil && len(nodes.Items) > 0, err)
	return left, errors.Join(errs...)
}

// leftInAWS names the trial's instances and launch templates.
func (t *trial) leftInAWS(ctx context.Context) (left []string, err error) {
	if t.AWS == nil {
		return nil, errors.New("AWS could not be asked")
	}
	instances, instancesErr := t.AWS.InstancesByTags(ctx, map[string]string{awsv1.TagNodePool: t.name})
	for _, instance := range instances {
		if instance.State != api.Terminated && instance.State != cloud.InstanceTerminating {
			left = append(left, "instance "+instance.ID)
		}
	}
	templates, err := t.AWS.Templates(ctx, t.clusterName)
	for name, class := range templates {
		if class == t.name {
			left = append(left, "launch template "+name)
		}
	}
	slices.Sort(left)
	return left, errors.Join(instancesErr, err)
}
