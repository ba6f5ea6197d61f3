// Package awssim simulates the parts of AWS that the product uses. It speaks the wire protocols of
// EC2, SSM, IAM, STS, EKS, Pricing, SQS, EventBridge and ARC zonal shift on one endpoint, so the production
// SDK code runs against it, and it refuses what AWS refuses.
//
// Methods of Simulator inspect the account, or change it behind the client's back. All are safe for
// concurrent use. Actions are named as in IAM policies: "ec2:CreateFleet".
package awssim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Account is the ID of the simulated account.
const Account = "111122223333"

// Config describes the account. The zero value works.
type Config struct {
	// Catalog gives the region, zones, instance types and prices. The default is the built-in one.
	Catalog *offering.Catalog
	Cluster Cluster
	// PendingTime and ShutdownTime are how long instances stay pending and shutting down.
	PendingTime  time.Duration
	ShutdownTime time.Duration
	// Unthrottled turns off EC2's default request and instance buckets.
	Unthrottled bool
	// UnevenSpot gives about a third of the spot pools each Depth, by a hash of type and zone and so whatever their price.
	UnevenSpot bool
	// KarpenterPolicy refuses what the role of a stock Karpenter installation may not do, and
	// ShippedPolicy what the policy in manifests/aws does not allow. With both, a call needs both.
	// Either lets any role be passed and any SSM parameter be read.
	KarpenterPolicy bool
	ShippedPolicy   bool
}

// Cluster is the account's one EKS cluster. The account's one queue has the same name.
type Cluster struct {
	// Name is "sandbox" by default.
	Name     string
	Endpoint string
	// CA is the API server's certificate authority, in PEM.
	CA []byte
	// Version is a minor version, such as 1.37.
	Version string
	// ServiceCIDR makes the cluster IPv6 if it is.
	ServiceCIDR string
	// Scoring is what DescribeCluster says of the scheduler. It says nothing for the zero value.
	Scoring cluster.ResourceScoring
}

// Simulator is one simulated account in one region.
type Simulator struct {
	config   Config
	region   string
	zones    []string
	zoneIDs  map[string]string
	endpoint string
	server   *http.Server
	closed   chan struct{}
	policies []func(access) bool

	// mu guards everything below. Action handlers run holding it.
	mu     sync.Mutex
	serial int
	timers map[*time.Timer]struct{}

	types           map[string]*instanceType
	subnets         map[string]*subnet
	securityGroups  map[string]*securityGroup
	placementGroups map[string]PlacementGroup
	reservations    map[string]*Reservation
	images          map[string]Image
	parameters      map[string]string
	release         int
	profiles        map[string]*instanceProfile
	templates       map[string]*launchTemplate
	shifts          map[string]zonalShift

	instances map[string]*instance
	launched  []*instance
	changes   []Instance
	changed   signal
	fleets    []Fleet
	tokens    map[string]spentToken

	setup      Setup
	queue      queue
	conditions conditions
}

// New returns a simulator that does not listen. Reach it through HTTPClient, which also works in a
// testing/synctest bubble, or serve it as an http.Handler.
func New(config Config) (*Simulator, error) {
	if config.Catalog == nil {
		config.Catalog = builtin.Catalog()
	}
	config.Cluster = config.Cluster.withDefaults()
	s := &Simulator{
		config:          config,
		region:          config.Catalog.Region,
		zones:           config.Catalog.Zones,
		endpoint:        "http://127.0.0.1:0",
		closed:          make(chan struct{}),
		timers:          map[*time.Timer]struct{}{},
		subnets:         map[string]*subnet{},
		securityGroups:  map[string]*securityGroup{},
		placementGroups: map[string]PlacementGroup{},
		reservations:    map[string]*Reservation{},
		images:          map[string]Image{},
		parameters:      map[string]string{},
		profiles:        map[string]*instanceProfile{},
		templates:       map[string]*launchTemplate{},
		shifts:          map[string]zonalShift{},
		instances:       map[string]*instance{},
		tokens:          map[string]spentToken{},
		conditions:      newConditions(),
	}
	if err := s.loadCatalog(config.Catalog); err != nil {
		return nil, fmt.Errorf("AWS simulator: %w", err)
	}
	if err := s.loadPolicies(); err != nil {
		return nil, fmt.Errorf("AWS simulator: %w", err)
	}
	if err := s.deployStack(); err != nil {
		return nil, fmt.Errorf("AWS simulator: %w", err)
	}
	s.createNetwork()
	s.publishImages()
	return s, nil
}

