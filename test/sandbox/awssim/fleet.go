package awssim

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const (
	maxTargetCapacity  = 10_000
	maxTemplateConfigs = 50

	marketSpot          = "spot"
	marketOnDemand      = "on-demand"
	marketCapacityBlock = "capacity-block"
	marketInterruptible = "reserved-capacity"
)

var (
	clientToken = regexp.MustCompile(`^[[:ascii:]]{0,64}$`)

	spotStrategies     = []string{"lowest-price", "price-capacity-optimized", "capacity-optimized", "capacity-optimized-prioritized", "diversified"}
	onDemandStrategies = []string{"lowest-price", "prioritized"}

	// shortages are the codes that EC2 gives for each override that they concern.
	shortages = []string{
		"InsufficientInstanceCapacity", "InsufficientFreeAddressesInSubnet", "ReservationCapacityExceeded",
		"VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InvalidFleetConfiguration", "Unsupported",
	}
)

// Fleet records a CreateFleet call that was accepted. Dry runs and replays leave no record.
type Fleet struct {
	ID          string
	Time        time.Time
	ClientToken string
	Context     string
	// Market is the default target capacity type.
	Market   string
	Strategy string
	Target   int
	// Minimum is MinTargetCapacity, or zero.
	Minimum                int
	SingleZone, SingleType bool
	Overrides              []Override
	// Instances holds the IDs of what was launched, and Errors the code of each entry in Errors.
	Instances []string
	Errors    []string
}

// Override is one thing that a fleet may launch.
type Override struct {
	Template     string
	InstanceType string
	Zone         string
	SubnetID     string
	ImageID      string
}

// Fleets returns the record of CreateFleet calls, oldest first.
func (s *Simulator) Fleets() []Fleet {
	defer s.lock()()
	return slices.Clone(s.fleets)
}

type spentToken struct {
	parameters [sha256.Size]byte
	reply      fleetReply
}

// fingerprint identifies a request's parameters. EC2 lets a replay name another zone.
func fingerprint(form url.Values) [sha256.Size]byte {
	form = maps.Clone(form)
	maps.DeleteFunc(form, func(key string, _ []string) bool { return strings.HasSuffix(key, ".AvailabilityZone") })
	return sha256.Sum256([]byte(form.Encode()))
}

func (s *Simulator) createFleet(c *call) (any, *apiError) {
	token := c.params.text("ClientToken")
	if !clientToken.MatchString(token) {
		return nil, invalidValue("The client token must be at most 64 ASCII characters.")
	}
	if spent, found := s.tokens[token]; found && c.dryRun() == nil {
		if spent.parameters != fingerprint(c.form) {
			return nil, refuse("IdempotentParameterMismatch", "The client token %s was used with different parameters.", token)
		}
		if s.conditions.terseReplays {
			return fleetReply{ID: spent.reply.ID}, nil
		}
		return spent.reply, nil
	}
	fleet, candidates, refusal := s.readFleet(c)
	if refusal = cmp.Or(refusal, c.dryRun()); refusal != nil {
		return nil, refusal
	}
	fleet.ID, fleet.Time = s.newID("fleet"), time.Now()
	reply := s.fulfil(c, &fleet, candidates)
	s.fleets = append(s.fleets, fleet)
	if token != "" {
		s.tokens[token] = spentToken{fingerprint(c.form), reply}
	}
	return reply, nil
}

