package device

import (
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"

	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
)

const (
	// byNode indexes slices by the name of their node, which is "" for those that several nodes can reach.
	byNode = "karpenter-scheduler/node"
	// maxCompiledSelectors is how many CEL expressions are kept in compiled form.
	maxCompiledSelectors = 256
)

// Caches hold the objects that an Inventory reads.
type Caches struct {
	Classes   resourcelisters.DeviceClassLister
	Claims    resourcelisters.ResourceClaimLister
	Templates resourcelisters.ResourceClaimTemplateLister
	// Slices gets an index of the Inventory's.
	Slices cache.Indexer
	Nodes  corelisters.NodeLister
	// TaintRules is nil if the API server has none, and Pools if no pool ever changes.
	TaintRules resourcelisters.DeviceTaintRuleLister
	Pools      karplisters.NodePoolLister
}

// Inventory follows the devices of a cluster. It is safe for concurrent use. A nil Inventory is that of a
// cluster without DRA.
type Inventory struct {
	caches Caches
	// compiled is made on first use, since setting CEL up takes time.
	compiled func() *cel.Cache

	mu sync.Mutex
	// remembered has what nodes have published, for when they are gone.
	remembered map[sampleKey]sample
}

// NewInventory must be called before the cache of slices is filled.
func NewInventory(caches Caches) (*Inventory, error) {
	err := caches.Slices.AddIndexers(cache.Indexers{byNode: func(object any) ([]string, error) {
		return []string{ptr.Deref(object.(*resourceapi.ResourceSlice).Spec.NodeName, "")}, nil
	}})
	if err != nil {
		return nil, fmt.Errorf("indexing ResourceSlices: %w", err)
	}
	return &Inventory{caches: caches, remembered: map[sampleKey]sample{}, compiled: sync.OnceValue(func() *cel.Cache {
		return cel.NewCache(maxCompiledSelectors, cel.Features{EnableConsumableCapacity: true})
	})}, nil
}

// Objects are a cluster's devices and claims, where there is no API server to ask.
type Objects struct {
	Classes    []*resourceapi.DeviceClass
	Claims     []*resourceapi.ResourceClaim
	Templates  []*resourceapi.ResourceClaimTemplate
	Slices     []*resourceapi.ResourceSlice
	TaintRules []*resourceapi.DeviceTaintRule
	// Nodes are those of the slices. They show which instance types have the slices' devices.
	Nodes []*corev1.Node
}

// Inventory returns one that holds just these objects.
func (o Objects) Inventory() (*Inventory, error) {
	store := func() cache.Indexer { return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{}) }
	classes, claims, templates, slices, rules, nodes := store(), store(), store(), store(), store(), store()
	inventory, err := NewInventory(Caches{
		Classes: resourcelisters.NewDeviceClassLister(classes), Claims: resourcelisters.NewResourceClaimLister(claims),
		Templates: resourcelisters.NewResourceClaimTemplateLister(templates), Slices: slices,
		TaintRules: resourcelisters.NewDeviceTaintRuleLister(rules), Nodes: corelisters.NewNodeLister(nodes),
	})
	return inventory, errors.Join(err, fill(classes, o.Classes), fill(claims, o.Claims), fill(templates, o.Templates),
		fill(slices, o.Slices), fill(rules, o.TaintRules), fill(nodes, o.Nodes))
}

func fill[T any](store cache.Store, objects []*T) error {
	for _, object := range objects {
		if err := store.Add(object); err != nil {
			return err
		}
	}
	return nil
}

// Published returns the slices of a node's complete resource pools.
func (i *Inventory) Published(node string) Slices {
	if i == nil {
		return nil
	}
	objects, _ := i.caches.Slices.ByIndex(byNode, node) // NewInventory has added the index.
	published := make([]*resourceapi.ResourceSlice, len(objects))
	for n, object := range objects {
		published[n] = object.(*resourceapi.ResourceSlice)
	}
	return complete(published)
}

// Claim returns a ResourceClaim, or nil.
func (i *Inventory) Claim(namespace, name string) *resourceapi.ResourceClaim {
	if i == nil {
		return nil
	}
	claim, _ := i.caches.Claims.ResourceClaims(namespace).Get(name) // The only error is that there is none.
	return claim
}

// Claims returns all ResourceClaims, in any order.
func (i *Inventory) Claims() []*resourceapi.ResourceClaim {
	if i == nil {
		return nil
	}
	claims, _ := i.caches.Claims.List(labels.Everything()) // A cache cannot fail to list.
	return claims
}

// Usage is how many of one driver's devices a node has published, and how many of those some claim has.
type Usage struct {
	Driver    string `json:"driver"`
	Published int    `json:"published"`
	Allocated int    `json:"allocated"`
}

// ID names a device in the whole cluster.
type ID struct{ Driver, Pool, Device string }

// Usage returns, by the node's name, that of each driver in order of name.
func (i *Inventory) Usage() map[string][]Usage {
	if i == nil {
		return nil
	}
	allocated := map[ID]bool{}
	for _, claim := range i.Claims() {
		for _, result := range Consumed(claim.Status.Allocation) {
			allocated[ID{result.Driver, result.Pool, result.Device}] = true
		}
	}
	byName := map[string][]Usage{}
	for _, node := range i.nodesWithSlices() {
		var usage []Usage
		for slice, device := range i.Published(node).Devices() {
			if len(usage) == 0 || usage[len(usage)-1].Driver != slice.Driver {
				usage = append(usage, Usage{Driver: slice.Driver})
			}
			last := &usage[len(usage)-1]
			if last.Published++; allocated[ID{slice.Driver, slice.Pool.Name, device.Name}] {
				last.Allocated++
			}
		}
		byName[node] = usage
	}
	return byName
}

func (i *Inventory) nodesWithSlices() (names []string) {
	for _, name := range i.caches.Slices.ListIndexFuncValues(byNode) {
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Consumed returns the devices that an allocation takes from others. It may be nil.
func Consumed(allocation *resourceapi.AllocationResult) (results []resourceapi.DeviceRequestAllocationResult) {
	if allocation != nil {
		for _, result := range allocation.Devices.Results {
			if !ptr.Deref(result.AdminAccess, false) {
				results = append(results, result)
			}
		}
	}
	return results
}
