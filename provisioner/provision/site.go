package provision

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// settleTime is how long after a node's initialisation its DaemonSets and storage drivers are awaited.
	settleTime = 3 * time.Minute
	// stallTime is how long a registered node may take to initialise before its pods get another.
	stallTime = 15 * time.Minute
	// labelLag is how long the Node's label is awaited once its claim says that it is initialised.
	labelLag = 10 * time.Second
)

// site is a place for pods: a claim, a node, or both. It lives for one survey.
type site struct {
	*entry
	claim *karpv1.NodeClaim
	// node is nil until it has registered.
	node *corev1.Node

	// A leaving site takes no more pods. A draining one is leaving for certain.
	leaving, draining bool
	// A ready site takes pods now. A settling one is new, ready or not. A stalled one never got ready.
	ready, settling, stalled bool
	// outdated is set for a stalled site whose pool's template or node class has changed since.
	outdated bool
	// sinceReady is zero for a claim that is not initialised.
	sinceReady time.Duration

	// The rest is set by load.
	pods      []*corev1.Pod
	roster    cluster.PodIndex
	requested cluster.Resources
	// present is empty unless the site has slots or is settling.
	present slot.PodCounts

	// A leaving site's movable pods are leavers if they need room elsewhere, and else are staying for now.
	leavers []leaver
	staying []*corev1.Pod
	// terminating are those of a staying site's pods that will be gone before a new node could start.
	terminating []*corev1.Pod
}

func (s *site) open(pl *place) int { return max(pl.Count-s.present.Groups[pl.Group], 0) }

func (s *site) openPlaces() int {
	var open int
	for _, pl := range s.slots {
		open += s.open(pl)
	}
	return open
}

// occupancy follows the number of pods that a new node has or holds room for, without its DaemonSets'.
type occupancy struct {
	most int
	// fell is set once a pod has left or a slot was given up, so that the node has room that no plan has seen.
	fell bool
}

func (s *site) noteOccupancy() {
	pods := s.openPlaces()
	for _, pod := range s.pods {
		if !workload.Daemon(pod) {
			pods++
		}
	}
	s.occupancy = occupancy{most: max(s.occupancy.most, pods), fell: s.occupancy.fell || pods < s.occupancy.most}
}

// name is what the planner knows the site by.
func (s *site) name() string {
	if s.node != nil {
		return s.node.Name
	}
	return s.claim.Name
}

func (s *site) launched() bool { return s.claim == nil || s.claim.Status.ProviderID != "" }

// survey pairs the claims with the nodes, and brings the book's pages into line with them.
func (p *Provisioner) survey(nodes []*corev1.Node, now time.Time) []*site {
	claims := p.env.Cache.Claims()
	sites := make([]*site, 0, max(len(claims), len(nodes)))
	byProviderID := make(map[string]*site, len(claims))
	seen := make(map[*entry]bool, cap(sites))
	for _, claim := range claims {
		s := &site{entry: p.entryFor(claimHolder(claim.Name), claim), claim: claim}
		s.unseen = nil
		if claim.Status.ProviderID != "" {
			byProviderID[claim.Status.ProviderID] = s
		}
		sites, seen[s.entry] = append(sites, s), true
	}
	for _, node := range nodes {
		if s := byProviderID[node.Spec.ProviderID]; s != nil && s.node == nil {
			s.node = node
			continue
		}
		s := &site{entry: p.entryFor(nodeHolder(node.Name), node), node: node}
		sites, seen[s.entry] = append(sites, s), true
	}
	for h, e := range p.book {
		switch {
		case seen[e]:
		case e.unseen != nil && (e.unseenUntil.IsZero() || now.Before(e.unseenUntil)):
			sites = append(sites, &site{entry: e, claim: e.unseen})
		case len(e.slots) == 0 || !p.nodeExists(h):
			delete(p.book, h)
		}
	}
	for _, s := range sites {
		if s.classify(now); s.stalled {
			pool := p.env.Cache.PoolOf(s.claim)
			s.outdated = pool == nil || condition.IsTrue(s.claim, karpv1.ConditionDrifted) || provisioner.TemplateChanged(pool, s.claim)
		}
	}
	return sites
}

// nodeExists keeps the page of a node that only the scheduler's cache is late to show.
func (p *Provisioner) nodeExists(h holder) bool {
	name := string(h[len(nodeHolder("")):])
	node, err := p.env.Cache.Nodes.Get(name)
	return err == nil && h == nodeHolder(name) && p.env.Cache.ClaimOf(node) == nil
}

