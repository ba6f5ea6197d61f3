package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// Gang is a gang that is asked for. In a cluster without nodes, only Gang is set.
type Gang struct {
	*gang.Gang
	// Members are all of its pods, and Zones are those in which it has members or room.
	Members []*corev1.Pod
	Zones   []string
	// Booked is set for a request that holds its room, so that nothing is planned for it or for its pods.
	Booked bool
	// Blocker, if set, is why its pods get no nodes.
	Blocker string
}

// PlannedGang is whether a gang gets its room.
type PlannedGang struct {
	Kind cluster.GangKind `json:"kind"`
	// Name is namespace/name.
	Name string `json:"name"`
	// Pods is how many of its pods have room or would get it. Of a gang that cannot be had whole, none gets any.
	Pods int `json:"pods"`
	// Zone is set if all of that room is in one.
	Zone string `json:"zone,omitempty"`
	// Reason says why it cannot be had.
	Reason string `json:"reason,omitempty"`

	id cluster.GangID
}

func (g PlannedGang) text() string {
	switch {
	case g.Reason != "":
		return withReason(g.id.String()+" gets no room", g.Reason)
	case g.Zone != "":
		return fmt.Sprintf("%s gets room for %s at once, in %s", g.id, counted(g.Pods, "pod"), g.Zone)
	default:
		return fmt.Sprintf("%s gets room for %s at once", g.id, counted(g.Pods, "pod"))
	}
}

// gangOf returns nil for a pod that is planned for by itself.
func (f *Forecast) gangOf(pod *corev1.Pod) *PlannedGang {
	id := cluster.GangOf(pod)
	if i := slices.IndexFunc(f.gangs, func(g PlannedGang) bool { return g.id == id }); i >= 0 {
		return &f.gangs[i]
	}
	return nil
}

// gangPods are the members of one gang, as the pods of a snapshot show them.
type gangPods struct {
	Gang
	members gang.Members
	// groupOf has the group of each pending member.
	groupOf map[*corev1.Pod]*nodeless.Group
}

func newGangPods(g Gang, groups []nodeless.Group) *gangPods {
	pods, pending := &gangPods{Gang: g, groupOf: map[*corev1.Pod]*nodeless.Group{}}, sets.New[string]()
	for i := range groups {
		for _, name := range groups[i].Names {
			pod := *groups[i].Pod
			pod.Name, pod.UID = name, types.UID(name)
			pods.members.Pending, pods.groupOf[&pod] = append(pods.members.Pending, &pod), &groups[i]
			pending.Insert(name)
		}
	}
	for _, pod := range g.Members {
		if pod.Spec.NodeName != "" && !pending.Has(pod.Name) {
			pods.members.Bound = append(pods.members.Bound, pod)
		} else if !pending.Has(pod.Name) {
			pods.members.Binding = append(pods.members.Binding, pod)
		}
	}
	return pods
}

// planGangs plans for each gang in its turn, applies that to the snapshot, and returns the sum of the plans. It leaves in
// the snapshot's groups only the pods that are planned for one by one.
func (f *Forecast) planGangs(ctx context.Context, s *snapshot.Snapshot, gangs []Gang) (*planner.Plan, error) {
	sum := &planner.Plan{}
	if len(gangs) == 0 {
		return sum, nil
	}
	groupsOf := map[cluster.GangID][]nodeless.Group{}
	for _, group := range s.Groups {
		id := cluster.GangOf(group.Pod)
		groupsOf[id] = append(groupsOf[id], group)
	}
	var waiting []*gangPods
	taken := sets.New[cluster.GangID]()
	for _, g := range gangs {
		if pods := newGangPods(g, groupsOf[g.ID]); len(g.Sets) > 0 || len(pods.members.Binding)+len(pods.members.Pending) > 0 && !g.Runs(pods.members) {
			waiting = append(waiting, pods)
			taken.Insert(g.ID)
		}
	}
	s.Groups = slices.DeleteFunc(slices.Clone(s.Groups), func(group nodeless.Group) bool { return taken.Has(cluster.GangOf(group.Pod)) })
	slices.SortFunc(waiting, func(a, b *gangPods) int { return a.RankWith(a.members.Pending).Compare(b.RankWith(b.members.Pending)) })
	for _, pods := range waiting {
		plan, answer, err := pods.plan(ctx, s.Input)
		if err != nil {
			return nil, err
		}
		// The nodes take no other pods until the gang's are bound.
		for _, name := range s.Apply(plan, "Gang") {
			s.Node(name).Closed = true
		}
		f.gangs = append(f.gangs, answer)
		sum.Nodes, sum.Existing, sum.Unplaced = append(sum.Nodes, plan.Nodes...), append(sum.Existing, plan.Existing...), append(sum.Unplaced, plan.Unplaced...)
		if answer.Reason == "" && !pods.Booked {
			s.Groups = append(s.Groups, leftOut(groupsOf[pods.ID], plan)...)
		}
	}
	return sum, nil
}

