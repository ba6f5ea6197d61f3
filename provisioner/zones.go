package provisioner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// A zone counts as failing for firstFailingTime after a failure, and twice as long after each further one in a row.
	firstFailingTime, maxFailingTime = 30 * time.Minute, 3 * time.Hour
	// zonePausedAfter is how many failures in a row pause a zone. One machine that does not boot must not keep all pods
	// that need its zone waiting.
	zonePausedAfter = 2
	// zoneMemory is how long a zone's record is kept after its last change.
	zoneMemory = 24 * time.Hour
)

// ZoneHealth keeps a pool's new nodes out of the zones in which its nodes have lately failed to start. It is only in memory.
//
// A failing zone is discouraged, so plans use it only for pods that can run nowhere else. If it is the pool's
// only failing zone and the pool has another, the fault is taken to be the zone's: from its second failure in a row the
// zone is also paused, for as long as a pool would be, and the pool is not. Any other failure is for the pool's LaunchHistory.
type ZoneHealth struct {
	cache *kube.Cache
	cloud cloud.Classes

	mu      sync.Mutex
	records map[poolZone]zoneRecord
}

// poolSettings identifies a pool and the state of its settings. An edit may mend a fault, so it leaves the records behind.
type poolSettings struct {
	uid                             types.UID
	poolGeneration, classGeneration int64
}

type poolZone struct {
	poolSettings
	zone string
}

type zoneRecord struct {
	// failures counts those since a node last initialised.
	failures int
	// last is the time of the last failure or, if there is none, of that initialisation.
	last time.Time
}

// isFurther reports whether the claim's failure is one more in a row. Claims that were under way together count once.
func (r *zoneRecord) isFurther(claim *karpv1.NodeClaim) bool {
	return r.failures == 0 || !claim.CreationTimestamp.Time.Before(r.last.Truncate(time.Second))
}

// pausedUntil is zero if the failures are too few for a pause.
func (r *zoneRecord) pausedUntil() time.Time {
	if r.failures < zonePausedAfter {
		return time.Time{}
	}
	return r.last.Add(backoff.After(r.failures-zonePausedAfter+1, firstPause, maxPause))
}

// Initialized clears the zone of a claim whose node has initialised. If that zone was failing, the pool's other
// zones are cleared too: zones that fail together most likely have one cause, which has now ended.
func (z *ZoneHealth) Initialized(claim *karpv1.NodeClaim) {
	var wasFailing bool
	pool := z.update(claim, func(r *zoneRecord) { wasFailing, *r = r.failures > 0, zoneRecord{last: time.Now()} })
	if !wasFailing {
		return
	}
	settings := z.settingsOf(pool)
	z.mu.Lock()
	defer z.mu.Unlock()
	for key := range z.records {
		if key.poolSettings == settings {
			z.records[key] = zoneRecord{last: time.Now()}
		}
	}
}

// Failed counts a claim that has been given up, and reports whether the fault is taken to be its zone's.
func (z *ZoneHealth) Failed(claim *karpv1.NodeClaim) (zoneAtFault bool) {
	pool := z.update(claim, func(r *zoneRecord) {
		if r.isFurther(claim) {
			r.failures++
		}
		r.last = time.Now()
	})
	if pool == nil {
		return false
	}
	listed, _ := z.cloud.InstanceTypes(pool.Spec.Template.Spec.NodeClassRef.Name) // A class that is not ready has no other zone.
	failing := z.failing(pool, time.Now())
	return len(failing) == 1 && hasOtherZone(failing, pool, listed)
}

// Delayed records a failure that may yet mend: a node that is overdue, or a launch that the cloud did not serve. That may
// pause the zone, but never for longer than the first time. It may be called again and again with the same time.
func (z *ZoneHealth) Delayed(claim *karpv1.NodeClaim, at time.Time) {
	z.update(claim, func(r *zoneRecord) {
		if !at.After(r.last) {
			return
		}
		if r.isFurther(claim) && r.failures < zonePausedAfter {
			r.failures++
		}
		r.last = at
	})
}

