package aws

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

const (
	zoneA = "us-east-1a"
	zoneB = "us-east-1b"
	zoneC = "us-east-1c"
)

// The provider's limits and times that tests depend on.
const (
	maxFleetTypes    = 60
	priceWait        = time.Minute
	profileRefresh   = 15 * time.Minute
	rejectionTime    = time.Minute
	templateIdleTime = 10 * time.Minute
)

func init() {
	// A fake watch panics when it is full.
	apiwatch.DefaultChanSize = 1 << 14
}

// world is a provider between a simulated account and a fake API server.
type world struct {
	testing.TB
	*Provider
	sim     *awssim.Simulator
	kube    *kubefake.Clientset
	api     *fake.Clientset
	options Options
	// overlays apply to every claim, from the next start on.
	overlays func(*karpv1.NodeClaim) *overlay.Layer
	// regionless makes connecting fail.
	regionless atomic.Bool
	// process ends when the provider is stopped.
	process context.Context
	stop    func()
	// wait lets everything that can happen at this instant happen.
	wait func()

	eventsMu sync.Mutex
	events   []string
	serial   int
}

// inWorld runs a test in virtual time, under the shipped IAM policy and Karpenter's. Nothing runs until start.
func inWorld(t *testing.T, test func(w *world), configure ...func(*awssim.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, synctest.Wait, configure...)
		defer time.Sleep(time.Minute) // Batches that were gathering run out.
		defer w.close()
		test(w)
	})
}

// withClass is inWorld with the class "default" ready.
func withClass(t *testing.T, test func(w *world), configure ...func(*awssim.Config)) {
	t.Helper()
	inWorld(t, func(w *world) {
		w.ready(nil)
		test(w)
	}, configure...)
}

// someTypes keeps a world cheap to start. The built-in table lacks a type that nests virtual machines, so one is made up.
var someTypes = sync.OnceValue(func() *offering.Catalog {
	catalog := builtin.Catalog()
	wanted := strings.Fields("c5.2xlarge c5.large c6g.large c6g.medium g5.xlarge inf2.xlarge m5.large m5.xlarge m6g.large m6i.large m7i.large p4d.24xlarge t3.large")
	catalog.InstanceTypes = slices.DeleteFunc(catalog.InstanceTypes, func(t offering.InstanceType) bool { return !slices.Contains(wanted, t.Name) })
	catalog.InstanceTypes[slices.Index(wanted, "m7i.large")].Name = "m8i.large"
	return catalog
})

func allTypes(c *awssim.Config) { c.Catalog = builtin.Catalog() }

func newWorld(t testing.TB, wait func(), configure ...func(*awssim.Config)) *world {
	config := awssim.Config{Catalog: someTypes(), KarpenterPolicy: true, ShippedPolicy: true, PendingTime: time.Second, ShutdownTime: 10 * time.Second}
	for _, change := range configure {
		change(&config)
	}
	w := &world{TB: t, kube: kubefake.NewSimpleClientset(), api: fake.NewSimpleClientset(), options: DefaultOptions(), wait: wait, stop: func() {}}
	w.api.PrependReactor("patch", "ec2nodeclasses", clienttesting.ObjectReaction(versionChecker{w.api.Tracker()}))
	var err error
	w.sim, err = awssim.New(config)
	w.must(err)
	w.options.ClusterName, w.options.InterruptionQueue = "sandbox", "sandbox"
	return w
}

func (w *world) close() {
	w.stop()
	w.sim.Close()
}

func (w *world) connect(ctx context.Context) (*api.Client, error) {
	if w.regionless.Load() {
		return nil, errors.New("no AWS region")
	}
	return api.Connect(ctx, sdk.Config{
		Region: w.sim.Region(), BaseEndpoint: new(w.sim.Endpoint()), HTTPClient: w.sim.HTTPClient(),
		Credentials: credentials.NewStaticCredentialsProvider("simulated", "simulated", ""),
	})
}

// start replaces the provider with one that remembers nothing.
func (w *world) start() {
	w.stop()
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	informers := externalversions.NewSharedInformerFactory(w.api, 0)
	provider, err := New(w.options, Cluster{Kube: w.kube, Karpenter: w.api, Informers: informers, Events: w}, w.connect)
	w.must(err)
	informers.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { provider.Run(ctx) })
	w.Provider, w.process, w.stop = provider, ctx, func() {
		cancel()
		running.Wait()
		informers.Shutdown()
	}
	w.pass(2 * time.Second)
}

