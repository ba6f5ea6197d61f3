package safety

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// follow has the sandbox's caches report to the rules that need a history. Only those of PDBs and ResourceClaims are the watcher's own.
func (w *Watcher) follow(ctx context.Context) error {
	s := w.sandbox
	w.pdbs = s.Informers.Policy().V1().PodDisruptionBudgets().Lister()
	deviceClaims := s.Informers.Resource().V1().ResourceClaims()
	errDevices := onChange(deviceClaims.Informer(), func(claim *resourcev1.ResourceClaim, gone bool) {
		if !gone && claim.Status.Allocation != nil {
			w.judgeAllocation(claim, cached(deviceClaims.Lister().List(labels.Everything())))
		}
	})
	s.Informers.Start(s.Done())
	s.Informers.WaitForCacheSync(ctx.Done())
	errPods := onChange(s.Informers.Core().V1().Pods().Informer(), func(pod *corev1.Pod, gone bool) {
		w.brakes.observe(pod)
		w.empty.observe(pod, gone, time.Now())
	})
	errClaims := onChange(s.KarpenterInformers.Karpenter().V1().NodeClaims().Informer(), func(claim *karpv1.NodeClaim, gone bool) {
		w.drains.observe(claim, gone, time.Now())
	})
	return errors.Join(errDevices, errPods, errClaims, ctx.Err())
}

func onChange[T cache.Object](informer cache.SharedIndexInformer, see func(object T, gone bool)) error {
	_, err := cache.NewTypedSharedIndexInformer[T](informer).AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(object T) { see(object, false) },
		UpdateFunc: func(_, object T) { see(object, false) },
		DeleteFunc: func(last cache.DeletedObject[T]) {
			var unknown T
			if last.OptionalObj != unknown {
				see(last.OptionalObj, true)
			}
		},
	})
	return err
}

// cached takes a lister's results. Listing a cache cannot fail.
func cached[T metav1.Object](objects []T, _ error) []T { return objects }

func (w *Watcher) cachedClaims() []*karpv1.NodeClaim {
	return cached(w.sandbox.KarpenterInformers.Karpenter().V1().NodeClaims().Lister().List(labels.Everything()))
}
