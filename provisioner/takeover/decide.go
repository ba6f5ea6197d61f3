package takeover

import (
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

type decision struct {
	state State
	// because says what stands in the way, unless the state is Active.
	because string
	// gates names the feature gates that stand in the way, with commas between them.
	gates string
}

// decide says whether the provisioner may hold these leases.
func (g *Guard) decide(leases []coordinationv1.Lease, claims []*karpv1.NodeClaim, now time.Time) decision {
	d := decision{state: Active}
	var oursSince time.Time
	for i := range leases {
		lease := &leases[i]
		switch holder := holderOf(lease); {
		case holder == g.Identity:
			if lease.Spec.AcquireTime != nil {
				oursSince = lease.Spec.AcquireTime.Time
			}
		case !g.TakeOver:
			// Karpenter releases its lease at every restart, so a free one is no sign that it has gone.
			return decision{state: AwaitingTakeOver, because: fmt.Sprintf("its lease %s exists", klog.KObj(lease))}
		case holder != "" && !g.expired(lease, now):
			d = decision{state: AwaitingLease, because: fmt.Sprintf("the lease %s is held by %s", klog.KObj(lease), holder)}
		}
	}
	if !g.TakeOver && madeByKarpenterSince(claims, oursSince) {
		return decision{state: AwaitingTakeOver, because: "some NodeClaims are its own"}
	}
	return d
}

// takesOver reports whether Karpenter has managed the nodes since any installation of ours last did.
func (g *Guard) takesOver(leases []coordinationv1.Lease, claims []*karpv1.NodeClaim) bool {
	var oursSince time.Time
	for i := range leases {
		if holder := holderOf(&leases[i]); holder != g.Identity && !strings.HasPrefix(holder, HolderPrefix) {
			return true
		}
		if acquired := leases[i].Spec.AcquireTime; acquired != nil {
			oursSince = acquired.Time
		}
	}
	return madeByKarpenterSince(claims, oursSince)
}

// blockedByGates says which gates keep the provisioner from taking over.
func blockedByGates(off []Gate) decision {
	var names, causes []string
	for _, gate := range off {
		names = append(names, gate.Name)
		causes = append(causes, fmt.Sprintf("%s, and without --feature-gates=%s=true %s", gate.Sign, gate.Name, gate.EffectIfOff()))
	}
	return decision{state: AwaitingLease, because: strings.Join(causes, "; "), gates: strings.Join(names, ",")}
}

// expired reports whether a lease has run out. It goes by our own clock, since the holder's may differ.
func (g *Guard) expired(lease *coordinationv1.Lease, now time.Time) bool {
	seen, known := g.observations[lease.Namespace]
	if !known || seen.version != lease.ResourceVersion {
		if g.observations == nil {
			g.observations = map[string]observation{}
		}
		g.observations[lease.Namespace] = observation{lease.ResourceVersion, now}
		return false
	}
	return now.Sub(seen.since) > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, int32(leaseDuration/time.Second)))*time.Second
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// madeByKarpenterSince needs a time because some adopted claims, such as those that were draining,
// keep Karpenter's marks to the end.
func madeByKarpenterSince(claims []*karpv1.NodeClaim, since time.Time) bool {
	return slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool {
		return madeByKarpenter(claim) && claim.CreationTimestamp.After(since)
	})
}

// madeByKarpenter goes by the version of the pool's hash, which a claim written by hand lacks.
func madeByKarpenter(claim *karpv1.NodeClaim) bool {
	version := claim.Annotations[karpv1.AnnotationNodePoolHashVersion]
	return version != "" && !strings.HasPrefix(version, provisioner.AnnotationPrefix)
}