func (s *Simulator) readFleet(c *call) (Fleet, []*candidate, *apiError) {
	fleet := Fleet{
		ClientToken: c.params.text("ClientToken"),
		Context:     c.params.text("Context"),
		Market:      c.params.text("TargetCapacitySpecification.DefaultTargetCapacityType"),
		Target:      c.params.number("TargetCapacitySpecification.TotalTargetCapacity"),
	}
	options, strategies := "OnDemandOptions", onDemandStrategies
	if fleet.Market == marketSpot {
		options, strategies = "SpotOptions", spotStrategies
	}
	fleet.Strategy = cmp.Or(c.params.text(options+".AllocationStrategy"), "lowest-price")
	tags, refusal := readTagSpecifications(c.params, "fleet", "instance", "volume", "network-interface")
	switch {
	case refusal != nil:
	case c.params.text("Type") != "instant":
		refusal = invalidValue("The simulator serves only instant fleets. EC2 would keep this one alive, and replace what is terminated.")
	case !slices.Contains([]string{marketSpot, marketOnDemand, marketCapacityBlock, marketInterruptible}, fleet.Market):
		refusal = refuse("InvalidTargetCapacitySpecification", "DefaultTargetCapacityType '%s' is invalid.", fleet.Market)
	case fleet.Target < 1 || fleet.Target > maxTargetCapacity:
		refusal = refuse("InvalidTargetCapacitySpecification", "TotalTargetCapacity must be from 1 to %d.", maxTargetCapacity)
	case !slices.Contains(strategies, fleet.Strategy):
		refusal = invalidValue("The allocation strategy '%s' is invalid in %s.", fleet.Strategy, options)
	case (fleet.Market == marketInterruptible) != c.params.has("ReservedCapacityOptions.ReservationType"):
		refusal = refuse("InvalidFleetConfig", "ReservedCapacityOptions and the target capacity type reserved-capacity need each other.")
	default:
		refusal = readMinimum(&fleet, c.params.at(options))
		// Whether a template's tags would count here is not documented, so they do not.
		for _, resourceType := range []string{"fleet", "instance", "volume"} {
			refusal = cmp.Or(refusal, s.authorize(c, s.creating(c.action(), resourceType, tags[resourceType])...))
		}
	}
	if refusal != nil {
		return Fleet{}, nil, refusal
	}
	candidates, refusal := s.readCandidates(c.params.items("LaunchTemplateConfigs"), fleet.Market, tags)
	fleet.Overrides = convert(candidates, func(o *candidate) Override { return o.Override })
	for _, o := range candidates {
		refusal = cmp.Or(refusal, s.authorize(c, s.launchInputs(c.action(), o)...))
	}
	return fleet, candidates, refusal
}

func (s *Simulator) readCandidates(configs []*params, market string, tags tagsByResource) ([]*candidate, *apiError) {
	if len(configs) == 0 || len(configs) > maxTemplateConfigs {
		return nil, refuse("InvalidFleetConfig", "A fleet needs from 1 to %d launch template configurations.", maxTemplateConfigs)
	}
	var candidates []*candidate
	seen := map[Pool]bool{}
	for _, config := range configs {
		base, refusal := s.readSpecification(config.at("LaunchTemplateSpecification"))
		if refusal != nil {
			return nil, refusal
		}
		base.market, base.requestTags = market, tags
		overrides := config.items("Overrides")
		if len(overrides) == 0 {
			overrides = []*params{nil}
		}
		for _, override := range overrides {
			o := s.override(base, override)
			pool := Pool{InstanceType: o.InstanceType, Zone: cmp.Or(o.Zone, o.SubnetID)}
			if seen[pool] {
				return nil, refuse("InvalidFleetConfig", "The fleet configuration contains duplicate instance pools.")
			}
			seen[pool] = true
			candidates = append(candidates, o)
		}
	}
	return candidates, nil
}

func (s *Simulator) readSpecification(p *params) (candidate, *apiError) {
	if p.text("Version") == "" {
		return candidate{}, missing("LaunchTemplateSpecification.Version")
	}
	template, refusal := s.templateVersion(p)
	if refusal != nil {
		return candidate{}, refusal
	}
	base := candidate{template: template, userData: template.UserData}
	if p.has("LaunchTemplateSpecificationUserData") {
		base.userData, refusal = decodeUserData(p.text("LaunchTemplateSpecificationUserData"))
	}
	return base, refusal
}

// compare orders candidates for a strategy. One that weighs capacity takes the deepest pools first.
func (s *Simulator) compare(a, b *candidate, strategy string) int {
	if strings.Contains(strategy, "capacity-optimized") {
		if deeper := cmp.Compare(s.depthOf(b.pool()), s.depthOf(a.pool())); deeper != 0 {
			return deeper
		}
	}
	return cmp.Compare(s.rank(a, strategy), s.rank(b, strategy))
}

// rank is a candidate's priority or its price.
func (s *Simulator) rank(o *candidate, strategy string) float64 {
	if !strings.HasSuffix(strategy, "prioritized") {
		return s.price(o)
	}
	priority, err := strconv.ParseFloat(o.request.text("Priority"), 64)
	if err != nil {
		return math.Inf(1)
	}
	return priority
}

