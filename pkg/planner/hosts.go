package planner

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// host is a node of the snapshot.
type host struct {
	cluster.Node
	// index is its place among the solver's hosts.
	index int
	site  *site
	// pool is known only where replicas are spread by default, and nil for a node that has none.
	pool  *pool
	room  pack.Vector
	tally pack.Counts
}

// surveyHosts works out the room on the snapshot's nodes. The fullest come first, so that pods
// fill gaps and leave the emptiest nodes to drain.
func (s *solver) surveyHosts() {
	daemons := make([]*corev1.Pod, len(s.daemons))
	for i, d := range s.daemons {
		daemons[i] = d.pod
	}
	requests := map[*corev1.Pod]cluster.Resources{}
	take := func(h *host, pods []*corev1.Pod) {
		for _, pod := range pods {
			if requests[pod] == nil {
				requests[pod] = cluster.Requests(pod)
			}
			h.room.Add(s.dims.size(requests[pod]), -1)
		}
	}
	for _, node := range s.in.Cluster.Nodes {
		h := &host{Node: node, room: s.dims.room(node.Node.Status.Allocatable, node.VolumeLimits)}
		if node.Requested == nil {
			take(h, node.Pods)
		} else {
			used := s.dims.size(node.Requested)
			used[0] = int64(len(node.Pods))
			h.room.Add(used, -1)
		}
		if node.AwaitsDaemons {
			missing := node.MissingDaemons(daemons)
			take(h, missing)
			h.Pods = slices.Concat(h.Pods, missing)
		}
		if s.dims.countsAttachments() {
			h.room.Add(s.dims.size(attached(h.Pods, s.in.Cluster.Listers)), -1)
		}
		s.hosts = append(s.hosts, h)
	}
	cpu := max(slices.Index(s.dims, corev1.ResourceCPU), 0)
	slices.SortFunc(s.hosts, func(a, b *host) int {
		return cmp.Or(cmp.Compare(a.room[cpu], b.room[cpu]), cmp.Compare(a.Node.Node.Name, b.Node.Node.Name))
	})

	sites, refusals := map[string]*site{}, s.indexRefusals()
	for i, h := range s.hosts {
		if s.stopped() {
			return
		}
		likeness, refused := cluster.NodeSignature(h.Node.Node, s.keys), refusals.refusedBy(&h.Node)
		if len(refused) > 0 {
			likeness += fmt.Sprint(refused)
		}
		if sites[likeness] == nil {
			sites[likeness] = &site{id: len(s.sites), node: h.Node.Node, refused: refused}
			s.sites = append(s.sites, sites[likeness])
		}
		h.index, h.site = i, sites[likeness]
		h.site.hosts = append(h.site.hosts, h)
	}
}
