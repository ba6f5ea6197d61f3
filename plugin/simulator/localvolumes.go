package simulator

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/storage"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// assumedProvisioner is no driver's name, so the volume filter expects it to make any volume that is asked for.
const assumedProvisioner = "Assumed"

// localVolumes is the StorageClasses as the volume filter sees them. Storage on a node's own disks is published only
// once the node runs. So while a starting node is filtered, each node-local class has the assumedProvisioner.
// It is guarded by the lock of the Filters.
type localVolumes struct {
	storagelisters.StorageClassLister
	listers cluster.Listers
	// onStartingNode is about the node that is being filtered.
	onStartingNode bool
	// assumed caches, for one cycle, the classes as they are on starting nodes.
	assumed map[string]*storagev1.StorageClass
}

func newLocalVolumes(factory informers.SharedInformerFactory) *localVolumes {
	storage := factory.Storage().V1()
	return &localVolumes{
		StorageClassLister: storage.StorageClasses().Lister(), assumed: map[string]*storagev1.StorageClass{},
		listers: cluster.Listers{Volumes: factory.Core().V1().PersistentVolumes().Lister(),
			CSIDrivers: storage.CSIDrivers().Lister(), StorageCapacities: storage.CSIStorageCapacities().Lister()},
	}
}

// Get implements storagelisters.StorageClassLister.
func (l *localVolumes) Get(name string) (*storagev1.StorageClass, error) {
	class, err := l.StorageClassLister.Get(name)
	if err != nil || !l.onStartingNode {
		return class, err
	}
	if l.assumed[name] == nil {
		if l.listers.IsNodeLocal(class) {
			class = class.DeepCopy()
			class.Provisioner = assumedProvisioner
		}
		l.assumed[name] = class
	}
	return l.assumed[name], nil
}

// withClasses is the scheduler's informers, with another lister of StorageClasses.
type withClasses struct {
	informers.SharedInformerFactory
	classes storagelisters.StorageClassLister
}

func (f withClasses) Storage() storage.Interface {
	return storageGroup{f.SharedInformerFactory.Storage(), f.classes}
}

type storageGroup struct {
	storage.Interface
	classes storagelisters.StorageClassLister
}

func (g storageGroup) V1() storageinformers.Interface {
	return storageVersion{g.Interface.V1(), g.classes}
}

type storageVersion struct {
	storageinformers.Interface
	classes storagelisters.StorageClassLister
}

func (v storageVersion) StorageClasses() storageinformers.TypedStorageClassInformer {
	return classSource{v.Interface.StorageClasses(), v.classes}
}

type classSource struct {
	storageinformers.TypedStorageClassInformer
	classes storagelisters.StorageClassLister
}

func (s classSource) Lister() storagelisters.StorageClassLister { return s.classes }
