// Package aws is the cloud.Provider for EC2. It only composes the parts, which are packages below it:
//
//	nodeclass  resolves each EC2NodeClass, and judges drift
//	catalog    offers a resolved class's instance types, with prices and availability
//	launch     turns claims into fleets, and reports shortages back to the catalog
//	instance   finds, lists, tags and terminates what was launched
//	notice     reads the interruption queue
//	api        makes every call to AWS
//
// Loops on the leader keep the first two current, so that planning is answered from memory.
//
// # Locks
//
// Each part guards its own state, and never holds its lock during I/O. Only one lock is ever taken
// while another is held: the launcher takes that of its attempts inside catalog.Catalog.Update, so the
// order is catalog, then attempts. That update is what makes it atomic to choose an offering and to
// hold its reservation, addresses or probe. The listeners of OnChange are called with no lock held.
package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/instance"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/notice"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// Cluster is the provider's access to Kubernetes.
type Cluster struct {
	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// Informers is started by the caller, after New.
	Informers externalversions.SharedInformerFactory
	Events    kube.Recorder
}

// Provider implements cloud.Provider.
type Provider struct {
	options Options
	kube    *kube.Client
	connect api.Connector
	synced  []cache.InformerSynced

	controlPlane    *nodeclass.ControlPlane
	classes         *nodeclass.Store
	classController *nodeclass.Controller
	catalog         *catalog.Catalog
	templates       *launch.Templates
	launcher        *launch.Launcher
	instanceCache   *instance.Cache
	instances       *instance.Manager
}

var _ cloud.Provider = (*Provider)(nil)

// New builds the parts and registers their informers. It does no I/O, and calls connect for as long as that fails.
func New(options Options, access Cluster, connect api.Connector) (*Provider, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	classes := access.Informers.AWS().V1().EC2NodeClasses()
	claims, pools := access.Informers.Karpenter().V1().NodeClaims(), access.Informers.Karpenter().V1().NodePools()
	p := &Provider{
		options: options, connect: connect.Cached(),
		kube: &kube.Client{
			Core: access.Kube, Karpenter: access.Karpenter, Events: access.Events,
			ClassLister: classes.Lister(), ClaimLister: claims.Lister(), PoolLister: pools.Lister(),
		},
		synced: []cache.InformerSynced{classes.Informer().HasSynced, claims.Informer().HasSynced, pools.Informer().HasSynced},
	}
	p.controlPlane = nodeclass.NewControlPlane(options.Options, access.Kube)
	p.classes = nodeclass.NewStore(p.kube)
	p.catalog = catalog.New(options.IsolatedVPC, p.classes.NotifyAll)
	p.templates = launch.NewTemplates(options.ClusterName)
	p.classController = nodeclass.NewController(options.Options, nodeclass.Dependencies{
		Kube: p.kube, Connect: p.connect, Store: p.classes, ControlPlane: p.controlPlane, Catalog: p.catalog,
		Templates: p.templates, DryRunner: launch.DryRunner{Kube: p.kube, Templates: p.templates},
	})
	p.instanceCache = instance.NewCache(options.ClusterName, p.classes)
	p.instances = instance.NewManager(p.kube, p.connect, p.instanceCache)
	p.launcher = launch.NewLauncher(launch.Options{ClusterName: options.ClusterName, DisableDryRun: options.DisableDryRun}, launch.Dependencies{
		Kube: p.kube, Connect: p.connect, Catalog: p.catalog, Templates: p.templates,
		Classes: p.classes, ClassController: p.classController, Instances: p.instanceCache,
	})
	if err := errors.Join(
		watch(classes.Informer(), p.classController.ClassChanged),
		watch(claims.Informer(), p.claimChanged),
		watch(pools.Informer(), p.poolChanged),
	); err != nil {
		return nil, fmt.Errorf("watching for the AWS provider: %w", err)
	}
	return p, nil
}

// ClassLabel implements cloud.Classes.
func (*Provider) ClassLabel() string { return awsv1.LabelEC2NodeClass }

// Class implements cloud.Classes.
func (p *Provider) Class(name string) cloud.ClassStatus {
	_, status := p.classes.Get(name)
	return status
}

// InstanceTypes implements cloud.Classes.
func (p *Provider) InstanceTypes(name string) ([]offering.InstanceType, error) {
	class, status := p.classes.Get(name)
	if !status.Ready {
		return nil, &cloud.ClassNotReadyError{Class: name, Message: status.Message}
	}
	return p.catalog.InstanceTypes(class), nil
}

// OnChange implements cloud.Classes.
func (p *Provider) OnChange(notify func(class string)) { p.classes.OnChange(notify) }

// Observe implements cloud.Classes.
func (p *Provider) Observe(claim *karpv1.NodeClaim, node *corev1.Node) {
	p.catalog.Observe(claim, node)
}

