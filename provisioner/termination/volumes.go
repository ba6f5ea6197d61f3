package termination

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const attachmentsByNode = "karpenter-scheduler/termination"

func (c *Controller) watchAttachments() error {
	informer := c.env.Cache.Informers.Storage().V1().VolumeAttachments().Informer()
	c.attachments = informer.GetIndexer()
	return errors.Join(
		informer.AddIndexers(cache.Indexers{attachmentsByNode: func(object any) ([]string, error) {
			return []string{object.(*storagev1.VolumeAttachment).Spec.NodeName}, nil
		}}),
		kube.Watch(informer, func(old, current *storagev1.VolumeAttachment) {
			if current == nil {
				c.wake(old.Spec.NodeName)
			}
		}),
	)
}

// awaitedVolumes names the volumes attached to the node that none of the pods on it uses, in order.
// The others cannot detach, so waiting for them would never end.
func (c *Controller) awaitedVolumes(node *corev1.Node, pods []*corev1.Pod) []string {
	attachments, _ := c.attachments.ByIndex(attachmentsByNode, node.Name)
	volumes := sets.New[string]()
	for _, object := range attachments {
		if name := object.(*storagev1.VolumeAttachment).Spec.Source.PersistentVolumeName; name != nil {
			volumes.Insert(*name)
		}
	}
	if len(volumes) == 0 {
		return nil
	}
	for _, pod := range pods {
		for i := range pod.Spec.Volumes {
			if claim, err := c.volumeClaims.PersistentVolumeClaims(pod.Namespace).Get(cluster.VolumeClaimName(pod, &pod.Spec.Volumes[i])); err == nil {
				volumes.Delete(claim.Spec.VolumeName)
			}
		}
	}
	return sets.List(volumes)
}
