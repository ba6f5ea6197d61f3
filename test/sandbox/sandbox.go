package sandbox

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/ebs"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

const (
	// ClusterName names the simulated EKS cluster.
	ClusterName = "sandbox"
	// QueueName names its interruption queue.
	QueueName = "sandbox"
	// ProductName is the product's binary, service account, lease and scheduler profile.
	ProductName = "karpenter-scheduler"
)

// Options says what a sandbox holds.
type Options struct {
	// Dir receives the kubeconfig, the logs and the sandbox's state.
	Dir string
	// SandboxBinary is run as each component of the control plane, and ProductBinary as the product.
	SandboxBinary, ProductBinary string
	// Catalog is what the simulated AWS sells. Nil means the built-in catalogue.
	Catalog *offering.Catalog
	// Behaviour is how nodes behave, unless it is set for their pool.
	Behaviour kubelet.Behaviour
	// InstantShutdown has terminated instances end at once, and not after half a second.
	InstantShutdown bool
	Product         ProductOptions
	// DefaultRoles gives the product only the roles that the chart grants by default.
	DefaultRoles bool
	// MostAllocated has the stock scheduler prefer full nodes, and the simulated EKS say so.
	MostAllocated bool
	// PodGroups has the API server serve Kubernetes' own PodGroups, which EKS does not.
	PodGroups bool
	// WithoutProduct runs the stock scheduler alone, for the caller to bring another provisioner.
	WithoutProduct bool
	// BeforeAPI and BeforeAWS, if set, stand between the product and the API server, or AWS.
	BeforeAPI, BeforeAWS func(next http.Handler) http.Handler
	// Progress, if set, hears of each step of the start.
	Progress func(step string)
}

// Sandbox is a running cluster.
type Sandbox struct {
	// Config, and the clients made from it, may do anything.
	Config    *rest.Config
	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// Informers has pods, nodes, events and storage running, and KarpenterInformers pools and claims.
	Informers          informers.SharedInformerFactory
	KarpenterInformers externalversions.SharedInformerFactory

	Catalog      *offering.Catalog
	ControlPlane *controlplane.ControlPlane
	AWS          *awssim.Simulator
	Kubelets     *kubelet.Kubelets
	EBS          *ebs.Controller
	Dir          Dir

	options Options
	group   *process.Group
	awsURL  string
	// life ends when the sandbox is closed or one of its parts fails.
	life              context.Context
	end               context.CancelCauseFunc
	beforeTermination atomic.Pointer[func(context.Context, Instance)]

	mu           sync.Mutex
	closers      []func()
	machinesByID map[string]kubelet.Machine
	replicas     []*Replica
	product      *Replica
}

// Start brings up a sandbox, and writes its kubeconfig once everything is ready. The context
// bounds only the start.
func Start(ctx context.Context, options Options) (*Sandbox, error) {
	s := newSandbox(ctx, options)
	return s.start(ctx, []step{
		{"", s.claimDir},
		{"starting etcd and kube-apiserver", s.startAPI},
		{"installing the CRDs and RBAC", s.install},
		{"starting kube-controller-manager", func(ctx context.Context) error { return s.ControlPlane.StartControllers(ctx) }},
		{"starting the simulated AWS", s.startAWS},
		{"starting the simulated kubelets", s.startNodes},
		{"starting the schedulers", s.startSchedulers},
		{"", s.publish},
	})
}

// StartAround starts only the simulated AWS and nodes, around an API server that the caller runs, and opens no socket.
// The sandbox has no ControlPlane and no replicas.
func StartAround(ctx context.Context, api *rest.Config, options Options) (*Sandbox, error) {
	s := newSandbox(ctx, options)
	return s.start(ctx, []step{
		{run: s.claimDir},
		{run: func(context.Context) error { return s.connect(api) }},
		{run: s.startAWSWithoutListener},
		{run: s.startNodes},
	})
}

func newSandbox(ctx context.Context, options Options) *Sandbox {
	s := &Sandbox{options: options, Catalog: options.Catalog, Dir: Dir(options.Dir), machinesByID: map[string]kubelet.Machine{}}
	if s.Catalog == nil {
		s.Catalog = builtin.Catalog()
	}
	s.life, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	return s
}

// step is a part of the start. One with no name is not reported.
type step struct {
	name string
	run  func(context.Context) error
}