// fulfil takes all it can from each candidate in turn. Among equals the first override wins.
// An error that is no shortage is reported for one override, and the others that it stops get the filler.
func (s *Simulator) fulfil(c *call, fleet *Fleet, candidates []*candidate) fleetReply {
	slices.SortStableFunc(candidates, func(a, b *candidate) int { return s.compare(a, b, fleet.Strategy) })
	reply := fleetReply{ID: fleet.ID}
	fail := func(o *candidate, failure *apiError) {
		if !slices.Contains(shortages, failure.code) && slices.Contains(fleet.Errors, failure.code) {
			failure = refuse("UnfulfillableCapacity", "Failed to fulfill capacity. Please review errors in the response.")
		}
		fleet.Errors = append(fleet.Errors, failure.code)
		reply.Errors = append(reply.Errors, failedXML{o.echo(), o.lifecycle(), failure.code, failure.message})
	}
	chosen, failures := s.meetMinimum(c, fleet, candidates)
	for _, o := range candidates {
		if failure := failures[o]; failure != nil {
			fail(o, failure)
		}
	}
	for _, o := range chosen {
		if len(fleet.Instances) == fleet.Target {
			break
		}
		var ids []string
		failure := cmp.Or(c.fleetError, s.authorizeLaunch(c, o), s.checkLaunch(o))
		for failure == nil && len(fleet.Instances)+len(ids) < fleet.Target {
			if failure = s.checkSupply(o); failure == nil {
				ids = append(ids, s.launch(o, fleet).ID)
			}
		}
		if len(ids) > 0 {
			fleet.Instances = append(fleet.Instances, ids...)
			reply.Instances = append(reply.Instances, launchedXML{o.echo(), o.lifecycle(), ids, o.InstanceType, o.Zone, s.zoneIDs[o.Zone], o.SubnetID})
		}
		if failure != nil {
			fail(o, failure)
		}
	}
	return reply
}

// runInstances serves dry runs, the one way to learn whether a fleet's launches would be permitted.
func (s *Simulator) runInstances(c *call) (any, *apiError) {
	if c.dryRun() == nil {
		return nil, refuse("UnsupportedOperation", "The simulator launches only through CreateFleet.")
	}
	tags, refusal := readTagSpecifications(c.params, "instance", "volume", "network-interface", "spot-instances-request")
	if refusal != nil {
		return nil, refusal
	}
	base := candidate{template: &launchTemplate{data: c.params}, market: marketOnDemand, requestTags: tags}
	if c.params.has("LaunchTemplate") {
		if base.template, refusal = s.templateVersion(c.params.at("LaunchTemplate")); refusal != nil {
			return nil, refusal
		}
	}
	o := s.override(base, c.params)
	if c.params.has("SubnetId") && o.template.data.has("NetworkInterface") {
		return nil, refuse("InvalidParameterCombination", "Network interfaces and an instance-level subnet ID may not be specified on the same request")
	}
	return nil, cmp.Or(s.checkImage(o), s.checkProfile(o), s.checkSettings(o), s.authorizeLaunch(c, o), c.dryRun())
}

type fleetReply struct {
	ID        string        `xml:"fleetId"`
	Errors    []failedXML   `xml:"errorSet>item"`
	Instances []launchedXML `xml:"fleetInstanceSet>item"`
}

type launchedXML struct {
	Echo         echoXML  `xml:"launchTemplateAndOverrides"`
	Lifecycle    string   `xml:"lifecycle"`
	IDs          []string `xml:"instanceIds>item"`
	InstanceType string   `xml:"instanceType"`
	Zone         string   `xml:"availabilityZone"`
	ZoneID       string   `xml:"availabilityZoneId"`
	SubnetID     string   `xml:"subnetId"`
}

type failedXML struct {
	Echo      echoXML `xml:"launchTemplateAndOverrides"`
	Lifecycle string  `xml:"lifecycle"`
	Code      string  `xml:"errorCode"`
	Message   string  `xml:"errorMessage"`
}

// echoXML names the template by ID alone, and repeats only what the override said.
type echoXML struct {
	TemplateID string `xml:"launchTemplateSpecification>launchTemplateId"`
	Version    string `xml:"launchTemplateSpecification>version"`
	Override   struct {
		InstanceType string `xml:"instanceType,omitempty"`
		SubnetID     string `xml:"subnetId,omitempty"`
		Zone         string `xml:"availabilityZone,omitempty"`
		ImageID      string `xml:"imageId,omitempty"`
	} `xml:"overrides"`
}

func (o *candidate) echo() echoXML {
	x := echoXML{TemplateID: o.template.ID, Version: "1"}
	x.Override.InstanceType, x.Override.SubnetID = o.request.text("InstanceType"), o.request.text("SubnetId")
	x.Override.Zone, x.Override.ImageID = o.request.text("AvailabilityZone"), o.request.text("ImageId")
	return x
}

func (o *candidate) lifecycle() string {
	if o.market == marketInterruptible {
		return "interruptible-capacity-reservation"
	}
	return o.market
}

func (o *candidate) pool() Pool {
	if o.market == marketSpot {
		return Pool{o.InstanceType, o.Zone, offering.Spot}
	}
	return Pool{o.InstanceType, o.Zone, offering.OnDemand}
}
