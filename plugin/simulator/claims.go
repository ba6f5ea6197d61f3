package simulator

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// addFreshClaims lets the filters find the claims that a successor's ephemeral volumes will have.
func (s *snapshot) addFreshClaims(pod *corev1.Pod) {
	for i := range pod.Spec.Volumes {
		if volume := &pod.Spec.Volumes[i]; cluster.IsFresh(volume) {
			claim := s.listers.EphemeralClaim(pod, volume)
			s.freshClaims[cache.MetaObjectToName(claim).String()] = claim
		}
	}
}

// withFreshClaims is the scheduler's informers, with the snapshot's made-up claims beside the real ones.
// The volume plugins offer no other way to give them a claim, so each step to the cache is wrapped.
type withFreshClaims struct {
	informers.SharedInformerFactory
	snapshot *snapshot
}

func (f withFreshClaims) Core() core.Interface {
	return coreGroup{f.SharedInformerFactory.Core(), f.snapshot}
}

type coreGroup struct {
	core.Interface
	snapshot *snapshot
}

func (g coreGroup) V1() coreinformers.Interface { return coreVersion{g.Interface.V1(), g.snapshot} }

type coreVersion struct {
	coreinformers.Interface
	snapshot *snapshot
}

func (v coreVersion) PersistentVolumeClaims() coreinformers.TypedPersistentVolumeClaimInformer {
	return claimSource{v.Interface.PersistentVolumeClaims(), v.snapshot}
}

type claimSource struct {
	coreinformers.TypedPersistentVolumeClaimInformer
	snapshot *snapshot
}

func (s claimSource) Informer() cache.SharedIndexInformer {
	return claimInformer{s.TypedPersistentVolumeClaimInformer.Informer(), s.snapshot}
}

func (s claimSource) Lister() corelisters.PersistentVolumeClaimLister {
	return corelisters.NewPersistentVolumeClaimLister(s.Informer().GetIndexer())
}

type claimInformer struct {
	cache.SharedIndexInformer
	snapshot *snapshot
}

func (i claimInformer) GetIndexer() cache.Indexer {
	return claimIndexer{i.SharedIndexInformer.GetIndexer(), i.snapshot}
}

type claimIndexer struct {
	cache.Indexer
	snapshot *snapshot
}

// GetByKey implements cache.Indexer. Outside a cycle it is called only for claims that a Reserve has
// assumed, and the simulation runs none, so the lock of the snapshot is held.
func (i claimIndexer) GetByKey(key string) (item any, exists bool, err error) {
	if item, exists, err = i.Indexer.GetByKey(key); exists || err != nil {
		return item, exists, err
	}
	if claim := i.snapshot.freshClaims[key]; claim != nil {
		return claim, true, nil
	}
	return nil, false, nil
}
