package device

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
)

// identifying are the attributes whose values differ from one node of a type to the next.
var identifying = []resourceapi.QualifiedName{
	"uuid", "parentUUID", "networkNodeLayer1", "networkNodeLayer2", "networkNodeLayer3", "dra.net/mac", "dra.net/ipv4", "dra.net/ipv6",
}

// sampleKey has the pool, and not the node class, because drivers are deployed and set up by node labels, as for MIG.
type sampleKey struct{ pool, instanceType, driver string }

// sample is what one driver has published on a node.
type sample struct {
	node   *corev1.Node
	slices Slices
	// current is set if the node was made from its pool's present template.
	current bool
}

// compareSamples puts first the sample that the next node is most likely to match. Of two nodes that are set up
// alike, the one with fewer devices has lost some.
func compareSamples(a, b sample) int {
	count := func(s sample) int { return s.slices.Count()[s.slices[0].Spec.Driver] }
	return cmp.Or(compare.Bools(b.current, a.current), count(b)-count(a),
		b.node.CreationTimestamp.Compare(a.node.CreationTimestamp.Time), cmp.Compare(a.node.Name, b.node.Name))
}

// Learn remembers what a node has published, so that more nodes like it can be bought after it has gone.
func (i *Inventory) Learn(node string) {
	samples := i.samplesOf(node)
	i.mu.Lock()
	defer i.mu.Unlock()
	for key, s := range samples {
		if s.current {
			i.remembered[key] = s
		}
	}
}

func (i *Inventory) samplesOf(name string) map[sampleKey]sample {
	node, err := i.caches.Nodes.Get(name)
	if err != nil || node.Labels[corev1.LabelInstanceTypeStable] == "" {
		return nil
	}
	samples, current := map[sampleKey]sample{}, i.isCurrent(node)
	for _, s := range i.Published(name) {
		key := sampleKey{node.Labels[karpv1.LabelNodePool], node.Labels[corev1.LabelInstanceTypeStable], s.Spec.Driver}
		samples[key] = sample{node, append(samples[key].slices, s), current}
	}
	return samples
}

// isCurrent reports whether the node was made from its pool's present template, or belongs to no pool.
func (i *Inventory) isCurrent(node *corev1.Node) bool {
	name := node.Labels[karpv1.LabelNodePool]
	if name == "" || i.caches.Pools == nil {
		return true
	}
	pool, err := i.caches.Pools.Get(name)
	if err != nil {
		return false
	}
	ofPool, ofNode := pool.Annotations[karpv1.AnnotationNodePoolHash], node.Annotations[karpv1.AnnotationNodePoolHash]
	return ofPool == "" || ofNode == "" || ofPool == ofNode
}

// predictor says which devices a new node will have, from what real nodes have published.
type predictor struct {
	// byType has, for each instance type, the best sample of each pool and driver.
	byType map[string]map[sampleKey]sample
	// pluginOnly has the pools whose nodes run a device plugin in place of a driver. Its keys have no instance type.
	pluginOnly map[sampleKey]bool
}

func (i *Inventory) newPredictor() predictor {
	best := map[sampleKey]sample{}
	for _, name := range i.nodesWithSlices() {
		for key, s := range i.samplesOf(name) {
			if other, known := best[key]; !known || compareSamples(s, other) < 0 {
				best[key] = s
			}
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.remembered, func(_ sampleKey, s sample) bool { return !i.isCurrent(s.node) })
	for key, s := range best {
		if s.current {
			i.remembered[key] = s
		}
	}
	maps.Copy(best, i.remembered)

	p := predictor{byType: map[string]map[sampleKey]sample{}, pluginOnly: i.pluginOnlyPools()}
	for key, s := range best {
		if p.byType[key.instanceType] == nil {
			p.byType[key.instanceType] = map[sampleKey]sample{}
		}
		p.byType[key.instanceType][key] = s
		delete(p.pluginOnly, sampleKey{pool: key.pool, driver: key.driver})
	}
	return p
}

// pluginOnlyPools finds the pools with an initialised node whose device plugin has started, and whose driver has not.
func (i *Inventory) pluginOnlyPools() map[sampleKey]bool {
	pools := map[sampleKey]bool{}
	nodes, _ := i.caches.Nodes.List(labels.Everything()) // A cache cannot fail to list.
	for _, node := range nodes {
		for _, d := range builtinDrivers {
			if Advertises(node, d.resource) && node.Labels[karpv1.LabelInitialized] == "true" && i.isCurrent(node) && !i.Published(node.Name).Has(d.name) {
				pools[sampleKey{pool: node.Labels[karpv1.LabelNodePool], driver: d.name}] = true
			}
		}
	}
	return pools
}

// predict returns, by driver, what a new node will publish. That is, in order of preference, what a node of its pool
// and type has published, what the built-in table says, and what a node of its type in another pool has published.
func (p predictor) predict(node *corev1.Node, installed func(driver string) bool) map[string]Slices {
	pool := node.Labels[karpv1.LabelNodePool]
	predicted, chosen := map[string]Slices{}, map[string]sample{}
	for key, s := range p.byType[node.Labels[corev1.LabelInstanceTypeStable]] {
		other, known := chosen[key.driver]
		inPool := func(s sample) bool { return s.node.Labels[karpv1.LabelNodePool] == pool }
		if !known || cmp.Or(compare.Bools(inPool(other), inPool(s)), compareSamples(s, other)) < 0 {
			chosen[key.driver] = s
		}
	}
	for driver, s := range chosen {
		predicted[driver] = s.asNew(node)
	}
	for _, d := range builtinDrivers {
		s, learnt := chosen[d.name]
		// A node that shows too few devices has lost some, or was launched without its adapters.
		trusted := learnt && s.node.Labels[karpv1.LabelNodePool] == pool && d.countIn(s.slices) >= countOf(node, d.resource)
		switch {
		case p.pluginOnly[sampleKey{pool: pool, driver: d.name}]:
			delete(predicted, d.name)
		case !trusted && installed(d.name) && countOf(node, d.resource) > 0:
			predicted[d.name] = d.publishes(node)
		}
	}
	return predicted
}

// countIn counts the devices that stand for the driver's resource. The network driver publishes ordinary interfaces too.
func (d builtinDriver) countIn(published Slices) (count int64) {
	for _, device := range published.Devices() {
		if d.name != DriverEFA || isEFA(*device) {
			count++
		}
	}
	return count
}

func isEFA(device resourceapi.Device) bool {
	return ptr.Deref(device.Attributes[attributePCIDevice].StringValue, "") == pciDeviceEFA
}

// asNew returns the sample's slices as another node would publish them: with healthy devices, and with no
// adapters unless it is launched with some.
func (s sample) asNew(node *corev1.Node) Slices {
	fresh := make(Slices, len(s.slices))
	for i, published := range s.slices {
		fresh[i] = published.edited(func(d *resourceapi.Device) { d.Taints = nil })
		fresh[i].Placeholders = identifying
		if published.Spec.Driver == DriverEFA && countOf(node, awsv1.ResourceEFA) == 0 {
			fresh[i].Spec.Devices = slices.DeleteFunc(fresh[i].Spec.Devices, isEFA)
		}
	}
	return fresh
}