func (c Cluster) withDefaults() Cluster {
	c.Name = cmp.Or(c.Name, "sandbox")
	c.Endpoint = cmp.Or(c.Endpoint, "https://127.0.0.1:0")
	c.Version = cmp.Or(c.Version, "1.37")
	c.ServiceCIDR = cmp.Or(c.ServiceCIDR, "172.20.0.0/16")
	if len(c.CA) == 0 {
		c.CA = []byte("-----BEGIN CERTIFICATE-----\nc2ltdWxhdGVk\n-----END CERTIFICATE-----\n")
	}
	return c
}

// Start returns a simulator that listens on a free loopback port.
func Start(config Config) (*Simulator, error) {
	s, err := New(config)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("AWS simulator: %w", err)
	}
	s.endpoint = "http://" + listener.Addr().String()
	s.server = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.server.Serve(listener) }() // It ends with Close.
	return s, nil
}

// Close stops the listener, the timers and every Watch. The account can still be inspected.
func (s *Simulator) Close() {
	defer s.lock()()
	select {
	case <-s.closed:
		return
	default:
	}
	close(s.closed)
	for timer := range s.timers {
		timer.Stop()
	}
	if s.server != nil {
		_ = s.server.Close() // Nothing is left to do about a listener that will not close.
	}
}

// Endpoint is the base URL of every service.
func (s *Simulator) Endpoint() string { return s.endpoint }

// Region is the catalogue's region.
func (s *Simulator) Region() string { return s.region }

// ZoneID returns the ID of the zone with the given name.
func (s *Simulator) ZoneID(zone string) string { return s.zoneIDs[zone] }

// Cluster returns the cluster, with its defaults filled in.
func (s *Simulator) Cluster() Cluster { return s.config.Cluster }

// Env returns NAME=value pairs that point an AWS SDK at the simulator, and away from any real
// credentials or metadata service.
func (s *Simulator) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.endpoint,
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false",
		"AWS_REGION=" + s.region,
		"AWS_ACCESS_KEY_ID=simulated",
		"AWS_SECRET_ACCESS_KEY=simulated",
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// lock is used as: defer s.lock()().
func (s *Simulator) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// after runs do, holding the lock, once the delay has passed; without a delay it runs do at once.
func (s *Simulator) after(delay time.Duration, do func()) {
	if delay <= 0 {
		do()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		defer s.lock()()
		delete(s.timers, timer)
		do()
	})
	s.timers[timer] = struct{}{}
}

// newID returns an ID in EC2's form. IDs are the same from run to run, but in no useful order.
func (s *Simulator) newID(prefix string) string {
	s.serial++
	return idFor(prefix, strconv.Itoa(s.serial))
}

func idFor(prefix, seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return prefix + "-0" + hex.EncodeToString(sum[:8])
}

func (s *Simulator) partition() string {
	switch {
	case strings.HasPrefix(s.region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(s.region, "us-gov-"):
		return "aws-us-gov"
	default:
		return "aws"
	}
}

func (s *Simulator) arn(service, resource string) string {
	region := s.region
	if service == "iam" {
		region = ""
	}
	return strings.Join([]string{"arn", s.partition(), service, region, Account, resource}, ":")
}

// signal wakes those who wait for a change. Its methods need the simulator's lock.
type signal struct{ next chan struct{} }

func (g *signal) wait() <-chan struct{} {
	if g.next == nil {
		g.next = make(chan struct{})
	}
	return g.next
}

func (g *signal) raise() {
	if g.next != nil {
		close(g.next)
		g.next = nil
	}
}
