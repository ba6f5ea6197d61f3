package metrics

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

var (
	nodeLabelKeys = karpv1.WellKnownLabels()
	nodeLabels    = nodeLabelNames()

	poolNodes   = gauge("karpenter_nodes_total", "Nodes that the pool has now. Despite its name it is a gauge.", labelPool)
	nodeCount   = gauge("karpenter_cluster_state_node_count", "Nodes in the cluster, those of no pool included.")
	utilization = gauge("karpenter_cluster_utilization_percent", "Pods' requests as a percentage of what all nodes can allocate.", labelResource)

	allocatable    = gauge("karpenter_nodes_allocatable", "What the node offers to pods.", append(nodeLabels, labelResource)...)
	overhead       = gauge("karpenter_nodes_system_overhead", "The node's capacity less its allocatable.", append(nodeLabels, labelResource)...)
	podRequests    = gauge("karpenter_nodes_total_pod_requests", "Requests of the node's pods, those of DaemonSets included.", append(nodeLabels, labelResource)...)
	podLimits      = gauge("karpenter_nodes_total_pod_limits", "Limits of the node's pods, those of DaemonSets included.", append(nodeLabels, labelResource)...)
	daemonRequests = gauge("karpenter_nodes_total_daemon_requests", "Requests of the node's DaemonSet pods.", append(nodeLabels, labelResource)...)
	daemonLimits   = gauge("karpenter_nodes_total_daemon_limits", "Limits of the node's DaemonSet pods.", append(nodeLabels, labelResource)...)
	nodeAge        = gauge("karpenter_nodes_current_lifetime_seconds", "The node's age.", nodeLabels...)

	poolAllocatable = gauge("karpenter_scheduler_nodepool_allocatable", "What the pool's nodes offer to pods, in cores, bytes or pieces.", labelPool, labelResource)
	poolRequests    = gauge("karpenter_scheduler_nodepool_requests", "Requests of the pods on the pool's nodes, in cores, bytes or pieces.", labelPool, labelResource)
)

func nodeLabelNames() []string {
	names := []string{"node_name", "phase", "managed"}
	for _, key := range nodeLabelKeys {
		names = append(names, snakeCase(path.Base(key)))
	}
	return slices.Clip(names)
}

// usage sums up some nodes.
type usage struct {
	nodes                 int
	allocatable, requests amounts
}

func newUsage() *usage { return &usage{allocatable: amounts{}, requests: amounts{}} }

func (u *usage) add(node *corev1.Node, requests amounts) {
	u.nodes++
	u.allocatable.add(node.Status.Allocatable, 1)
	for name, requested := range requests {
		u.requests[name] += requested
	}
}

// reportNodes also fills byNode in.
func (r *Reporter) reportNodes(s scrape, byNode requestsByNode) {
	all, pools := newUsage(), map[string]*usage{}
	for _, pool := range r.env.Cache.Pools() {
		pools[pool.Name] = newUsage()
	}
	nodes, _ := r.env.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
	for _, node := range nodes {
		pods := r.env.Cache.PodsOn(node.Name)
		byNamespace := spend.NewNode(node.Status.Allocatable)
		byNode[node.Name] = byNamespace
		requests := total(pods, func(pod *corev1.Pod, options resourcehelper.PodResourcesOptions) corev1.ResourceList {
			list := resourcehelper.PodRequests(pod, options)
			byNamespace.Request(pod.Namespace, list)
			return list
		})
		all.add(node, requests)
		if pool := pools[node.Labels[karpv1.LabelNodePool]]; pool != nil {
			pool.add(node, requests)
		}
		if !r.options.TotalsOnly {
			r.reportNode(s, node, pods, requests)
		}
	}
	s.set(nodeCount, float64(all.nodes))
	for name, offered := range all.allocatable {
		if offered > 0 {
			s.set(utilization, 100*all.requests[name]/offered, name)
		}
	}
	for pool, sum := range pools {
		s.set(poolNodes, float64(sum.nodes), pool)
		for name, offered := range sum.allocatable {
			s.set(poolAllocatable, offered, pool, name)
			s.set(poolRequests, sum.requests[name], pool, name)
		}
	}
}

func (r *Reporter) reportNode(s scrape, node *corev1.Node, pods []*corev1.Pod, requests amounts) {
	values := []string{node.Name, string(node.Status.Phase), strconv.FormatBool(r.env.Cache.ClaimOf(node) != nil)}
	for _, key := range nodeLabelKeys {
		values = append(values, node.Labels[key])
	}
	var pairs []*dto.LabelPair
	for i := range values {
		if values[i] != "" {
			pairs = append(pairs, &dto.LabelPair{Name: &nodeLabels[i], Value: &values[i]})
		}
	}
	slices.SortFunc(pairs, func(a, b *dto.LabelPair) int { return cmp.Compare(a.GetName(), b.GetName()) })
	at, _ := slices.BinarySearchFunc(pairs, labelResource, func(p *dto.LabelPair, name string) int { return cmp.Compare(p.GetName(), name) })
	s <- &nodeSample{nodeAge, pairs, time.Since(node.CreationTimestamp.Time).Seconds()}
	daemons := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !workload.Daemon(pod) })
	offered := amounts{}.add(node.Status.Allocatable, 1)
	for desc, sums := range map[*prometheus.Desc]amounts{
		allocatable:    offered,
		overhead:       amounts{}.add(node.Status.Capacity, 1).add(node.Status.Allocatable, -1),
		podRequests:    requests,
		podLimits:      total(pods, resourcehelper.PodLimits),
		daemonRequests: total(daemons, resourcehelper.PodRequests),
		daemonLimits:   total(daemons, resourcehelper.PodLimits),
	} {
		for name, sum := range sums {
			// A pod may ask for none of as many made-up resources as it likes.
			if _, has := offered[name]; !has && (strings.Contains(name, "/") || strings.HasPrefix(name, "hugepages")) {
				continue
			}
			s <- &nodeSample{desc, slices.Concat(pairs[:at], []*dto.LabelPair{{Name: new(labelResource), Value: &name}}, pairs[at:]), sum}
		}
	}
}

// nodeSample shares its labels with the node's other samples, and has no empty ones. Making some
// forty labels anew for each sample would be most of a scrape's work.
type nodeSample struct {
	desc   *prometheus.Desc
	labels []*dto.LabelPair
	value  float64
}

func (n *nodeSample) Desc() *prometheus.Desc { return n.desc }

func (n *nodeSample) Write(out *dto.Metric) error {
	out.Label, out.Gauge = n.labels, &dto.Gauge{Value: &n.value}
	return nil
}

func total(pods []*corev1.Pod, of func(*corev1.Pod, resourcehelper.PodResourcesOptions) corev1.ResourceList) amounts {
	sum := amounts{string(corev1.ResourcePods): float64(len(pods))}
	reuse := corev1.ResourceList{}
	for _, pod := range pods {
		// The status costs twice as much again to read, and differs from the spec only during a resize.
		resizing := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress
		})
		sum.add(of(pod, resourcehelper.PodResourcesOptions{Reuse: reuse, UseStatusResources: resizing}), 1)
	}
	return sum
}
