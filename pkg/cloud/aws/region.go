package aws

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// priceWait is how long after a start launches wait for the first prices, before making do with
// estimates. The price list comes in many large pages. A call that fails ends the wait.
const priceWait = time.Minute

// region is what all node classes share.
type region struct {
	name     string
	cluster  lookup[account.Cluster]
	machines lookup[[]account.Machine]
	prices   prices
	// shifted has the IDs of the zones that a zonal shift has moved the cluster away from.
	shifted sets.Set[string]
	// scoring is that of the cluster's own scheduler.
	scoring cluster.ResourceScoring

	started                  time.Time
	triedOnDemand, triedSpot bool
	// version counts the changes to prices and shifts.
	version uint64
}

func (r *region) awaitsPrices() bool {
	return (!r.triedOnDemand || !r.triedSpot) && time.Since(r.started) < priceWait
}

// prices are the latest that could be had. A nil list has never been.
type prices struct {
	onDemand map[string]float64
	spot     map[account.Pool]float64
}

func (p prices) onDemandOf(m *account.Machine, region string) float64 {
	if price, listed := p.onDemand[m.Name]; listed {
		return price
	}
	// China's prices are in yuan, and an estimate is compared with them.
	const yuanPerDollar = 7
	if strings.HasPrefix(region, "cn-") {
		return builtin.EstimatePrice(m.Machine) * yuanPerDollar
	}
	return builtin.EstimatePrice(m.Machine)
}

// spotOf reports false for a pool that is not sold as spot.
func (p prices) spotOf(pool account.Pool, onDemand float64) (float64, bool) {
	const usualShare = 0.5
	if p.spot == nil {
		return onDemand * usualShare, true
	}
	price, listed := p.spot[pool]
	return price, listed
}

// updateRegion makes a change that node classes must take in.
func (p *Provider) updateRegion(change func(*region)) {
	unlock := p.lock()
	change(&p.region)
	unlock()
	for _, class := range p.allClasses() {
		p.classLoop.Add(class.Name)
	}
}

func (p *Provider) refreshMachines(ctx context.Context, acct *account.Account) error {
	machines, err := acct.Machines(ctx)
	p.updateRegion(func(r *region) {
		r.name = acct.Region
		r.machines.note(machines, err, time.Now())
	})
	return err
}

func (p *Provider) refreshOnDemandPrices(ctx context.Context, acct *account.Account) (err error) {
	var list map[string]float64
	if !p.options.IsolatedVPC && acct.HasPriceList() {
		list, err = acct.OnDemandPrices(ctx)
	}
	p.updateRegion(func(r *region) {
		if r.triedOnDemand = true; len(list) > 0 && !maps.Equal(list, r.prices.onDemand) {
			r.prices.onDemand = list
			r.version++
		}
	})
	return err
}

func (p *Provider) refreshSpotPrices(ctx context.Context, acct *account.Account) error {
	list, err := acct.SpotPrices(ctx)
	p.updateRegion(func(r *region) {
		if r.triedSpot = true; len(list) > 0 && !maps.Equal(list, r.prices.spot) {
			r.prices.spot = list
			r.version++
		}
	})
	return err
}

func (p *Provider) refreshShifts(ctx context.Context, acct *account.Account) error {
	unlock := p.lock()
	arn, before := p.region.cluster.value.ARN, p.region.shifted
	unlock()
	if arn == "" {
		cluster, err := acct.Cluster(ctx, p.options.ClusterName)
		if err != nil {
			return err
		}
		arn = cluster.ARN
	}
	shifted, err := acct.ShiftedZones(ctx, arn)
	if err != nil || shifted.Equal(before) {
		return err
	}
	p.updateRegion(func(r *region) {
		r.shifted = shifted
		r.version++
	})
	for _, class := range p.allClasses() {
		for zone := range shifted.Difference(before) {
			p.cluster.Events.Event(class, corev1.EventTypeWarning, "ZonalShiftActive", "Nothing is launched in "+zone+" while a zonal shift lasts")
		}
		for zone := range before.Difference(shifted) {
			p.cluster.Events.Event(class, corev1.EventTypeNormal, "ZonalShiftCleared", "The zonal shift away from "+zone+" has ended")
		}
	}
	return nil
}

func (p *Provider) refreshCluster(ctx context.Context, acct *account.Account) error {
	cluster, err := acct.Cluster(ctx, p.options.ClusterName)
	p.noteScoring(cluster, err)
	if err != nil && p.mayLackEKS() {
		cluster, err = p.askCluster(ctx)
	}
	cluster.Name = p.options.ClusterName
	cluster.Endpoint = cmp.Or(p.options.ClusterEndpoint, cluster.Endpoint)
	cluster.CABundle = cmp.Or(p.options.ClusterCABundle, cluster.CABundle)
	p.updateRegion(func(r *region) {
		// What EKS has said outlasts its silence, so that the two sources never take turns.
		if cluster.ARN != "" || r.cluster.value.ARN == "" || err != nil {
			r.cluster.note(cluster, err, time.Now())
		}
	})
	return err
}

// mayLackEKS reports whether the API server can stand in for DescribeCluster.
func (p *Provider) mayLackEKS() bool {
	return p.options.ClusterEndpoint != "" && !p.options.EKSControlPlane
}

// askCluster describes a cluster that EKS does not run, or cannot be asked about.
func (p *Provider) askCluster(ctx context.Context) (cluster account.Cluster, err error) {
	kube := p.cluster.Kube
	server, err := kube.Discovery().ServerVersion()
	if err != nil {
		return cluster, fmt.Errorf("asking the API server for its version: %w", err)
	}
	parsed, err := version.ParseGeneric(server.GitVersion)
	if err != nil {
		return cluster, fmt.Errorf("reading the API server's version: %w", err)
	}
	cluster.Version = fmt.Sprintf("%d.%d", parsed.Major(), parsed.Minor())
	if p.options.ClusterCABundle == "" {
		root, err := kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		if err != nil {
			return cluster, fmt.Errorf("reading the cluster's certificate authority, which --cluster-ca-bundle can give: %w", err)
		}
		cluster.CABundle = base64.StdEncoding.EncodeToString([]byte(root.Data["ca.crt"]))
	}
	// Clusters before 1.33 lack the object. Only AL2023 needs the range, and its user data reports a missing one.
	services, err := kube.NetworkingV1().ServiceCIDRs().Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil || len(services.Spec.CIDRs) == 0 {
		return cluster, ignoreNotFound(err)
	}
	cluster.ServiceCIDR, err = netip.ParsePrefix(services.Spec.CIDRs[0])
	return cluster, err
}

func (p *Provider) allClasses() []*awsv1.EC2NodeClass {
	all, _ := p.classLister.List(labels.Everything()) // A cache does not fail.
	return all
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