func (s *Sandbox) start(ctx context.Context, steps []step) (*Sandbox, error) {
	for _, step := range steps {
		if s.options.Progress != nil && step.name != "" {
			s.options.Progress(step.name)
		}
		if err := step.run(ctx); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Done is closed when a part of the sandbox has failed, or the sandbox is closed.
func (s *Sandbox) Done() <-chan struct{} { return s.life.Done() }

// Err says why Done is closed.
func (s *Sandbox) Err() error { return context.Cause(s.life) }

// Close ends every process and removes everything from the directory but the logs.
func (s *Sandbox) Close() {
	s.end(nil)
	s.mu.Lock()
	replicas, closers := s.replicas, s.closers
	s.closers = nil
	s.mu.Unlock()
	for _, replica := range replicas {
		replica.Kill()
	}
	for _, closer := range slices.Backward(closers) {
		closer()
	}
}

func (s *Sandbox) onClose(closer func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closers = append(s.closers, closer)
}

func (s *Sandbox) startAPI(ctx context.Context) (err error) {
	if s.group, err = process.NewGroup(); err != nil {
		return err
	}
	s.onClose(s.group.Close)
	s.ControlPlane, err = controlplane.Start(ctx, controlplane.Options{
		Binary: s.options.SandboxBinary, StateDir: s.Dir.state(), LogDir: s.Dir.Logs(), Group: s.group, OnFailure: s.end,
		MostAllocated: s.options.MostAllocated, PodGroups: s.options.PodGroups,
	})
	if err != nil {
		return err
	}
	s.onClose(s.ControlPlane.Close)
	return s.connect(s.ControlPlane.AdminConfig())
}

func (s *Sandbox) connect(config *rest.Config) (err error) {
	s.Config = config
	compact := rest.CopyConfig(s.Config)
	compact.ContentType = runtime.ContentTypeProtobuf
	if s.Kube, err = kubernetes.NewForConfig(compact); err != nil {
		return err
	}
	s.Karpenter, err = versioned.NewForConfig(s.Config)
	return err
}

func (s *Sandbox) install(ctx context.Context) error {
	for _, pattern := range []string{"crds/*.yaml", "crds/optional/*.yaml"} {
		if err := s.ApplyFiles(ctx, manifests.CRDs, pattern); err != nil {
			return err
		}
	}
	if err := s.ApplyRoles(ctx); err != nil {
		return err
	}
	token, err := s.ControlPlane.ServiceAccountToken(ctx, metav1.NamespaceSystem, ProductName)
	if err != nil {
		return err
	}
	server := s.ControlPlane.URL()
	if s.options.BeforeAPI != nil {
		relay, err := s.ControlPlane.Relay(s.options.BeforeAPI)
		if err != nil {
			return err
		}
		s.onClose(func() {
			relay.CloseClientConnections()
			relay.Close()
		})
		server = relay.URL
	}
	return s.ControlPlane.WriteKubeconfigVia(server, s.Dir.productKubeconfig(), token)
}

func (s *Sandbox) startNodes(ctx context.Context) (err error) {
	s.Informers = informers.NewSharedInformerFactory(s.Kube, 0)
	s.KarpenterInformers = externalversions.NewSharedInformerFactory(s.Karpenter, 0)
	s.Informers.Core().V1().Events().Informer()
	s.KarpenterInformers.Karpenter().V1().NodePools().Informer()
	s.KarpenterInformers.Karpenter().V1().NodeClaims().Informer()
	s.Kubelets, err = kubelet.New(kubelet.Options{
		Client: s.Kube, Informers: s.Informers, Cluster: s.cluster(), Version: "v" + kubernetesVersion + ".0",
		Machines: s.machines, Behaviour: s.options.Behaviour,
	})
	if err != nil {
		return err
	}
	if s.EBS, err = ebs.New(s.Kube, s.Informers, s.Catalog.Zones); err != nil {
		return err
	}
	if err := s.EBS.Install(ctx); err != nil {
		return fmt.Errorf("installing the EBS driver: %w", err)
	}
	s.Informers.Start(s.life.Done())
	s.KarpenterInformers.Start(s.life.Done())
	s.Informers.WaitForCacheSync(ctx.Done())
	s.KarpenterInformers.WaitForCacheSync(ctx.Done())

	logger, closeLog, err := s.Dir.openLog(NodesLog)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	running.Go(func() { s.Kubelets.Run(klog.NewContext(s.life, logger)) })
	running.Go(func() { s.EBS.Run(klog.NewContext(s.life, logger)) })
	s.onClose(func() {
		running.Wait()
		closeLog()
	})
	return ctx.Err()
}

func (s *Sandbox) startSchedulers(ctx context.Context) error {
	if s.options.WithoutProduct {
		return s.ControlPlane.StartScheduler(ctx)
	}
	return s.RestartProduct(ctx, s.options.Product)
}

func (s *Sandbox) publish(context.Context) error {
	if err := s.serveControl(); err != nil {
		return err
	}
	if err := os.WriteFile(s.Dir.AWSEnv(), []byte("export "+strings.Join(s.AWS.OperatorEnv(), "\nexport ")+"\n"), 0o600); err != nil {
		return err
	}
	return s.ControlPlane.WriteKubeconfig(s.Dir.Kubeconfig(), s.Config.BearerToken)
}