// plan places the gang, or has all of its pending members unplaced.
func (g *gangPods) plan(ctx context.Context, in planner.Input) (*planner.Plan, PlannedGang, error) {
	answer := PlannedGang{Kind: g.ID.Kind, Name: g.ID.Namespace + "/" + g.ID.Name, Pods: g.members.Placed(), id: g.ID}
	if len(g.Zones) == 1 {
		answer.Zone = g.Zones[0]
	}
	keyOf := func(pod *corev1.Pod) nodeless.Key { return g.groupOf[pod].Key }
	need := g.Need(g.members, keyOf)
	if len(g.Sets) > 0 {
		need = gang.NewBooking(g.Sets).Need(g.members, keyOf)
	}
	switch answer.Reason = cmp.Or(g.Blocker, g.Unsupported); {
	case answer.Reason != "":
	case g.Booked:
		answer.Pods = g.Min
		return &planner.Plan{}, answer, nil
	case need.Required == 0:
		return &planner.Plan{}, answer, nil
	case need.Required > need.Pods():
		answer.Reason = fmt.Sprintf("it needs %d pods, and has %d", g.Min, g.members.Placed()+need.Pods())
	default:
		in.Groups = groupsOfNeed(need)
		solution, err := gang.Solve(ctx, gang.Problem{Input: in, Required: need.Required, Zones: g.Zones, SingleZone: g.SingleZone, BuysNothing: g.BuysNothing})
		if err != nil || solution.Plan != nil {
			answer.Pods, answer.Zone = answer.Pods+solution.Pods, solution.Zone
			return solution.Plan, answer, err
		}
		answer.Reason = solution.Reason
	}
	answer.Zone = ""
	plan := &planner.Plan{}
	for _, group := range groupsOfNeed(g.Need(g.members, keyOf)) {
		plan.Unplaced = append(plan.Unplaced, planner.Unplaced{Share: planner.Share{Group: &group, Names: group.Names}, Reason: fmt.Sprintf("its gang, %s, gets no room: %s", g.ID, answer.Reason)})
	}
	return plan, answer, nil
}

func groupsOfNeed(need gang.Need) (groups []nodeless.Group) {
	for key, pods := range need.Groups {
		groups = append(groups, nodeless.Group{Key: key, Pod: pods[0], Names: each(pods, (*corev1.Pod).GetName)})
	}
	return groups
}

// leftOut returns the members beyond a gang's minimum that its plan lacks. They are ordinary pods once it runs.
func leftOut(groups []nodeless.Group, plan *planner.Plan) (rest []nodeless.Group) {
	placed := sets.New[string]()
	note := func(shares []planner.Share) {
		for _, share := range shares {
			placed.Insert(share.Names...)
		}
	}
	for i := range plan.Nodes {
		note(plan.Nodes[i].Pods)
	}
	for _, placement := range plan.Existing {
		note(placement.Pods)
	}
	for _, group := range groups {
		if group.Names = slices.DeleteFunc(slices.Clone(group.Names), placed.Has); len(group.Names) > 0 {
			rest = append(rest, group)
		}
	}
	return rest
}
