// Package buffer reads the CapacityBuffers for the headroom loop, and writes their status.
package buffer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	autoscalinglisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/autoscaling/v1beta1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const statusWorkers = 4

// Controller implements the headroom loop's Buffers.
type Controller struct {
	api     *kube.Cluster
	buysFor func(schedulerName string) bool
	buffers autoscalinglisters.CapacityBufferLister
	// sources are the caches of what buffers refer to, by kind.
	sources map[string]cache.SharedIndexInformer
	changed func()
	loop    *reconcile.Loop

	mu sync.Mutex
	// read is what Wanted last found, and reported the same once Report has completed it. Both are by name.
	read, reported map[string]outcome
}

// outcome is what has become of one generation of a buffer.
type outcome struct {
	headroom.Buffer
	headroom.Status
	uid        types.UID
	generation int64
	// invalid, if set, is why the buffer keeps no room.
	invalid error
}

// New registers with the informers, and starts nothing. buysFor reports whether a scheduler's pods get nodes.
func New(api *kube.Cluster, buysFor func(schedulerName string) bool) (*Controller, error) {
	registerMetrics()
	buffers, apps := api.Cache.Optional.Custom.Autoscaling().V1beta1().CapacityBuffers(), api.Cache.Informers.Apps().V1()
	templates, deployments := api.Cache.Optional.Kube.Core().V1().PodTemplates().Informer(), api.Cache.Optional.Kube.Apps().V1().Deployments().Informer()
	c := &Controller{api: api, buysFor: buysFor, buffers: buffers.Lister(), changed: func() {}, sources: map[string]cache.SharedIndexInformer{
		headroom.KindPodTemplate: templates, headroom.KindDeployment: deployments,
		headroom.KindReplicaSet: apps.ReplicaSets().Informer(), headroom.KindStatefulSet: apps.StatefulSets().Informer(),
	}}
	c.loop = reconcile.NewLoop("capacitybuffer", c.writeStatus)
	return c, errors.Join(
		api.Cache.Optional.Register("capacitybuffers", buffers.Informer()), api.Cache.Optional.Register("podtemplates", templates), api.Cache.Optional.Register("deployments", deployments),
		kube.Watch(buffers.Informer(), func(old, buffer *autoscalingv1beta1.CapacityBuffer) {
			if old == nil || buffer == nil || old.UID != buffer.UID || old.Generation != buffer.Generation {
				c.changed()
			}
		}),
		watchSource[corev1.PodTemplate](c, headroom.KindPodTemplate), watchSource[appsv1.Deployment](c, headroom.KindDeployment),
		watchSource[appsv1.ReplicaSet](c, headroom.KindReplicaSet), watchSource[appsv1.StatefulSet](c, headroom.KindStatefulSet))
}

func watchSource[T any, P interface {
	*T
	kube.Object
}](c *Controller, kind string) error {
	return kube.Watch(c.sources[kind], func(old, current *T) {
		if old != nil && current != nil && P(old).GetGeneration() == P(current).GetGeneration() {
			return
		}
		object := P(cmp.Or(current, old))
		neighbours, _ := c.buffers.CapacityBuffers(object.GetNamespace()).List(labels.Everything()) // Listers return no errors.
		if slices.ContainsFunc(neighbours, func(b *autoscalingv1beta1.CapacityBuffer) bool {
			template, workload := b.Spec.PodTemplateRef, b.Spec.ScalableRef
			return template != nil && template.Name == object.GetName() || workload != nil && workload.Name == object.GetName()
		}) {
			c.changed()
		}
	})
}

// Run writes the buffers' status until the context ends.
func (c *Controller) Run(ctx context.Context) { c.loop.Run(ctx, statusWorkers) }

// OnChange implements the headroom loop's Buffers. Call it before the informers start.
func (c *Controller) OnChange(changed func()) { c.changed = changed }

// Wanted implements the headroom loop's Buffers.
func (c *Controller) Wanted() []headroom.Buffer {
	objects, _ := c.buffers.List(labels.Everything()) // Listers return no errors.
	read := make(map[string]outcome, len(objects))
	var wanted []headroom.Buffer
	for _, object := range objects {
		if object.DeletionTimestamp != nil {
			continue
		}
		o := outcome{uid: object.UID, generation: object.Generation}
		o.Buffer, o.invalid = headroom.ResolveAsAdmitted(object, c.find, samplePod(c.api))
		if o.invalid == nil && !c.buysFor(o.Pod.Spec.SchedulerName) {
			o.invalid = fmt.Errorf("its pods have the schedulerName %.253s, and no nodes are bought for that scheduler", o.Pod.Spec.SchedulerName)
		}
		if read[cache.MetaObjectToName(object).String()] = o; o.invalid == nil && o.Replicas > 0 {
			wanted = append(wanted, o.Buffer)
		}
	}
	slices.SortFunc(wanted, func(a, b headroom.Buffer) int { return cmp.Compare(a.Name, b.Name) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read = read
	return wanted
}

func (c *Controller) find(kind, namespace, name string) (runtime.Object, error) {
	if !c.sources[kind].HasSynced() {
		return nil, errors.New("the scheduler is not allowed to list and watch that kind")
	}
	found, _, err := c.sources[kind].GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	object, _ := found.(runtime.Object)
	return object, err
}

// Report implements the headroom loop's Buffers.
func (c *Controller) Report(statuses map[string]headroom.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.reported {
		if _, still := c.read[name]; !still {
			forgetMetrics(name)
		}
	}
	c.reported = c.read
	for name, o := range c.reported {
		o.Status = statuses[name]
		c.reported[name] = o
		measure(name, o)
		if object := c.get(name); object != nil && len(o.Launched) > 0 {
			slices.Sort(o.Launched)
			c.api.Events.Normal(object, "Launching", "Created %d NodeClaim(s) for the spare room: %s", len(o.Launched), strings.Join(o.Launched[:min(len(o.Launched), 5)], ", "))
		}
		c.loop.Add(name)
	}
}

// get returns the buffer of this namespace/name, or nil.
func (c *Controller) get(key string) *autoscalingv1beta1.CapacityBuffer {
	namespace, name, _ := strings.Cut(key, "/")
	object, _ := c.buffers.CapacityBuffers(namespace).Get(name) // It fails only if there is none.
	return object
}
