package replay

import (
	"math"
	"slices"
	"time"
)

const curveInterval = 5 * time.Second

// WarmUp is the time that an empty cluster is given to get its first nodes.
const WarmUp = 90 * time.Second

// Result is what a run measured. Costs are in dollars, and times in seconds from the start.
type Result struct {
	PeakHourlyCost  float64 `json:"peakHourlyCost"`
	FinalHourlyCost float64 `json:"finalHourlyCost"`
	// CostAfterFall is spent from FallSeconds, the first step that lowers the number of pods, to the end.
	CostAfterFall float64 `json:"costAfterFall"`
	FallSeconds   float64 `json:"fallSeconds"`
	TotalCost     float64 `json:"totalCost"`

	Evictions int `json:"evictions"`
	// RepeatEvictions are those of pods that had themselves replaced an evicted pod.
	RepeatEvictions     int     `json:"repeatEvictions"`
	LastEvictionSeconds float64 `json:"lastEvictionSeconds"`
	Preemptions         int     `json:"preemptions"`
	// Rejections counts the pods that a kubelet refused.
	Rejections int `json:"rejections"`

	NodesLaunched          int     `json:"nodesLaunched"`
	FinalNodes             int     `json:"finalNodes"`
	LastNodeRemovalSeconds float64 `json:"lastNodeRemovalSeconds"`

	PendingAtEnd int `json:"pendingAtEnd"`
	// PendingPodSeconds sums the time that pods had no node. PendingPodSecondsAfter90s leaves out the WarmUp.
	PendingPodSeconds         float64 `json:"pendingPodSeconds"`
	PendingPodSecondsAfter90s float64 `json:"pendingPodSecondsAfter90s"`
	// The time from a pod's creation to its binding leaves out DaemonSets' pods and evicted pods' successors.
	BindSecondsP50 float64 `json:"bindSecondsP50"`
	BindSecondsP99 float64 `json:"bindSecondsP99"`

	// Jobs counts all that were created, so also those that had not finished at the end.
	Jobs          int `json:"jobs"`
	CompletedJobs int `json:"completedJobs"`
	FailedJobs    int `json:"failedJobs"`
	// FewestReadyShare is the Availability of the Deployments. If it is below 1, the next two say where and when.
	FewestReadyShare      float64 `json:"fewestReadyShare"`
	FewestReadyDeployment string  `json:"fewestReadyDeployment"`
	FewestReadySeconds    float64 `json:"fewestReadySeconds"`

	// DeniedRequests counts the mentions in the product's log of a request that its roles do not allow.
	DeniedRequests int `json:"deniedRequests"`
	// StepLagSeconds is the longest that a step took to reach the API server. It grows on a starved machine.
	StepLagSeconds float64 `json:"stepLagSeconds"`
	// Faults are what the safety watcher saw, and the product's exits.
	Faults []string `json:"faults"`
	Curve  []Sample `json:"curve"`
}

// Sample is the cluster at one moment.
type Sample struct {
	Seconds    float64 `json:"seconds"`
	HourlyCost float64 `json:"hourlyCost"`
	Nodes      int     `json:"nodes"`
	// Pods leaves out those of DaemonSets, and Pending, the pods without a node, does not.
	Pods    int `json:"pods"`
	Pending int `json:"pending"`
	// Evictions counts from the start.
	Evictions int `json:"evictions"`
}

func (m *meter) sample(start time.Time, elapsed time.Duration) Sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	moment := start.Add(elapsed)
	s := Sample{Seconds: round(elapsed.Seconds(), 1)}
	s.HourlyCost, s.Nodes = m.fleetAt(moment)
	for _, pod := range m.pods {
		if pod.covers(moment) && !pod.daemon {
			s.Pods++
		}
		if pod.waiting().covers(moment) {
			s.Pending++
		}
		if !pod.evicted.IsZero() && !pod.evicted.After(moment) {
			s.Evictions++
		}
	}
	return s
}

