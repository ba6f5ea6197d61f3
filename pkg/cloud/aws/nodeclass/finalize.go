package nodeclass

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
)

func addFinalizer(object *awsv1.EC2NodeClass) {
	if !slices.Contains(object.Finalizers, awsv1.FinalizerTermination) {
		object.Finalizers = append(object.Finalizers, awsv1.FinalizerTermination)
	}
}

func removeFinalizer(object *awsv1.EC2NodeClass) {
	object.Finalizers = slices.DeleteFunc(object.Finalizers, func(name string) bool { return name == awsv1.FinalizerTermination })
}

// finalize waits until no claim refers to a deleted class, or the class is wanted again. It then deletes
// the launch templates and the instance profiles that no claim uses, and removes the finalizer.
func (c *Controller) finalize(ctx context.Context, object *awsv1.EC2NodeClass) (time.Duration, error) {
	if !slices.Contains(object.Finalizers, awsv1.FinalizerTermination) {
		return 0, nil
	}
	names, err := claimNamesOf(ctx, c.Kube, object.Name)
	if err != nil {
		return 0, err
	}
	if len(names) > 0 && !c.isWantedAgain(object) {
		c.Kube.Events.Event(object, corev1.EventTypeNormal, "WaitingOnNodeClaimTermination",
			fmt.Sprintf("The class stays until its NodeClaims are gone: %d, among them %s", len(names), slices.Min(names)))
		return time.Minute, nil
	}
	client, err := c.Connect(ctx)
	if err != nil {
		return 0, err
	}
	err = c.Templates.DeleteAllOf(ctx, client, object.Name)
	if object.Spec.Role != "" {
		if len(names) > 0 {
			err = errors.Join(err, c.profiles.checkListable(ctx, client, object))
		}
		err = errors.Join(err, c.profiles.deleteUnused(ctx, client, object, ""))
	} else if !c.options.IsolatedVPC {
		// The class may once have had a role. This is a best effort, since a controller whose classes
		// name their own profiles may have neither the permission nor a route to call IAM.
		brief, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_ = c.profiles.deleteUnused(brief, client, object, "")
	}
	if err != nil {
		c.Kube.Events.Event(object, corev1.EventTypeWarning, "CleanupFailed", api.Classify(err).Error())
		return 0, err
	}
	_, err = patchClass(ctx, c.Kube, object, removeFinalizer)
	return afterWrite(err)
}

// isWantedAgain reports whether a pool was created for a class after the class was deleted, and all the
// class's claims are being deleted. Their drains may wait for new nodes from that pool, which can launch
// none until the class has gone and been created again. Without such a pool the class stays, since
// scripts take its disappearance to mean that its instances are gone and the controller can be removed.
func (c *Controller) isWantedAgain(object *awsv1.EC2NodeClass) bool {
	isNew := func(pool *karpv1.NodePool) bool {
		return pool.DeletionTimestamp == nil && !pool.CreationTimestamp.Before(object.DeletionTimestamp)
	}
	stays := func(claim *karpv1.NodeClaim) bool { return claim.DeletionTimestamp == nil }
	// If the cache has no claims, those that remain are ones that it has yet to see.
	claims := c.Kube.ClaimsOf(object.Name)
	return len(claims) > 0 && !slices.ContainsFunc(claims, stays) && slices.ContainsFunc(c.Kube.PoolsOf(object.Name), isNew)
}

// claimNamesOf returns the claims that refer to a class. If the cache has none it asks the API
// server, since the cache may lack a claim that was just created.
func claimNamesOf(ctx context.Context, client *kube.Client, class string) (names []string, err error) {
	for _, claim := range client.ClaimsOf(class) {
		names = append(names, claim.Name)
	}
	if len(names) > 0 {
		return names, nil
	}
	list, err := client.Karpenter.KarpenterV1().NodeClaims().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	for i := range list.Items {
		if ref := list.Items[i].Spec.NodeClassRef; ref.IsEC2NodeClass() && ref.Name == class {
			names = append(names, list.Items[i].Name)
		}
	}
	return names, nil
}