// Drift implements cloud.Classes.
func (p *Provider) Drift(claim *karpv1.NodeClaim) cloud.Drift {
	cached, _ := p.instanceCache.Get(claim.Status.ProviderID)
	return p.classes.Drift(claim, cached)
}

// DefaultSchedulerScoring implements cloud.Classes.
func (p *Provider) DefaultSchedulerScoring() cluster.ResourceScoring {
	return p.controlPlane.SchedulerScoring()
}

// Launch implements cloud.Instances.
func (p *Provider) Launch(ctx context.Context, claim *karpv1.NodeClaim, overlays *overlay.Layer) (*cloud.Launched, error) {
	return p.launcher.Launch(ctx, claim, overlays)
}

// Find implements cloud.Instances.
func (p *Provider) Find(ctx context.Context, claim *karpv1.NodeClaim) (cloud.Instance, error) {
	providerID := claim.Status.ProviderID
	if providerID == "" {
		var err error
		if providerID, err = p.launcher.FindUnrecorded(ctx, claim); err != nil {
			return cloud.Instance{}, err
		}
	}
	if err := p.checkNotShifted(providerID); err != nil {
		return cloud.Instance{}, err
	}
	found, err := p.instances.Describe(ctx, providerID)
	if err != nil {
		last, _ := p.instanceCache.Get(providerID)
		return cloud.Instance{Failure: last.Failure}, err
	}
	return cloud.Instance{ProviderID: providerID, State: found.State, LaunchTime: found.LaunchTime, Failure: found.Failure}, nil
}

// checkNotShifted fails for an instance in a zone that the cluster has been shifted away from. What EC2 says of an
// impaired zone cannot be relied on, and calls to it add to its load, so its instances wait for the shift to end.
func (p *Provider) checkNotShifted(providerID string) error {
	shifted := p.catalog.ShiftedZones()
	if len(shifted) == 0 {
		return nil
	}
	zone, _, _ := api.ParseProviderID(providerID) // The call that follows reports a bad ID.
	for _, class := range p.kube.Classes() {
		if slices.ContainsFunc(class.Status.Subnets, func(s awsv1.Subnet) bool { return s.Zone == zone && shifted.Has(s.ZoneID) }) {
			return fmt.Errorf("instances in %s are left alone until the zonal shift ends: %w", zone, cloud.ErrUnavailable)
		}
	}
	return nil
}

// List implements cloud.Instances.
func (p *Provider) List(ctx context.Context) ([]cloud.Instance, error) {
	if err := p.launcher.Recover(ctx); err != nil {
		return nil, err
	}
	listedAt := time.Now()
	found, err := p.instances.List(ctx)
	if err != nil {
		return nil, err
	}
	awaited := p.launcher.Awaited(listedAt)
	var instances []cloud.Instance
	for _, i := range found {
		instances = append(instances, cloud.Instance{ProviderID: i.ProviderID(), State: i.State, LaunchTime: i.LaunchTime, Awaited: awaited(i)})
	}
	return instances, nil
}

// Terminate implements cloud.Instances.
func (p *Provider) Terminate(ctx context.Context, providerID string) error {
	if err := p.checkNotShifted(providerID); err != nil {
		return err
	}
	return p.instances.Terminate(ctx, providerID)
}

// Reboot implements cloud.Instances.
func (p *Provider) Reboot(ctx context.Context, providerID string) error {
	if err := p.checkNotShifted(providerID); err != nil {
		return err
	}
	return p.instances.Reboot(ctx, providerID)
}

// Tag implements cloud.Instances. The annotations also shorten the claim's launch record, which has served its purpose.
func (p *Provider) Tag(ctx context.Context, claim *karpv1.NodeClaim) (map[string]string, error) {
	annotations, err := p.instances.Tag(ctx, claim)
	if err != nil {
		return nil, err
	}
	if record, shortened := launch.ShortenRecord(claim); shortened {
		annotations[launch.Annotation] = record
	}
	return annotations, nil
}

// Interruptions implements cloud.Health.
func (p *Provider) Interruptions() cloud.Queue {
	if p.options.InterruptionQueue == "" {
		return nil
	}
	return notice.NewQueue(p.options.InterruptionQueue, p.connect)
}

// Interrupted implements cloud.Health.
func (p *Provider) Interrupted(claim *karpv1.NodeClaim, kind cloud.InterruptionKind) {
	p.catalog.Interrupted(claim, kind)
}

// StatusChecks implements cloud.Health.
func (p *Provider) StatusChecks(ctx context.Context) ([]cloud.Interruption, error) {
	return p.instances.StatusChecks(ctx, p.classes.ExpiringReservations())
}

// RepairPolicies implements cloud.Health.
func (*Provider) RepairPolicies() []cloud.RepairPolicy { return instance.RepairPolicies() }