func (m *meter) fleetAt(moment time.Time) (hourlyCost float64, nodes int) {
	for _, claim := range m.claims {
		if claim.launched && claim.covers(moment) {
			hourlyCost += claim.price
			nodes++
		}
	}
	return round(hourlyCost, 4), nodes
}

func (m *meter) result(start time.Time, fall, length time.Duration) Result {
	r := Result{FallSeconds: fall.Seconds(), Faults: []string{}}
	for elapsed := time.Duration(0); elapsed < length; elapsed += curveInterval {
		r.Curve = append(r.Curve, m.sample(start, elapsed))
	}
	last := m.sample(start, length)
	r.Curve = append(r.Curve, last)
	r.FinalHourlyCost, r.FinalNodes, r.PendingAtEnd, r.Evictions = last.HourlyCost, last.Nodes, last.Pending, last.Evictions

	m.mu.Lock()
	defer m.mu.Unlock()
	m.totalClaims(&r, start, start.Add(fall), start.Add(length))
	m.totalPods(&r, start, start.Add(length))
	m.totalJobs(&r)
	r.FewestReadyShare = round(m.availability.FewestReadyShare(), 3)
	if m.fewestReadyOf != "" {
		r.FewestReadyDeployment, r.FewestReadySeconds = m.fewestReadyOf, round(m.fewestReadyAt.Sub(start).Seconds(), 1)
	}
	return r
}

func (m *meter) totalJobs(r *Result) {
	r.Jobs = len(m.jobs)
	for _, outcome := range m.jobs {
		switch outcome {
		case jobCompleted:
			r.CompletedJobs++
		case jobFailed:
			r.FailedJobs++
		}
	}
}

func (m *meter) totalClaims(r *Result, start, fall, end time.Time) {
	for _, claim := range m.claims {
		if !claim.launched || claim.from.After(end) {
			continue
		}
		r.NodesLaunched++
		r.TotalCost += claim.price * claim.overlap(start, end).Hours()
		r.CostAfterFall += claim.price * claim.overlap(fall, end).Hours()
		// The cost rises only when a claim is created, so the peak is at one of those moments.
		hourlyCost, _ := m.fleetAt(claim.from)
		r.PeakHourlyCost = max(r.PeakHourlyCost, hourlyCost)
		if !claim.covers(end) {
			r.LastNodeRemovalSeconds = max(r.LastNodeRemovalSeconds, round(claim.to.Sub(start).Seconds(), 1))
		}
	}
	r.TotalCost, r.CostAfterFall = round(r.TotalCost, 4), round(r.CostAfterFall, 4)
}

func (m *meter) totalPods(r *Result, start, end time.Time) {
	var waits []time.Duration
	for _, pod := range m.pods {
		r.PendingPodSeconds += pod.waiting().overlap(start, end).Seconds()
		r.PendingPodSecondsAfter90s += pod.waiting().overlap(start.Add(WarmUp), end).Seconds()
		if !pod.evicted.IsZero() && !pod.evicted.After(end) {
			r.LastEvictionSeconds = max(r.LastEvictionSeconds, round(pod.evicted.Sub(start).Seconds(), 1))
			if pod.successor {
				r.RepeatEvictions++
			}
		}
		if pod.preempted {
			r.Preemptions++
		}
		if !pod.bound.IsZero() && !pod.daemon && !pod.successor {
			waits = append(waits, pod.bound.Sub(pod.from))
		}
	}
	r.PendingPodSeconds, r.PendingPodSecondsAfter90s = round(r.PendingPodSeconds, 1), round(r.PendingPodSecondsAfter90s, 1)
	slices.Sort(waits)
	r.BindSecondsP50, r.BindSecondsP99 = percentile(waits, 50), percentile(waits, 99)
}

func percentile(sorted []time.Duration, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return round(sorted[(len(sorted)*percent+99)/100-1].Seconds(), 1)
}

func round(value float64, digits int) float64 {
	scale := math.Pow10(digits)
	return math.Round(value*scale) / scale
}
