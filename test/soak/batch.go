package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	pkgcluster "github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// taintDedicated keeps a dedicated pool to the pods that are meant for it.
const taintDedicated = "soak.karpenter-scheduler/dedicated"

// dedicatedPool is what the template "dedicated pool" needs.
type dedicatedPool struct{ Name, Class, CapacityType, Types string }

var (
	gpuPool      = dedicatedPool{"gpu", "soak", karpv1.CapacityTypeOnDemand, "g4dn.xlarge, g4dn.12xlarge"}
	reservedPool = dedicatedPool{"reserved", "reserved", karpv1.CapacityTypeReserved, "m6i.large"}
)

// batchKinds need the workloads of batch.yaml.tmpl. A gang's backoff and a reservation's recount make all of them slow.
var batchKinds = []kind{
	{name: "ProvisioningRequest made", cards: 5, slow: true, inject: (*mix).makeRequest},
	{name: "PodGroup restarted", cards: 1, slow: true, inject: (*mix).restartPodGroup},
	{name: "gang's node never registers", cards: 1, slow: true, inject: (*mix).keepGangIncomplete},
	{name: "pods with devices scaled", cards: 5, slow: true, inject: func(m *mix, ctx context.Context, c card) error {
		return m.scaleDeployment(ctx, c, "devices", pick[int32](c, 1, -1))
	}},
	{name: "GPU pool drifted", cards: 1, slow: true, inject: func(m *mix, ctx context.Context, c card) error { return m.drift(ctx, c, gpuPool.Name) }},
	{name: "reserved fleet drifted", cards: 1, slow: true, inject: func(m *mix, ctx context.Context, c card) error { return m.drift(ctx, c, reservedPool.Name) }},
}

// startBatch adds a PodGroup, pods with devices, and a fleet that fills a capacity reservation.
func (m *mix) startBatch(ctx context.Context) error {
	m.watcher.SetGangTimeouts(m.gangTimeouts)
	reservation, err := m.AWS.AddReservation(awssim.Reservation{InstanceType: reservedPool.Types, Zone: m.Catalog.Zones[0], Available: 2, Targeted: true})
	if err != nil {
		return err
	}
	return errors.Join(m.apply(ctx, "batch.yaml.tmpl", reservation), m.apply(ctx, "dedicated pool", gpuPool), m.apply(ctx, "dedicated pool", reservedPool))
}

// gangTemplate is a pod that needs most of a node of the size "large". Unless the pool is nil, it runs only there.
func gangTemplate(pool *dedicatedPool) corev1.PodTemplateSpec {
	template := workTemplate(appJob)
	template.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("1500m")
	if pool != nil {
		template.Spec.NodeSelector = map[string]string{karpv1.LabelNodePool: pool.Name}
		template.Spec.Tolerations = []corev1.Toleration{{Key: taintDedicated, Operator: corev1.TolerationOpExists}}
	}
	return template
}

// createRequest creates a ProvisioningRequest, and a PodTemplate of the same name.
func (c *cluster) createRequest(ctx context.Context, name string, pods int32, template corev1.PodTemplateSpec) error {
	named := metav1.ObjectMeta{Name: name}
	if _, err := c.Kube.CoreV1().PodTemplates(namespace).Create(ctx, &corev1.PodTemplate{ObjectMeta: named, Template: template}, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := c.Karpenter.AutoscalingV1().ProvisioningRequests(namespace).Create(ctx, &autoscalingv1.ProvisioningRequest{ObjectMeta: named,
		Spec: autoscalingv1.ProvisioningRequestSpec{
			ProvisioningClassName: autoscalingv1.ClassAtomicScaleUp,
			PodSets:               []autoscalingv1.PodSet{{PodTemplateRef: autoscalingv1.Reference{Name: name}, Count: pods}},
		}}, metav1.CreateOptions{})
	return err
}

func (c *cluster) deleteRequest(ctx context.Context, name string) error {
	return errors.Join(
		kube.IgnoreNotFound(c.Karpenter.AutoscalingV1().ProvisioningRequests(namespace).Delete(ctx, name, metav1.DeleteOptions{})),
		kube.IgnoreNotFound(c.Kube.CoreV1().PodTemplates(namespace).Delete(ctx, name, metav1.DeleteOptions{})))
}

// makeRequest announces a few pods, at times with a GPU each. After a while their Job comes, or the request is deleted, or nothing happens.
func (m *mix) makeRequest(ctx context.Context, c card) error {
	release, free := m.take(fmt.Sprint("request ", c.IntN(2)))
	if !free {
		return nil
	}
	name, pods, template := fmt.Sprint("request-", c.Uint32()), 2+c.Int32N(2), gangTemplate(nil)
	if c.IntN(3) == 0 {
		template = gangTemplate(&gpuPool)
		template.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("gpu")}}
	}
	if err := m.createRequest(ctx, name, pods, template); err != nil {
		return err
	}
	c.struck()
	m.lasting.Go(func() {
		defer release()
		reconcile.Sleep(ctx, c.between(0, m.maxFault))
		// An API server that is restarting fails these, which leaves one more request that nobody uses.
		switch ctx := context.WithoutCancel(ctx); c.IntN(4) {
		case 0:
		case 1:
			_ = m.deleteRequest(ctx, name)
		default:
			template.Annotations = map[string]string{autoscalingv1.AnnotationConsume: name, kubelet.RunFor: c.between(2*time.Second, m.maxFault).String()}
			template.Spec.RestartPolicy = corev1.RestartPolicyNever
			_, _ = m.Kube.BatchV1().Jobs(namespace).Create(ctx, &batchv1.Job{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec:       batchv1.JobSpec{Parallelism: &pods, Completions: &pods, BackoffLimit: new(int32(0)), Template: template},
			}, metav1.CreateOptions{})
		}
	})
	return nil
}

func (m *mix) restartPodGroup(ctx context.Context, c card) error {
	err := m.Kube.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: labelApp + "=together"})
	if err == nil {
		c.struck()
	}
	return err
}

// keepGangIncomplete silences for good the kubelet of the next instance that is launched for a gang. The launch is not
// backdated, so only the gang's own deadline ends the wait.
func (m *mix) keepGangIncomplete(ctx context.Context, c card) error {
	m.meanwhile("next gang", func() {
		for before := len(m.Launches()); reconcile.Sleep(ctx, m.glance()); {
			for _, instance := range m.Launches()[before:] {
				if !slices.ContainsFunc(m.cachedClaims(), func(claim *karpv1.NodeClaim) bool {
					return isOf(claim.Status.ProviderID, instance) && claim.Annotations[pkgcluster.AnnotationGang] != ""
				}) {
					continue
				}
				mute := m.healthy
				mute.NeverRegister = true
				m.Kubelets.SetBehaviour(instance.ID, mute)
				reconcile.Sleep(ctx, 2*m.healthy.BootTime)
				if _, err := m.Informers.Core().V1().Nodes().Lister().Get(instance.NodeName); err != nil && m.isLive(instance) {
					c.struck()
				}
				// The next gang is spared, so that backoffs do not add up.
				reconcile.Sleep(ctx, 4*m.gangTimeouts.Start)
				return
			}
		}
	})
	return nil
}
