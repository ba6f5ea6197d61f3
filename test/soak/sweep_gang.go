package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// announced names the sweep's request, its template and the Deployment of its pods. Each of those fills a node.
	announced = "announced"
	gangSize  = 2
)

var gangPool = dedicatedPool{"gang", "soak", karpv1.CapacityTypeOnDemand, "m6i.large"}

// bookGang makes a request, and waits until it is provisioned. All of its room must then be ready, and stored.
func (s *sweeper) bookGang(ctx context.Context) error {
	if err := s.createRequest(ctx, announced, gangSize, gangTemplate(&gangPool)); err != nil {
		return err
	}
	err := s.awaitState(ctx, "the request is provisioned", func(now state) bool {
		return slices.ContainsFunc(now.requests, func(r autoscalingv1.ProvisioningRequest) bool {
			return meta.IsStatusConditionTrue(r.Status.Conditions, autoscalingv1.ConditionProvisioned)
		})
	})
	if err != nil {
		return err
	}
	now, err := s.look(ctx)
	held := count(now.claims, func(claim karpv1.NodeClaim) bool {
		return condition.IsTrue(&claim, karpv1.ConditionInitialized) && claim.Annotations[slot.GangAnnotation] != ""
	})
	if err == nil && held != gangSize {
		return fmt.Errorf("the request is provisioned, and %d of its %d nodes are initialised and hold its room", held, gangSize)
	}
	return err
}

// runGang does as Kueue does: it creates the pods once their request is provisioned.
func (s *sweeper) runGang(ctx context.Context) error {
	if err := s.bookGang(ctx); err != nil {
		return err
	}
	return s.apply(ctx, "announced pods", nil)
}

// removeGang deletes the claims too, which is quicker than to wait until their nodes count as empty.
func (s *sweeper) removeGang(ctx context.Context) error {
	if err := s.Kube.AppsV1().Deployments(namespace).Delete(ctx, announced, metav1.DeleteOptions{}); err != nil {
		return err
	}
	err := s.awaitState(ctx, "the gang's pods are gone", func(now state) bool {
		return !slices.ContainsFunc(now.pods, func(pod corev1.Pod) bool { return pod.Labels[labelApp] == announced })
	})
	if err != nil {
		return err
	}
	inPool := metav1.ListOptions{LabelSelector: karpv1.LabelNodePool + "=" + gangPool.Name}
	if err := errors.Join(s.withdrawGang(ctx), s.Karpenter.KarpenterV1().NodeClaims().DeleteCollection(ctx, metav1.DeleteOptions{}, inPool)); err != nil {
		return err
	}
	return s.awaitRest(ctx, 0, unrest)
}

func (s *sweeper) withdrawGang(ctx context.Context) error { return s.deleteRequest(ctx, announced) }

func (s *sweeper) awaitState(ctx context.Context, what string, holds func(state) bool) error {
	return s.awaitRest(ctx, 0, func(now state) []string {
		var f findings
		f.addIf(!holds(now), "it is not yet so that %s", what)
		return f
	})
}