func (s *site) classify(now time.Time) {
	if s.node != nil {
		s.leaving = s.node.DeletionTimestamp != nil || cluster.MarkedForRemoval(s.node)
	}
	if s.claim == nil {
		s.ready, s.sinceReady = true, now.Sub(s.node.CreationTimestamp.Time)
		return
	}
	s.draining = s.claim.DeletionTimestamp != nil
	// A move that fails as it deletes is rolled back without a word to us.
	chosen := provisioner.Leaving(s.claim)
	s.moving = s.moving && (chosen || !s.wasChosen)
	s.wasChosen = s.moving && chosen
	// A claim whose Node was there and is gone is about to be deleted.
	lostNode := s.node == nil && provisioner.Initialized(s.claim)
	overLimit := s.inherited && s.claim.Annotations[AnnotationOverLimit] != ""
	s.leaving = s.leaving || s.moving || overLimit || s.cancelled || lostNode || provisioner.Leaving(s.claim)

	if provisioner.Initialized(s.claim) {
		s.sinceReady = now.Sub(condition.Get(s.claim, karpv1.ConditionInitialized).LastTransitionTime.Time)
	}
	s.ready = s.node != nil && (s.node.Labels[karpv1.LabelInitialized] == "true" || s.sinceReady > labelLag)
	// No pod is pending for a replacement, and its move waits for as long as the claim exists.
	_, replaces := s.claim.Annotations[provisioner.AnnotationMove]
	s.stalled = !s.ready && !replaces && s.node != nil && now.Sub(s.node.CreationTimestamp.Time) > stallTime
	s.settling = !s.leaving && !s.stalled && s.sinceReady < settleTime
}

func (s *site) doomed(now time.Time) bool {
	return s.claim != nil && cluster.DueForReplacement(s.claim, now)
}

// load fills in a site from the scheduler's view of its node.
func (p *Provisioner) load(s *site, view cluster.Node) {
	s.pods, s.roster, s.requested = view.Pods, view.PodIndex, view.Requested
	if len(s.slots) == 0 && !s.settling {
		s.counted = headcount{}
		return
	}
	if !slices.Equal(s.counted.pods, view.Pods) {
		s.counted = headcount{p.ledger.CountPods(slices.Values(view.Pods)), view.Pods}
	}
	s.present = s.counted.PodCounts
}

// headcount saves counting a node's pods again until they change.
type headcount struct {
	slot.PodCounts
	pods []*corev1.Pod
}

// surveyBusy loads only the sites where something is held or is to be moved.
func (p *Provisioner) surveyBusy(now time.Time) []*site {
	nodes, _ := p.env.Cache.Nodes.List(labels.Everything())
	sites := p.survey(nodes, now)
	for _, s := range sites {
		if s.node == nil || len(s.slots) == 0 && !s.settling && !s.leaving {
			continue
		}
		view, known := p.cache.Node(s.node.Name)
		if view.Node != s.node {
			// Pods that are woken for what the scheduler has yet to see would fail in vain.
			signal(p.wakeKeeper)
			if s.ready && s.claim != nil && (!known || view.Node.Labels[karpv1.LabelInitialized] != s.node.Labels[karpv1.LabelInitialized]) {
				s.ready = false
				signal(p.hurryKeeper)
			}
		}
		p.load(s, view)
	}
	p.sortOutLeavers(sites)
	noteTerminating(sites, now)
	return sites
}

// surveyAll loads every site from one moment of the scheduler's cache, in a fixed order.
func (p *Provisioner) surveyAll(now time.Time) []*site {
	views := p.cache.Nodes()
	nodes := make([]*corev1.Node, 0, len(views))
	for view := range maps.Values(views) {
		nodes = append(nodes, view.Node)
	}
	sites := p.survey(nodes, now)
	for _, s := range sites {
		if s.node != nil {
			p.load(s, views[s.node.Name])
		}
	}
	p.sortOutLeavers(sites)
	noteTerminating(sites, now)
	slices.SortFunc(sites, func(a, b *site) int { return cmp.Compare(a.holder, b.holder) })
	return sites
}

func (s *site) reserved() bool {
	return s.node != nil && slices.ContainsFunc(s.node.Spec.Taints, slot.IsReserved)
}
