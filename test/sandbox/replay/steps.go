package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

const requestsAtOnce = 100

// take sends all of a step's requests at once, so that a busy API server stretches the step little.
func (s *Script) take(ctx context.Context, kube kubernetes.Interface, step Step) error {
	var all errgroup.Group
	all.SetLimit(requestsAtOnce)
	patch := func(name string, body []byte) {
		all.Go(func() error {
			d := s.Deployments[name]
			_, err := kube.AppsV1().Deployments(d.Namespace).Patch(ctx, d.Name, types.MergePatchType, body, metav1.PatchOptions{})
			return err
		})
	}
	for _, name := range slices.Sorted(maps.Keys(step.Replicas)) {
		patch(name, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, step.Replicas[name]))
	}
	for _, name := range step.Rollouts {
		patch(name, fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":%q}}}}}`, time.Now().Format(time.RFC3339Nano)))
	}
	for _, name := range step.Jobs {
		all.Go(func() error {
			job := jobFrom(s.CronJobs[name])
			_, err := kube.BatchV1().Jobs(job.Namespace).Create(ctx, job, metav1.CreateOptions{})
			return err
		})
	}
	return all.Wait()
}

// jobFrom gives the Job no owner, so that the CronJob's limits on history do not delete it.
func jobFrom(cronJob *batchv1.CronJob) *batchv1.Job {
	template := cronJob.Spec.JobTemplate.DeepCopy()
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: cronJob.Namespace, GenerateName: cronJob.Name + "-", Labels: template.Labels, Annotations: template.Annotations},
		Spec:       template.Spec,
	}
}
