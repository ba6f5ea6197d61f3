package gangs

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// lostRequestWait is how long pods wait for a request that does not exist, before they are taken to be all of the gang.
const lostRequestWait = 30 * time.Second

const blockerAbsent = "it does not exist"

// Phase is where a gang stands. The values appear in a metric.
type Phase string

// The phases, which the package's comment draws.
const (
	Waiting     Phase = "waiting"
	Unplaceable Phase = "unplaceable"
	Starting    Phase = "starting"
	Ready       Phase = "ready"
	BackingOff  Phase = "backing_off"
)

// record is what is remembered of one gang from pass to pass.
type record struct {
	// uid is that of the gang's object, if that has been seen.
	uid       types.UID
	firstSeen time.Time
	// phase is empty for a gang that runs, and for pods that are in no gang after all.
	phase Phase
	// pending is how many members were pending at the last pass, and grewAt when there were last more than before.
	pending int
	grewAt  time.Time
	// surplusSince is since when room has been held for pods that are gone.
	surplusSince time.Time
	// wasReady is set once this process has seen all of the room ready.
	wasReady bool
	attempt  attempt
	backoff  gangBackoff
	// failedPlan is nil unless the latest plan failed.
	failedPlan *failedPlan
	finished   finishedMembers
	requestRecord
}

// subject is one gang during a pass.
type subject struct {
	id cluster.GangID
	*record
	// object asks for the gang. It is nil if there is none.
	object kube.Object
	// gang is nil unless the treatment is asGang.
	gang      *gang.Gang
	treatment treatment
	// blocker is why the treatment is blocked.
	blocker string
	rank    gang.Rank
	observation
}

// treatment is what is done about the pods that name a gang.
type treatment int

const (
	// undecided pods wait, and keep any room that they have, until their object can be read.
	undecided treatment = iota
	// blocked pods wait and hold no room.
	blocked
	// asOrdinary pods are scheduled one by one.
	asOrdinary
	asGang
)

// read finds out what each gang's object asks for.
func (c *Controller) read(ctx context.Context, ids sets.Set[cluster.GangID]) (gangs []*subject) {
	now := time.Now()
	for id := range ids {
		if c.records[id] == nil {
			c.records[id] = &record{firstSeen: now}
		}
		s := &subject{id: id, record: c.records[id]}
		c.try(ctx, s, c.readObject)
		gangs = append(gangs, s)
	}
	return gangs
}

func (c *Controller) readObject(ctx context.Context, s *subject) error {
	found := kindAbsent
	if source := c.sources.of(s.id.Kind); source != nil && (s.id.Kind != cluster.GangOfRequest || c.config.MaxRequestPods > 0) {
		s.object, found = source.find(ctx, s.id, s.firstSeen)
	}
	if found == present && s.uid != s.object.GetUID() {
		*s.record = record{uid: s.object.GetUID(), firstSeen: s.firstSeen}
	}
	switch object := s.object.(type) {
	case *autoscalingv1.ProvisioningRequest:
		return c.readRequest(ctx, s, object)
	case *coscheduling.PodGroup:
		s.treatAs(gang.FromCoscheduling(object))
	case *schedulingv1beta1.PodGroup:
		s.treatAs(gang.FromKubernetes(object))
	default:
		c.readAbsent(s, found)
	}
	return nil
}

// readAbsent decides about pods that name an object which was not found. They may just have come before it.
func (c *Controller) readAbsent(s *subject, found presence) {
	s.booking = nil
	hasRun := slices.ContainsFunc(c.config.State.PendingPods.Gangs.Members(s.id), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
	switch {
	case found == unknown:
	case found == kindAbsent:
		s.treatAs(nil)
	case s.id.Kind == cluster.GangOfRequest && (hasRun || time.Since(s.firstSeen) >= lostRequestWait):
		s.treatAs(gang.OfLostRequest(s.id, s.firstSeen))
	case hasRun:
		s.treatAs(nil)
	default:
		s.treatment, s.blocker = blocked, blockerAbsent
	}
}

// treatAs takes nil for pods that are in no gang.
func (s *subject) treatAs(g *gang.Gang) {
	if s.gang, s.treatment = g, asGang; g == nil {
		s.treatment = asOrdinary
	}
}