func (w *world) pass(length time.Duration) {
	time.Sleep(length)
	w.wait()
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) check(ok bool, format string, args ...any) {
	w.Helper()
	if !ok {
		w.Fatalf(format, args...)
	}
}

// Event implements kube.Recorder.
func (w *world) Event(_ runtime.Object, _, reason, message string) {
	w.eventsMu.Lock()
	defer w.eventsMu.Unlock()
	w.events = append(w.events, reason+": "+message)
}

func (w *world) expectEvent(text string) {
	w.Helper()
	w.eventsMu.Lock()
	defer w.eventsMu.Unlock()
	w.check(slices.ContainsFunc(w.events, func(event string) bool { return strings.Contains(event, text) }), "no event has %q: %q", text, w.events)
}

func newClass(edit func(*awsv1.EC2NodeClassSpec)) *awsv1.EC2NodeClass {
	discovery := map[string]string{awssim.DiscoveryTag: "sandbox"}
	class := &awsv1.EC2NodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: "default", UID: "class-uid", Generation: 1},
		Spec: awsv1.EC2NodeClassSpec{
			Role:                       "KarpenterNodeRole-sandbox",
			AMISelectorTerms:           []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}},
			SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: discovery}},
			SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Tags: discovery}},
		},
	}
	if edit != nil {
		edit(&class.Spec)
	}
	return class
}

// apply creates the class "default" and starts the provider.
func (w *world) apply(edit func(*awsv1.EC2NodeClassSpec)) {
	_, err := w.api.AWSV1().EC2NodeClasses().Create(w.Context(), newClass(edit), metav1.CreateOptions{})
	w.must(err)
	w.start()
}

func (w *world) ready(edit func(*awsv1.EC2NodeClassSpec)) {
	w.Helper()
	w.apply(edit)
	w.expectReady()
}

func (w *world) expectReady() {
	w.Helper()
	status := w.Class("default")
	w.check(status.Ready && condition.IsTrue(w.class(), condition.Ready), "the class is not ready: %+v, %+v", status, w.class().Status.Conditions)
}

func (w *world) class() *awsv1.EC2NodeClass {
	class, err := w.api.AWSV1().EC2NodeClasses().Get(w.Context(), "default", metav1.GetOptions{})
	w.must(err)
	return class
}

func (w *world) changeClass(edit func(*awsv1.EC2NodeClass)) {
	class := w.class()
	edit(class)
	class.Generation++
	_, err := w.api.AWSV1().EC2NodeClasses().Update(w.Context(), class, metav1.UpdateOptions{})
	w.must(err)
	w.pass(2 * time.Second)
}

func (w *world) expectCondition(kind string, status metav1.ConditionStatus, text string) {
	w.Helper()
	found := condition.Get(w.class(), kind)
	w.check(found != nil && found.Status == status && strings.Contains(found.Reason+": "+found.Message, text), "%s is %+v, want %s with %q", kind, found, status, text)
}

func (w *world) typeNamed(name string) *offering.InstanceType {
	w.Helper()
	all, err := w.InstanceTypes("default")
	w.must(err)
	if at := slices.IndexFunc(all, func(t offering.InstanceType) bool { return t.Name == name }); at >= 0 {
		return &all[at]
	}
	return nil
}

func (w *world) offering(name, zone string, capacityType offering.CapacityType) offering.Offering {
	w.Helper()
	t := w.typeNamed(name)
	w.check(t != nil, "the class lacks %s", name)
	at := slices.IndexFunc(t.Offerings, func(o offering.Offering) bool { return o.Zone == zone && o.CapacityType == capacityType })
	w.check(at >= 0, "%s is not offered as %s in %s", name, capacityType, zone)
	return t.Offerings[at]
}

func (w *world) subnetIn(zone string) string {
	subnets := w.sim.Subnets()
	return subnets[slices.IndexFunc(subnets, func(s awssim.Subnet) bool { return s.Zone == zone })].ID
}

func convert[From, To any](list []From, each func(From) To) (converted []To) {
	for _, item := range list {
		converted = append(converted, each(item))
	}
	return converted
}
