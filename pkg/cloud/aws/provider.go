// Package aws is the cloud.Provider for EC2.
//
//	region (cluster, machines, prices) -+
//	                                    +-> blueprint --+-> offerings -> choice -> attempt -> instances
//	EC2NodeClass -> resolution ---------+   supply -----+                             |
//	                                           ^--------------------------------------+
//
// Loops on the leader keep the left side current, so that everything up to a choice is answered
// from memory. Package account makes the calls.
package aws

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/merge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/supply"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// Recorder writes events without blocking.
type Recorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// Cluster is the provider's access to Kubernetes.
type Cluster struct {
	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// Informers is started by the caller, after New.
	Informers externalversions.SharedInformerFactory
	Events    Recorder
}

// Connector opens an account. It is called again for as long as it fails.
type Connector func(ctx context.Context) (*account.Account, error)

// Provider implements cloud.Provider.
type Provider struct {
	options Options
	cluster Cluster
	// account returns the open account. It is lazy because finding the region may take the network.
	account Connector

	classLister awslisters.EC2NodeClassLister
	claimLister karplisters.NodeClaimLister
	poolLister  karplisters.NodePoolLister
	synced      []cache.InformerSynced
	classLoop   *reconcile.Loop

	templates    *templates
	launches     merge.Group[*order, *attempt]
	describes    merge.Group[string, *account.Instance]
	terminations merge.Group[string, cloud.InstanceState]
	// The buckets are a little smaller than EC2's defaults, since other software draws on those too.
	fleetBucket, terminateBucket, tagBucket *rate.Limiter
	// flights lets one caller do what many wait for.
	flights singleflight.Group

	// mu guards the rest. It is never held during I/O.
	mu        sync.Mutex
	listeners []func(class string)
	// changes has the classes to tell the listeners of when mu is released.
	changes sets.Set[string]
	region  region
	classes map[string]*class
	// dedicated has the classes for which a pool or a claim has asked about tenancy.
	dedicated sets.Set[string]
	supply    *supply.Ledger
	memory    memory
	// attempts has the latest attempt of each member. It is complete once recovered is true.
	attempts  map[member]*attempt
	recovered bool
	sightings map[string]sighting
	listed    time.Time
}

var _ cloud.Provider = (*Provider)(nil)

// New registers the provider's informers. It does no I/O.
func New(options Options, cluster Cluster, connect Connector) (*Provider, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	classes, karpenter := cluster.Informers.AWS().V1().EC2NodeClasses(), cluster.Informers.Karpenter().V1()
	p := &Provider{
		options: options, cluster: cluster, account: connectOnce(connect),
		classLister: classes.Lister(), claimLister: karpenter.NodeClaims().Lister(), poolLister: karpenter.NodePools().Lister(),
		synced:      []cache.InformerSynced{classes.Informer().HasSynced, karpenter.NodeClaims().Informer().HasSynced, karpenter.NodePools().Informer().HasSynced},
		templates:   newTemplates(),
		fleetBucket: rate.NewLimiter(5, 40), terminateBucket: rate.NewLimiter(5, 80), tagBucket: rate.NewLimiter(10, 80),
		changes: sets.New[string](), classes: map[string]*class{}, dedicated: sets.New[string](),
		supply: supply.NewLedger(), memory: newMemory(), attempts: map[member]*attempt{}, sightings: map[string]sighting{},
	}
	p.classLoop = reconcile.NewLoop("nodeclass", p.syncClass)
	p.launches.Name, p.describes.Name, p.terminations.Name = "create_fleet", "describe_instances", "terminate_instances"
	p.launches.Limit, p.launches.Handle, p.launches.Pace = largestFleet, p.formAttempt, paceOf(p.fleetBucket)
	p.describes.Limit, p.describes.Handle, p.describes.Pace = account.MaxFilterValues, p.describeBatch, paceOf(rate.NewLimiter(10, 50))
	p.terminations.Limit, p.terminations.Handle, p.terminations.Pace = account.MaxFilterValues, p.terminateBatch, paceOf(p.terminateBucket)
	if err := errors.Join(
		watch(classes.Informer(), p.classChanged),
		watch(karpenter.NodeClaims().Informer(), p.claimChanged),
		watch(karpenter.NodePools().Informer(), p.poolChanged),
	); err != nil {
		return nil, fmt.Errorf("watching for the AWS provider: %w", err)
	}
	return p, nil
}

func paceOf(bucket *rate.Limiter) func() time.Duration {
	return func() time.Duration { return bucket.Reserve().Delay() }
}

func connectOnce(connect Connector) Connector {
	var mu sync.Mutex
	var open *account.Account
	var failure error
	var failed time.Time
	return func(ctx context.Context) (*account.Account, error) {
		mu.Lock()
		defer mu.Unlock()
		if open == nil && time.Since(failed) > time.Second {
			open, failure = connect(ctx)
			failed = time.Now()
		}
		return open, failure
	}
}

// lock is used as: defer p.lock()(). Unlocking tells the listeners what has changed meanwhile.
func (p *Provider) lock() (unlock func()) {
	p.mu.Lock()
	before := p.version()
	return func() {
		if p.version() != before {
			for name := range p.classes {
				p.changes.Insert(name)
			}
		}
		changes, listeners := p.changes.UnsortedList(), p.listeners
		p.changes.Clear()
		p.mu.Unlock()
		for _, name := range changes {
			for _, notify := range listeners {
				notify(name)
			}
		}
	}
}

// version changes with everything but a blueprint that offerings are made of.
func (p *Provider) version() uint64 {
	return p.supply.Version + p.region.version + p.memory.version + uint64(len(p.dedicated))
}

// OnChange implements cloud.Provider.
func (p *Provider) OnChange(notify func(class string)) {
	defer p.lock()()
	p.listeners = append(p.listeners, notify)
}

// ClassLabel implements cloud.Provider.
func (*Provider) ClassLabel() string { return awsv1.LabelEC2NodeClass }

// claims returns the cached claims that name an EC2NodeClass and pass the test.
func (p *Provider) claims(test func(*karpv1.NodeClaim) bool) []*karpv1.NodeClaim {
	all, _ := p.claimLister.List(labels.Everything()) // A cache does not fail.
	var passed []*karpv1.NodeClaim
	for _, claim := range all {
		if claim.Spec.NodeClassRef.IsEC2NodeClass() && test(claim) {
			passed = append(passed, claim)
		}
	}
	return passed
}

func (p *Provider) claimsOf(class string) []*karpv1.NodeClaim {
	return p.claims(func(claim *karpv1.NodeClaim) bool { return claim.Spec.NodeClassRef.Name == class })
}
