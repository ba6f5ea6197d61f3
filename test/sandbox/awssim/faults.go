package awssim

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// conditions are the ways in which the account is being difficult.
type conditions struct {
	calls     map[string]int
	faults    []*Fault
	denied    map[string]bool // Actions and instance types.
	buckets   map[string]*rate.Limiter
	throttled int

	pageSize       int
	lag            time.Duration
	withheld       int
	reuseAddresses bool
	terseReplays   bool
	bootFailure    string
	capacity       map[Pool]int
	depths         map[Pool]Depth
	dedicatedOnly  bool
	vCPUQuota      map[offering.CapacityType]int64
	vCPUsInUse     map[offering.CapacityType]int64
}

func newConditions() conditions {
	return conditions{
		calls:      map[string]int{},
		denied:     map[string]bool{},
		buckets:    map[string]*rate.Limiter{},
		capacity:   map[Pool]int{},
		depths:     map[Pool]Depth{},
		vCPUQuota:  map[offering.CapacityType]int64{},
		vCPUsInUse: map[offering.CapacityType]int64{},
	}
}

// Calls returns the number of requests for each action so far. Retries, refusals and dry runs count.
func (s *Simulator) Calls() map[string]int {
	defer s.lock()()
	return maps.Clone(s.conditions.calls)
}

// Fault spoils requests. Remember that the SDK makes three attempts.
type Fault struct {
	// Action is an action's name, in which * is wild: "ec2:Describe*".
	Action string
	// DryRuns has the fault spoil dry runs, in place of real requests.
	DryRuns bool
	// Market, if set, has the fault spoil only the fleets of that target capacity type, such as spot.
	Market string
	// Skip is the number of requests let through first.
	Skip int
	// Times is the number of requests spoilt. Zero means all, until ClearFaults.
	Times int

	// Code, if set, is the error returned in place of acting. Status defaults to what suits the code.
	Code    string
	Message string
	Status  int
	// InFleetErrors has CreateFleet answer 200, with every override failing for Code.
	InFleetErrors bool

	// Delay holds the reply back, after the action has taken effect.
	Delay time.Duration
	// LoseReply drops the connection, after the action has taken effect.
	LoseReply bool

	// Struck, if set, hears of each request that got the Code, or that succeeded before its reply was
	// held back or lost. It must not call the simulator.
	Struck func()
}

// Inject adds a fault. Where several match a request, the earliest applies.
func (s *Simulator) Inject(fault Fault) {
	defer s.lock()()
	s.conditions.faults = append(s.conditions.faults, &fault)
}

// ClearFaults undoes every Inject.
func (s *Simulator) ClearFaults() {
	defer s.lock()()
	s.conditions.faults = nil
}

func (k *conditions) nextFault(c *call) Fault {
	for i, fault := range k.faults {
		if fault.DryRuns != c.params.flag("DryRun") || !wildcards([]string{fault.Action})(c.action()) {
			continue
		}
		if fault.Market != "" && fault.Market != c.params.text("TargetCapacitySpecification.DefaultTargetCapacityType") {
			continue
		}
		if fault.Skip > 0 {
			fault.Skip--
			continue
		}
		if fault.Times--; fault.Times == 0 {
			k.faults = slices.Delete(k.faults, i, i+1)
		}
		return *fault
	}
	return Fault{}
}

var statusOfCode = map[string]int{
	"AuthFailure":                  http.StatusUnauthorized,
	"UnauthorizedOperation":        http.StatusForbidden,
	"AccessDenied":                 http.StatusForbidden,
	"InternalError":                http.StatusInternalServerError,
	"InternalFailure":              http.StatusInternalServerError,
	"InsufficientInstanceCapacity": http.StatusInternalServerError,
	"RequestLimitExceeded":         http.StatusServiceUnavailable,
	"ServiceUnavailable":           http.StatusServiceUnavailable,
	"Unavailable":                  http.StatusServiceUnavailable,
}

func (f Fault) apiError() *apiError {
	return &apiError{cmp.Or(f.Status, statusOfCode[f.Code], http.StatusBadRequest), f.Code, cmp.Or(f.Message, "This fault was injected.")}
}

// ForgetFleetReplies has a replayed fleet answer with its ID alone. AWS promises that a replay
// launches nothing more, and not that it says again what was launched.
func (s *Simulator) ForgetFleetReplies() {
	defer s.lock()()
	s.conditions.terseReplays = true
}

