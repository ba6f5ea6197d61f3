package replay

// Availability finds the smallest share of a workload's replicas that was Ready at any moment.
//
// A replica counts from when it is first Ready until the workload is scaled down, so the wait after a
// scale-up is no loss. A workload that has reached only one replica is left out: any move takes it to
// none. The zero value is ready to use.
type Availability struct {
	workloads   map[string]*replicaCounts
	largestLoss float64
}

type replicaCounts struct {
	wanted, ready int
	// reached is the most replicas that have been Ready at once and are still wanted.
	reached int
}

// SetWanted records a workload's replicas. Call it before the pods that a scale-down removes are counted out.
func (a *Availability) SetWanted(workload string, replicas int) {
	counts := a.counts(workload)
	counts.wanted = replicas
	a.judge(counts)
}

// SetReady records how many of a workload's pods are Ready and are not being deleted.
func (a *Availability) SetReady(workload string, pods int) {
	counts := a.counts(workload)
	counts.ready = pods
	a.judge(counts)
}

// FewestReadyShare is from 0 to 1. It is 1 if no workload ever lost a replica.
func (a *Availability) FewestReadyShare() float64 { return 1 - a.largestLoss }

func (a *Availability) counts(workload string) *replicaCounts {
	if a.workloads == nil {
		a.workloads = map[string]*replicaCounts{}
	}
	if a.workloads[workload] == nil {
		a.workloads[workload] = &replicaCounts{}
	}
	return a.workloads[workload]
}

func (a *Availability) judge(counts *replicaCounts) {
	counts.reached = min(counts.wanted, max(counts.reached, counts.ready))
	if counts.reached > 1 {
		a.largestLoss = max(a.largestLoss, 1-float64(counts.ready)/float64(counts.reached))
	}
}
