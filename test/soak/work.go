package main

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

const (
	// These are the apps of the pods that no disruption by choice may end.
	appJob, appBare = "job", "bare"
	maxBarePods     = 2
)

func workTemplate(app string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{labelApp: app}},
		Spec: corev1.PodSpec{SchedulerName: sandbox.ProductName, Containers: []corev1.Container{{
			Name: "app", Image: "pause", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")}},
		}}},
	}
}

// startWork creates the Jobs and the pods without a controller that a mix begins with.
func (m *mix) startWork(ctx context.Context) error {
	for i := range maxBarePods {
		if err := m.createBarePod(ctx, i); err != nil {
			return err
		}
	}
	for _, runFor := range []time.Duration{m.maxFault / 4, m.maxFault / 2, m.maxFault} {
		if err := m.createJob(ctx, runFor); err != nil {
			return err
		}
	}
	return nil
}

func (m *mix) createJob(ctx context.Context, runFor time.Duration) error {
	template := workTemplate(appJob)
	template.Annotations = map[string]string{kubelet.RunFor: runFor.String()}
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := m.Kube.BatchV1().Jobs(namespace).Create(ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{GenerateName: appJob + "-"},
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: template},
	}, metav1.CreateOptions{})
	return err
}

func bareName(number int) string { return fmt.Sprintf("%s-%d", appBare, number) }

func (m *mix) createBarePod(ctx context.Context, number int) error {
	template := workTemplate(appBare)
	template.Name = bareName(number)
	_, err := m.Kube.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	return err
}

func (m *mix) startJob(ctx context.Context, c card) error {
	err := m.createJob(ctx, c.between(2*time.Second, m.maxFault))
	if err == nil {
		c.struck()
	}
	return err
}

// toggleBarePod creates a pod without a controller, or deletes it if it is there.
func (m *mix) toggleBarePod(ctx context.Context, c card) error {
	number := c.IntN(maxBarePods)
	err := m.createBarePod(ctx, number)
	if apierrors.IsAlreadyExists(err) {
		err = m.Kube.CoreV1().Pods(namespace).Delete(ctx, bareName(number), metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	} else if err == nil {
		c.struck()
	}
	return err
}
