package kubelet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/bootstrap"
)

const (
	pollInterval = 100 * time.Millisecond
	workers      = 16
	byNode       = "kubelet-node"
)

// Options connects kubelets to a cluster and a cloud.
type Options struct {
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory
	// Cluster is what user data must name for its node to join.
	Cluster bootstrap.Cluster
	// Version is the kubelets' version, such as v1.37.2.
	Version string
	// Machines lists the instances that are not terminated.
	Machines func() []Machine
	// Behaviour applies wherever SetBehaviour has not been called.
	Behaviour Behaviour
}

// Kubelets runs a kubelet for every machine.
type Kubelets struct {
	Options
	pods              cache.Indexer
	nodes             corelisters.NodeLister
	claims            corelisters.PersistentVolumeClaimLister
	volumes           corelisters.PersistentVolumeLister
	deviceClasses     resourcelisters.DeviceClassLister
	nodeLoop, podLoop *reconcile.Loop

	mu         sync.Mutex
	byID       map[string]*kubelet
	byNodeName map[string]*kubelet
	behaviours map[string]Behaviour
	rejections []Rejection
}

// kubelet is one machine's state. Only the node loop touches boot, and only the pod loop touches runs.
type kubelet struct {
	Machine
	stopped, gone bool // guarded by Kubelets.mu
	reboots       int  // guarded by Kubelets.mu
	boot          boot
	runs          runs
}

// New returns kubelets that use the informers, which the caller then starts.
func New(options Options) (*Kubelets, error) {
	core := options.Informers.Core().V1()
	k := &Kubelets{
		Options:       options,
		pods:          core.Pods().Informer().GetIndexer(),
		nodes:         core.Nodes().Lister(),
		claims:        core.PersistentVolumeClaims().Lister(),
		volumes:       core.PersistentVolumes().Lister(),
		deviceClasses: options.Informers.Resource().V1().DeviceClasses().Lister(),
		byID:          map[string]*kubelet{},
		byNodeName:    map[string]*kubelet{},
		behaviours:    map[string]Behaviour{},
	}
	k.nodeLoop = reconcile.NewLoop("kubelet-node", k.syncNode)
	k.podLoop = reconcile.NewLoop("kubelet-pods", k.syncPods)
	err := core.Pods().Informer().AddIndexers(cache.Indexers{byNode: func(object any) ([]string, error) {
		return []string{nodeNameOf(object)}, nil
	}})
	if err != nil {
		return nil, err
	}
	wake := func(object any) {
		if name := nodeNameOf(object); name != "" {
			k.podLoop.Add(name)
		}
	}
	handler := cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, object any) { wake(object) }}
	for _, informer := range []cache.SharedIndexInformer{core.Pods().Informer(), core.Nodes().Informer()} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, err
		}
	}
	return k, nil
}

func nodeNameOf(object any) string {
	switch object := object.(type) {
	case *corev1.Pod:
		return object.Spec.NodeName
	case *corev1.Node:
		return object.Name
	default:
		return ""
	}
}

// Run follows the machines until the context ends.
func (k *Kubelets) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { k.nodeLoop.Run(ctx, workers) })
	loops.Go(func() { k.podLoop.Run(ctx, workers) })
	for ticks := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			k.follow(k.Machines())
		}
	}
}

func (k *Kubelets) follow(machines []Machine) {
	k.mu.Lock()
	defer k.mu.Unlock()
	existing := make(map[string]bool, len(machines))
	for _, machine := range machines {
		existing[machine.ID] = true
		if k.byID[machine.ID] == nil {
			k.byID[machine.ID] = &kubelet{Machine: machine, runs: runs{}}
			k.nodeLoop.Add(machine.ID)
		}
		k.byID[machine.ID].stopped = machine.Stopping
		if one := k.byID[machine.ID]; one.reboots != machine.Reboots {
			one.reboots = machine.Reboots
			k.nodeLoop.Add(machine.ID)
		}
	}
	for id, one := range k.byID {
		if !existing[id] && !one.gone {
			one.stopped, one.gone = true, true
			k.nodeLoop.Add(id)
		}
	}
}

// SetBehaviour sets the behaviour of a NodePool's machines, or of one machine by its instance ID, which wins.
func (k *Kubelets) SetBehaviour(poolOrInstanceID string, behaviour Behaviour) {
	behaviour.LiftTaints, behaviour.Conditions = maps.Clone(behaviour.LiftTaints), maps.Clone(behaviour.Conditions)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.behaviours[poolOrInstanceID] = behaviour
	for id, one := range k.byID {
		if id == poolOrInstanceID || one.Pool == poolOrInstanceID {
			k.nodeLoop.Add(id)
			k.podLoop.Add(one.Hostname)
		}
	}
}

// Rejections lists the pods that kubelets have refused or pushed out.
func (k *Kubelets) Rejections() []Rejection {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.rejections)
}

func (k *Kubelets) behaviourOf(one *kubelet) Behaviour {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range []string{one.ID, one.Pool} {
		if behaviour, ok := k.behaviours[key]; ok {
			return behaviour
		}
	}
	return k.Behaviour
}
