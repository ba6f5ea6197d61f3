package state

import (
	"errors"
	"maps"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// Signals tells the loops that the cluster has changed. Each channel has one receiver, the slot controller.
type Signals struct {
	changed, nodeInitialized chan struct{}
	inputsVersion            atomic.Int64
}

// Changed receives after any change to a node or a claim.
func (s *Signals) Changed() <-chan struct{} { return s.changed }

// NodeInitialized receives when a node may have begun to take pods. Pods are waiting for that moment.
func (s *Signals) NodeInitialized() <-chan struct{} { return s.nodeInitialized }

// NotifyChanged makes Changed receive. It never blocks.
func (s *Signals) NotifyChanged() { signal(s.changed) }

// InputsVersion counts the changes that may let the planner place a pod that it could not place before.
func (s *Signals) InputsVersion() int64 { return s.inputsVersion.Load() }

func (s *Signals) inputsChanged() {
	s.inputsVersion.Add(1)
	s.NotifyChanged()
}

// watchInputs watches the planner's inputs, apart from the claims and the DaemonSets, which Cluster watches.
func (s *Signals) watchInputs(env *provisioner.Env) error {
	core, storage := env.Cache.Informers.Core().V1(), env.Cache.Informers.Storage().V1()
	env.Cloud.OnChange(func(string) { s.inputsChanged() })
	env.Offerings.OnOverlayChange(s.inputsChanged)
	return errors.Join(
		kube.Watch(env.Cache.KarpenterInformers.Karpenter().V1().NodePools().Informer(), func(old, pool *karpv1.NodePool) {
			if old == nil || pool == nil || old.Generation != pool.Generation || !maps.Equal(old.Annotations, pool.Annotations) {
				s.inputsChanged()
			}
		}),
		env.Cache.WatchDevices(s.inputsChanged),
		kube.Watch(core.PersistentVolumeClaims().Informer(), func(_, _ *corev1.PersistentVolumeClaim) { s.inputsChanged() }),
		kube.Watch(core.PersistentVolumes().Informer(), func(_, _ *corev1.PersistentVolume) { s.inputsChanged() }),
		kube.Watch(storage.StorageClasses().Informer(), func(_, _ *storagev1.StorageClass) { s.inputsChanged() }),
	)
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
