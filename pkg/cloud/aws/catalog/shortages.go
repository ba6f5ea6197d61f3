package catalog

import (
	"fmt"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const (
	// BlockTime is how long nothing is launched from an offering, a subnet or a reservation that EC2 has run out of.
	BlockTime = 3 * time.Minute
	// MaxSpotErrorTime is how long EC2 may answer spot fleets with server errors before something else is bought.
	MaxSpotErrorTime = 30 * time.Second
	// probeTime is how long after that a shortage allows only one launch at a time, unless one succeeds.
	probeTime = 30 * time.Minute
	// maxUnexplainedFailures is how often an offering may fail for no known reason without being blocked.
	maxUnexplainedFailures = 2
)

// Key identifies an offering of a node class.
type Key struct {
	Class        string
	InstanceType string
	VCPUs        int64
	Zone         string
	CapacityType offering.CapacityType
	// PlacementGroup is part of the key because a group can run out while the rest of its zone has capacity.
	PlacementGroup string
	// A shortage of shared tenancy also covers dedicated, so that this dearer kind never becomes a
	// fallback. A shortage of dedicated tenancy does not cover shared.
	Dedicated bool
}

// KeyOf returns the key of one of an instance type's offerings.
func KeyOf(class *nodeclass.Resolved, t *nodeclass.InstanceType, o *offering.Offering) Key {
	return Key{
		Class: class.Object.Name, InstanceType: t.Name, VCPUs: t.VCPUs, Zone: o.Zone, CapacityType: o.CapacityType,
		PlacementGroup: class.PlacementGroup.ID, Dedicated: IsDedicated(o),
	}
}

// Scope says which offerings a shortage covers, given the one that failed.
type Scope int

const (
	// ScopeOffering covers its type, zone and capacity type, in every node class.
	ScopeOffering Scope = iota
	// ScopeClassOffering covers the same, in its node class alone.
	ScopeClassOffering
	// ScopeQuota covers every type at least as large that counts against the same quota, in every zone.
	ScopeQuota
	// ScopeCapacityType covers everything of its capacity type.
	ScopeCapacityType
	scopeCount
)

// scopedKey identifies a shortage. Its Key lacks the fields that the scope disregards.
type scopedKey struct {
	scope Scope
	Key
}

func (k Key) in(scope Scope) scopedKey {
	k.VCPUs = 0
	switch scope {
	case ScopeOffering:
		k.Class = ""
	case ScopeQuota:
		k = Key{InstanceType: quotaOf(k.InstanceType), CapacityType: k.CapacityType}
	case ScopeCapacityType:
		k = Key{CapacityType: k.CapacityType}
	}
	return scopedKey{scope, k}
}

// isProbed reports whether the shortage is probed after its block. One that covers many spot offerings is not: a plan
// would get one spot node, and buy all others on demand. If such a shortage lasts, one refused fleet blocks them all again.
func (id scopedKey) isProbed() bool {
	return id.CapacityType != offering.Spot || id.scope == ScopeOffering || id.scope == ScopeClassOffering
}

// quotaOf names the vCPU quota that a type counts against.
func quotaOf(instanceType string) string {
	letters := instanceType[:max(strings.IndexAny(instanceType, "0123456789-"), 0)]
	switch letters {
	case "g", "gr", "vt":
		return "g"
	case "p", "f", "x", "u", "dl", "inf", "trn", "hpc":
		return letters
	default:
		return "standard"
	}
}

// shortage works like a circuit breaker. While it is being probed, its offerings allow one launch at a time.
//
//	          Add             BlockTime             a launch succeeds, or probeTime passes
//	(none) --------> blocked -----------> probing ----------------------------------------> (none)
//	                    ^------------------- Add
//
// A shortage that is not probed (see isProbed) ends with its block.
type shortage struct {
	reason string
	// minVCPUs is the size of the smallest type that is covered. It is zero except for quotas.
	minVCPUs int64
	since    time.Time
	blocked  bool
	// probe is nil unless one is under way.
	probe Probe
}

type failureCount struct {
	count int
	last  time.Time
}

// Shortages are the offerings that EC2 has lately failed to launch.
type Shortages struct {
	active map[scopedKey]*shortage
	// unexplained counts each offering's failures with errors that we do not know.
	unexplained map[Key]failureCount
	// firstSpotError and lastSpotError span the server errors of spot fleets since one last launched an instance.
	firstSpotError, lastSpotError time.Time
	// version grows whenever the availability of an offering may have changed.
	version uint64
}

func newShortages() Shortages {
	return Shortages{active: map[scopedKey]*shortage{}, unexplained: map[Key]failureCount{}}
}

// Add blocks an offering, and all others in its scope.
func (s *Shortages) Add(key Key, scope Scope, reason string, now time.Time) {
	added := &shortage{reason: reason, since: now, blocked: true}
	if scope == ScopeQuota {
		added.minVCPUs = key.VCPUs
		if old := s.active[key.in(scope)]; old != nil && old.blocked {
			added.minVCPUs = min(key.VCPUs, old.minVCPUs)
		}
	}
	s.active[key.in(scope)] = added
	s.version++
}

// AddUnexplained counts a failure of unknown meaning. After too many it blocks the offering for its class, and reports true.
func (s *Shortages) AddUnexplained(key Key, reason string, now time.Time) (blocked bool) {
	count := s.unexplained[key].count + 1
	s.unexplained[key] = failureCount{count, now}
	if count > maxUnexplainedFailures {
		s.Add(key, ScopeClassOffering, reason, now)
	}
	return count > maxUnexplainedFailures
}

// AddSpotServerError counts the server errors that a spot fleet has had from since until now. Once such errors have gone
// on for MaxSpotErrorTime it blocks all of spot, and reports true.
func (s *Shortages) AddSpotServerError(code string, since, now time.Time) (blocked bool) {
	if now.Sub(s.lastSpotError) > BlockTime {
		s.firstSpotError = since
	}
	s.lastSpotError = now
	if blocked = now.Sub(s.firstSpotError) >= MaxSpotErrorTime; blocked {
		s.Add(Key{CapacityType: offering.Spot}, ScopeCapacityType, "EC2 keeps answering spot fleets with "+code, now)
	}
	return blocked
}

// Launched ends the shortages that a successful launch of the offering has disproved.
func (s *Shortages) Launched(key Key) {
	delete(s.unexplained, key)
	if key.CapacityType == offering.Spot {
		s.lastSpotError = time.Time{}
	}
	for id, found := range s.covering(key) {
		// One that is still blocked may have begun after this launch did.
		if !found.blocked {
			delete(s.active, id)
			s.version++
		}
	}
}

// Blocked reports whether no launch at all may try the offering, not even as a probe.
func (s *Shortages) Blocked(key Key) bool {
	for _, found := range s.covering(key) {
		if found.blocked {
			return true
		}
	}
	return false
}

// Probe is a launch that is finding out whether some shortages are over. It is closed once that launch has ended.
type Probe chan struct{}

// StartProbe makes a launch the only one that may try an offering whose shortage is being probed. The offering stays
// available to plans, so that they buy nothing dearer for want of an answer that is seconds away.
func (s *Shortages) StartProbe(key Key, probe Probe) {
	for _, found := range s.covering(key) {
		found.probe = probe
	}
}

// ProbeOf returns the probe that is under way for an offering, or nil.
func (s *Shortages) ProbeOf(key Key) Probe {
	for _, found := range s.covering(key) {
		if found.probe != nil {
			return found.probe
		}
	}
	return nil
}

// EndProbe lets another launch try the shortages that this one has neither ended nor renewed.
func (s *Shortages) EndProbe(probe Probe) {
	for _, found := range s.active {
		if found.probe == probe {
			found.probe = nil
		}
	}
	close(probe)
}

// availability says why an offering cannot be launched. If it can, but only as a probe, the stock
// limits a plan to one node among all offerings of that shortage.
func (s *Shortages) availability(key Key) (unavailable string, probe *offering.Stock) {
	for id, found := range s.covering(key) {
		if found.blocked {
			return found.reason, nil
		}
		probe = &offering.Stock{Name: fmt.Sprint("probe ", id), Left: 1}
	}
	return "", probe
}

// clearClass ends the shortages that concern one node class alone, and so may come from its settings.
func (s *Shortages) clearClass(class string) {
	for id := range s.active {
		if id.Class == class {
			delete(s.active, id)
			s.version++
		}
	}
}

func (s *Shortages) expire(now time.Time) {
	for id, found := range s.active {
		switch age := now.Sub(found.since); {
		case age >= BlockTime+probeTime, age >= BlockTime && !id.isProbed():
			delete(s.active, id)
			s.version++
		case age >= BlockTime && found.blocked:
			found.blocked = false
			s.version++
		}
	}
	maps.DeleteFunc(s.unexplained, func(_ Key, failures failureCount) bool { return now.Sub(failures.last) >= probeTime })
}

// covering yields the shortages of any scope that cover an offering.
func (s *Shortages) covering(key Key) iter.Seq2[scopedKey, *shortage] {
	return func(yield func(scopedKey, *shortage) bool) {
		visit := func(id scopedKey) (more bool) {
			found := s.active[id]
			return found == nil || key.VCPUs < found.minVCPUs || yield(id, found)
		}
		for scope := ScopeOffering; scope < scopeCount && len(s.active) > 0; scope++ {
			own := key.in(scope)
			shared := own
			shared.Dedicated = false
			if !visit(own) || own != shared && !visit(shared) {
				return
			}
		}
	}
}
