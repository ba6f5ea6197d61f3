package simulator

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// Objects are what pods refer to, where there is no API server to ask.
type Objects struct {
	Namespaces     []*corev1.Namespace
	VolumeClaims   []*corev1.PersistentVolumeClaim
	Volumes        []*corev1.PersistentVolume
	StorageClasses []*storagev1.StorageClass
	CSIDrivers     []*storagev1.CSIDriver
	Capacities     []*storagev1.CSIStorageCapacity
	Devices        device.Objects
	// Profiles are optional: a pod that names none of them is judged by the scheduler's defaults.
	Profiles []config.KubeSchedulerProfile
}

// Offline builds filters over a fixed set of objects, and listers for the same.
func Offline(ctx context.Context, objects Objects) (*Filters, cluster.Listers, error) {
	// The informers are never started: their stores are filled by hand.
	factory := informers.NewSharedInformerFactory(nil, 0)
	filters, err := New(ctx, Config{Profiles: objects.Profiles, Informers: factory})
	if err != nil {
		return nil, cluster.Listers{}, err
	}
	if filters.allocator.Inventory, err = objects.Devices.Inventory(); err != nil {
		return nil, cluster.Listers{}, err
	}
	core, storage := factory.Core().V1(), factory.Storage().V1()
	err = errors.Join(
		store(core.Namespaces().Informer(), objects.Namespaces),
		store(core.PersistentVolumeClaims().Informer(), objects.VolumeClaims),
		store(core.PersistentVolumes().Informer(), objects.Volumes),
		store(storage.CSIDrivers().Informer(), objects.CSIDrivers),
		store(storage.CSIStorageCapacities().Informer(), objects.Capacities),
		store(storage.StorageClasses().Informer(), objects.StorageClasses))
	return filters, cluster.Listers{Namespaces: core.Namespaces().Lister(), VolumeClaims: core.PersistentVolumeClaims().Lister(),
		Volumes: core.PersistentVolumes().Lister(), StorageClasses: storage.StorageClasses().Lister(),
		CSIDrivers: storage.CSIDrivers().Lister(), StorageCapacities: storage.CSIStorageCapacities().Lister()}, err
}

func store[T any](informer cache.SharedIndexInformer, objects []*T) error {
	for _, object := range objects {
		if err := informer.GetStore().Add(object); err != nil {
			return err
		}
	}
	return nil
}

func stockProfile() (config.KubeSchedulerProfile, error) {
	defaults, err := latest.Default()
	if err != nil {
		return config.KubeSchedulerProfile{}, fmt.Errorf("the scheduler's default configuration: %w", err)
	}
	return defaults.Profiles[0], nil
}
