package nodeclass

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

// writeStatus writes what a class selects, and its conditions. A condition that turns False, an
// outdated alias, and a class that becomes Ready, also get an event.
func writeStatus(ctx context.Context, client *kube.Client, object *awsv1.EC2NodeClass, selected *resources, results checks) (*awsv1.EC2NodeClass, error) {
	edited, now := object.DeepCopy(), time.Now()
	selected.copyTo(&edited.Status)
	for _, conditionType := range append(object.ReadyDependencies(), awsv1.ConditionPermissionsGranted, awsv1.ConditionFieldsHonored) {
		result, checked := results[conditionType]
		// A process that has just started, and only waits for its first answers, leaves the conditions as the last one set them.
		old := condition.Get(object, conditionType)
		if !checked || strings.HasPrefix(result.reason, "Awaiting") && old != nil && old.ObservedGeneration == object.Generation {
			continue
		}
		warns := result.status == metav1.ConditionFalse || result.reason == reasonAliasOutdated
		if condition.Set(edited, conditionType, result.status, result.reason, result.message, now) && warns {
			client.Events.Event(object, corev1.EventTypeWarning, result.reason, result.message)
		}
	}
	written, err := patch.Status(ctx, client.Karpenter.AWSV1().EC2NodeClasses(), object, edited, patch.OptimisticLock)
	if err == nil && condition.IsTrue(edited, condition.Ready) && !condition.IsTrue(object, condition.Ready) {
		client.Events.Event(object, corev1.EventTypeNormal, condition.Ready, "The class can launch instances")
	}
	return written, err
}

// patchClass writes a change to a class's metadata. It fails with a conflict if the object is out of date.
func patchClass(ctx context.Context, client *kube.Client, object *awsv1.EC2NodeClass, edit func(*awsv1.EC2NodeClass)) (*awsv1.EC2NodeClass, error) {
	edited := object.DeepCopy()
	edit(edited)
	return patch.Object(ctx, client.Karpenter.AWSV1().EC2NodeClasses(), object, edited, patch.OptimisticLock)
}
