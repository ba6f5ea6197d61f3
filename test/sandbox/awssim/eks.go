package awssim

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func (s *Simulator) clusterARN() string { return s.arn("eks", "cluster/"+s.config.Cluster.Name) }

func (s *Simulator) describeCluster(c *call) (any, *apiError) {
	cluster := s.config.Cluster
	if c.resource != cluster.Name {
		return nil, &apiError{http.StatusNotFound, "ResourceNotFoundException", fmt.Sprintf("No cluster found for name: %s.", c.resource)}
	}
	type clusterJSON struct {
		clusterSetupJSON

		Name     string `json:"name"`
		ARN      string `json:"arn"`
		Status   string `json:"status"`
		Version  string `json:"version"`
		Endpoint string `json:"endpoint"`
		CA       struct {
			Data []byte `json:"data"`
		} `json:"certificateAuthority"`
		Network    map[string]string `json:"kubernetesNetworkConfig"`
		ZonalShift map[string]bool   `json:"zonalShiftConfig"`
		Scheduler  *schedulerJSON    `json:"kubeSchedulerConfig,omitempty"`
	}
	described := clusterJSON{
		Name: cluster.Name, ARN: s.clusterARN(), Status: "ACTIVE", Version: cluster.Version, Endpoint: cluster.Endpoint,
		Network:    map[string]string{"ipFamily": "ipv4", "serviceIpv4Cidr": cluster.ServiceCIDR},
		ZonalShift: map[string]bool{"enabled": true},
		Scheduler:  describeScheduler(cluster.Scoring),
	}
	described.CA.Data, described.clusterSetupJSON = cluster.CA, s.clusterSetup()
	if strings.Contains(cluster.ServiceCIDR, ":") {
		described.Network = map[string]string{"ipFamily": "ipv6", "serviceIpv6Cidr": cluster.ServiceCIDR}
	}
	return map[string]clusterJSON{"cluster": described}, nil
}

type schedulerJSON struct {
	NodeResourcesFit struct {
		ScoringStrategy struct {
			Type      string       `json:"type"`
			Resources []weightJSON `json:"resources,omitempty"`
		} `json:"scoringStrategy"`
	} `json:"nodeResourcesFit"`
}

type weightJSON struct {
	Name   string `json:"name"`
	Weight int64  `json:"weight"`
}

func describeScheduler(scoring cluster.ResourceScoring) *schedulerJSON {
	if !scoring.MostAllocated && len(scoring.Weights) == 0 {
		return nil
	}
	described := &schedulerJSON{}
	strategy := &described.NodeResourcesFit.ScoringStrategy
	if strategy.Type = "LeastAllocated"; scoring.MostAllocated {
		strategy.Type = "MostAllocated"
	}
	for _, name := range slices.Sorted(maps.Keys(scoring.Weights)) {
		strategy.Resources = append(strategy.Resources, weightJSON{string(name), scoring.Weights[name]})
	}
	return described
}

// SetScoring changes what DescribeCluster says of the scheduler, as UpdateClusterConfig would.
func (s *Simulator) SetScoring(scoring cluster.ResourceScoring) {
	defer s.lock()()
	s.config.Cluster.Scoring = scoring
}

type zonalShift struct{ start, expiry time.Time }

// ShiftAwayFrom starts a zonal shift of the cluster, replacing any from that zone. A duration of
// zero ends it. EC2 still launches into the zone.
func (s *Simulator) ShiftAwayFrom(zone string, duration time.Duration) error {
	defer s.lock()()
	if s.zoneIDs[zone] == "" {
		return fmt.Errorf("zone %q is not one of %s", zone, strings.Join(s.zones, ", "))
	}
	s.shifts[zone] = zonalShift{time.Now(), time.Now().Add(duration)}
	return nil
}

func (s *Simulator) getManagedResource(c *call) (any, *apiError) {
	if c.resource != s.clusterARN() {
		return nil, &apiError{http.StatusNotFound, "ResourceNotFoundException", fmt.Sprintf("Resource %s is not managed.", c.resource)}
	}
	type shiftJSON struct {
		ID       string `json:"zonalShiftId"`
		Resource string `json:"resourceIdentifier"`
		Status   string `json:"appliedStatus"`
		AwayFrom string `json:"awayFrom"`
		Start    int64  `json:"startTime"`
		Expiry   int64  `json:"expiryTime"`
	}
	resource := struct {
		ARN     string         `json:"arn"`
		Name    string         `json:"name"`
		Weights map[string]int `json:"appliedWeights"`
		Shifts  []shiftJSON    `json:"zonalShifts"`
	}{s.clusterARN(), s.config.Cluster.Name, map[string]int{}, []shiftJSON{}}
	for _, zone := range s.zones {
		id := s.zoneIDs[zone]
		resource.Weights[id] = 1
		if shift := s.shifts[zone]; shift.expiry.After(time.Now()) {
			resource.Weights[id] = 0
			resource.Shifts = append(resource.Shifts, shiftJSON{idFor("shift", zone), resource.ARN, "APPLIED", id, shift.start.Unix(), shift.expiry.Unix()})
		}
	}
	return resource, nil
}
