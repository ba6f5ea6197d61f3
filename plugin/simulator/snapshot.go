package simulator

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// snapshot is the cluster as the simulated frameworks see it during one cycle.
type snapshot struct {
	// SharedLister is nil. It stands in for the listers of gangs, which no filter here reads.
	fwk.SharedLister
	nodes []fwk.NodeInfo
	// claimInUse and targets are nil during Screen. The targets are the nodes that a plan assigns pods to.
	claimInUse func(key string) bool
	targets    map[string]*cluster.Node
	drivers    storagelisters.CSIDriverLister
	// listers have the real volume claims. freshClaims has, by key, those that ephemeral volumes will get
	// when their pods are recreated.
	listers     cluster.Listers
	freshClaims map[string]*corev1.PersistentVolumeClaim
}

func newSnapshot(factory informers.SharedInformerFactory) *snapshot {
	storage := factory.Storage().V1()
	return &snapshot{drivers: storage.CSIDrivers().Lister(), freshClaims: map[string]*corev1.PersistentVolumeClaim{},
		listers: cluster.Listers{VolumeClaims: factory.Core().V1().PersistentVolumeClaims().Lister(), StorageClasses: storage.StorageClasses().Lister()}}
}

func (s *snapshot) reset() {
	s.nodes, s.claimInUse, s.targets = nil, nil, nil
	clear(s.freshClaims)
}

func (s *snapshot) NodeInfos() fwk.NodeInfoLister       { return nodeLister{s} }
func (s *snapshot) StorageInfos() fwk.StorageInfoLister { return s }
func (s *snapshot) CSINodes() fwk.CSINodeLister         { return csiNodeLister{s} }

func (s *snapshot) IsPVCUsedByPods(key string) bool { return s.claimInUse != nil && s.claimInUse(key) }

type nodeLister struct{ *snapshot }

func (l nodeLister) List() ([]fwk.NodeInfo, error) { return l.nodes, nil }

func (l nodeLister) HavePodsWithAffinityList() ([]fwk.NodeInfo, error) {
	return l.having(fwk.NodeInfo.GetPodsWithAffinity), nil
}

func (l nodeLister) HavePodsWithRequiredAntiAffinityList() ([]fwk.NodeInfo, error) {
	return l.having(fwk.NodeInfo.GetPodsWithRequiredAntiAffinity), nil
}

func (l nodeLister) HavePodsWithRequiredNonHostScopedAntiAffinityList() ([]fwk.NodeInfo, error) {
	return l.having(fwk.NodeInfo.GetPodsWithRequiredNonHostScopedAntiAffinity), nil
}

func (l nodeLister) having(pods func(fwk.NodeInfo) []fwk.PodInfo) []fwk.NodeInfo {
	var nodes []fwk.NodeInfo
	for _, node := range l.nodes {
		if len(pods(node)) > 0 {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (l nodeLister) Get(name string) (fwk.NodeInfo, error) {
	if at := slices.IndexFunc(l.nodes, func(node fwk.NodeInfo) bool { return node.Node().Name == name }); at >= 0 {
		return l.nodes[at], nil
	}
	return nil, fmt.Errorf("node %s is not in the simulation", name)
}

// csiNodeLister makes up the CSINodes of nodes that are on their way. Every installed driver is taken to
// run on them, since a driver that insists on being there would otherwise rule them all out.
type csiNodeLister struct{ *snapshot }

func (csiNodeLister) List() ([]*storagev1.CSINode, error) {
	return nil, errors.New("the simulation's CSINodes cannot be listed")
}

func (l csiNodeLister) Get(name string) (*storagev1.CSINode, error) {
	var limits map[string]int32
	if target := l.targets[name]; target != nil && target.CSINode != nil {
		return target.CSINode, nil
	} else if target != nil {
		limits = target.VolumeLimits
	}
	installed, err := l.drivers.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	node := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, driver := range slices.Sorted(maps.Keys(limits)) {
		node.Spec.Drivers = append(node.Spec.Drivers,
			storagev1.CSINodeDriver{Name: driver, Allocatable: &storagev1.VolumeNodeResources{Count: new(limits[driver])}})
	}
	for _, driver := range installed {
		if _, listed := limits[driver.Name]; !listed {
			node.Spec.Drivers = append(node.Spec.Drivers, storagev1.CSINodeDriver{Name: driver.Name})
		}
	}
	return node, nil
}