// update changes the record of a claim's pool and zone, and returns the pool. It returns nil if the claim lacks either.
func (z *ZoneHealth) update(claim *karpv1.NodeClaim, change func(*zoneRecord)) *karpv1.NodePool {
	pool, zone := z.cache.PoolOf(claim), ZoneOf(claim)
	if pool == nil || zone == "" {
		return nil
	}
	key := poolZone{z.settingsOf(pool), zone}
	z.mu.Lock()
	defer z.mu.Unlock()
	maps.DeleteFunc(z.records, func(_ poolZone, r zoneRecord) bool { return time.Since(r.last) > zoneMemory })
	record := z.records[key]
	change(&record)
	z.records[key] = record
	return pool
}

func (z *ZoneHealth) settingsOf(pool *karpv1.NodePool) poolSettings {
	return poolSettings{pool.UID, pool.Generation, z.cloud.Class(pool.Spec.Template.Spec.NodeClassRef.Name).Generation}
}

// failing returns the records of a pool's failing zones.
func (z *ZoneHealth) failing(pool *karpv1.NodePool, now time.Time) map[string]zoneRecord {
	settings, failing := z.settingsOf(pool), map[string]zoneRecord{}
	z.mu.Lock()
	defer z.mu.Unlock()
	for key, r := range z.records {
		if key.poolSettings == settings && r.failures > 0 && now.Sub(r.last) < backoff.After(r.failures, firstFailingTime, maxFailingTime) {
			failing[key.zone] = r
		}
	}
	return failing
}

// apply returns a pool's instance types with the offerings of its failing zones marked.
func (z *ZoneHealth) apply(pool *karpv1.NodePool, listed []offering.InstanceType, now time.Time) []offering.InstanceType {
	failing := z.failing(pool, now)
	// With no other zone to prefer, the marks would only rank ordinary instance types with those that are a last resort.
	if len(failing) == 0 || !hasOtherZone(failing, pool, listed) {
		return listed
	}
	marked, zonal := slices.Clone(listed), len(failing) == 1
	for zone, r := range failing {
		var paused string
		if until := r.pausedUntil(); zonal && now.Before(until) {
			paused = fmt.Sprintf("nodes have failed to start in %s, so the pool launches nothing there until %s", zone, until.UTC().Format(time.RFC3339))
		}
		for i := range marked {
			marked[i].Offerings = slices.Clone(marked[i].Offerings)
			for j := range marked[i].Offerings {
				if o := &marked[i].Offerings[j]; o.Zone == zone {
					o.ZoneFailing, o.Unavailable = true, cmp.Or(o.Unavailable, paused)
				}
			}
		}
	}
	return marked
}

// hasOtherZone reports whether the pool can launch in a zone that is not failing.
func hasOtherZone(failing map[string]zoneRecord, pool *karpv1.NodePool, listed []offering.InstanceType) bool {
	isElsewhere := func(o offering.Offering) bool {
		_, fails := failing[o.Zone]
		return !fails && o.Unavailable == "" && allowsZoneOf(pool, o)
	}
	return slices.ContainsFunc(listed, func(t offering.InstanceType) bool { return slices.ContainsFunc(t.Offerings, isElsewhere) })
}

// allowsZoneOf checks a pool's requirements on the zone, and on the offering's own labels, such as the zone's ID.
func allowsZoneOf(pool *karpv1.NodePool, o offering.Offering) bool {
	known := labels.Merge(o.Labels, labels.Set{corev1.LabelTopologyZone: o.Zone})
	return !slices.ContainsFunc(pool.Spec.Template.Spec.Requirements, func(r karpv1.Requirement) bool {
		value, present := known[karpv1.CanonicalLabel(r.Key)]
		return present && !requirement.Allows(r, value, true)
	})
}

// ZoneOf returns the zone that a claim was launched in, or else the only one that it allows, or else "".
func ZoneOf(claim *karpv1.NodeClaim) string {
	if zone := claim.Labels[corev1.LabelTopologyZone]; zone != "" {
		return zone
	}
	for _, r := range claim.Spec.Requirements {
		if r.Key == corev1.LabelTopologyZone && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			return r.Values[0]
		}
	}
	return ""
}