// FailBoots has the instances of later fleets terminate instead of running, with this code as their
// state's reason. EC2 does so when it may not use a volume's key. An empty code undoes it.
func (s *Simulator) FailBoots(code string) {
	defer s.lock()()
	s.conditions.bootFailure = code
}

// SetPageSize cuts every listing into pages of at most size items, the first of them empty.
// Zero restores full pages.
func (s *Simulator) SetPageSize(size int) {
	defer s.lock()()
	s.conditions.pageSize = size
}

// SetLag hides the instances, launch templates and instance profiles created from now on from EC2
// for so long.
func (s *Simulator) SetLag(lag time.Duration) {
	defer s.lock()()
	s.conditions.lag = lag
}

// Withheld returns the number of times that the lag hid an instance or a launch template from a call that asked for it.
func (s *Simulator) Withheld() int {
	defer s.lock()()
	return s.conditions.withheld
}

// visibility is the time from which EC2 knows of a resource.
type visibility time.Time

func (s *Simulator) afterLag() visibility { return visibility(time.Now().Add(s.conditions.lag)) }

func (v visibility) reached() bool { return !time.Now().Before(time.Time(v)) }

// Throttled returns the number of times that a bucket was found empty.
func (s *Simulator) Throttled() int {
	defer s.lock()()
	return s.conditions.throttled
}

func throttled() *apiError {
	return &apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
}

// takeRequestToken draws on the action's bucket, which has EC2's default size and refill.
func (s *Simulator) takeRequestToken(c *call) bool {
	describes := strings.HasPrefix(c.name, "Describe")
	switch {
	case c.service != "ec2":
		return true
	case describes && !c.params.has("Filter") && !c.params.has("MaxResults") && !c.params.has("InstanceId"):
		return s.take(c.name+" unfiltered", 50, 10, 1)
	case describes:
		return s.take(c.name, 100, 20, 1)
	case c.name == "RunInstances":
		return s.take(c.name, 5, 2, 1)
	case c.name == "TerminateInstances":
		return s.take(c.name, 100, 5, 1)
	case c.name == "CreateTags":
		return s.take(c.name, 100, 10, 1)
	default:
		return s.take(c.name, 50, 5, 1)
	}
}

func (s *Simulator) take(bucket string, burst int, perSecond rate.Limit, tokens int) bool {
	if s.config.Unthrottled {
		return true
	}
	if s.conditions.buckets[bucket] == nil {
		s.conditions.buckets[bucket] = rate.NewLimiter(perSecond, burst)
	}
	if s.conditions.buckets[bucket].AllowN(time.Now(), tokens) {
		return true
	}
	s.conditions.throttled++
	return false
}

// Pool names some of EC2's capacity. An empty field stands for every value.
type Pool struct {
	InstanceType string
	Zone         string
	CapacityType offering.CapacityType
}

// covering returns the pools that include this one, itself among them.
func (p Pool) covering() []Pool {
	var pools []Pool
	for _, instanceType := range []string{p.InstanceType, ""} {
		for _, zone := range []string{p.Zone, ""} {
			pools = append(pools, Pool{instanceType, zone, p.CapacityType}, Pool{instanceType, zone, ""})
		}
	}
	return pools
}

// SellOut leaves a pool without capacity. Reservations still launch.
func (s *Simulator) SellOut(pool Pool) error { return s.SetCapacity(pool, 0) }

// SetCapacity leaves a pool with room for so many more launches.
func (s *Simulator) SetCapacity(pool Pool, launches int) error {
	defer s.lock()()
	if err := s.checkPool(pool); err != nil {
		return err
	}
	s.conditions.capacity[pool] = launches
	return nil
}

// Restock undoes SellOut or SetCapacity for the same pool.
func (s *Simulator) Restock(pool Pool) {
	defer s.lock()()
	delete(s.conditions.capacity, pool)
}

// SetVCPUQuota limits the vCPUs of the live spot or on-demand instances. A negative quota lifts the limit.
func (s *Simulator) SetVCPUQuota(capacityType offering.CapacityType, vCPUs int64) {
	defer s.lock()()
	s.conditions.vCPUQuota[capacityType] = vCPUs
	if vCPUs < 0 {
		delete(s.conditions.vCPUQuota, capacityType)
	}
}
