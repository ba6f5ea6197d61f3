// Package controlplane runs a real Kubernetes control plane as child processes on loopback.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

// The components, by the first argument that turns the sandbox binary into each.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// ServiceCIDR is the cluster's range of Service addresses.
const ServiceCIDR = "10.100.0.0/16"

// Controllers are those of kube-controller-manager that run, without the suffix "-controller".
var Controllers = []string{
	"clusterrole-aggregation", "cronjob", "daemonset", "deployment", "device-taint-eviction", "disruption", "ephemeral-volume",
	"garbage-collector", "job", "namespace", "node-lifecycle", "persistentvolume-attach-detach",
	"persistentvolume-binder", "persistentvolume-protection", "persistentvolumeclaim-protection",
	"pod-garbage-collector", "replicaset", "resourceclaim", "resourcequota", "serviceaccount", "statefulset", "taint-eviction",
}

// Options says where a control plane lives.
type Options struct {
	// Binary is the sandbox binary.
	Binary           string
	StateDir, LogDir string
	Group            *process.Group
	// OnFailure hears of a component that ended without being asked to.
	OnFailure func(error)
	// MostAllocated has the stock scheduler prefer full nodes.
	MostAllocated bool
	// PodGroups turns on Kubernetes' own PodGroups in the API server and the controller manager.
	PodGroups bool
}

// PodGroupGate is the flag that turns on Kubernetes' own PodGroups in any of its components.
const PodGroupGate = "--feature-gates=GenericWorkload=true"

// ControlPlane is etcd and the API server, and the components started on them later.
type ControlPlane struct {
	options     Options
	credentials credentials
	url         string
	client      kubernetes.Interface

	apiServerArgs []string

	mu      sync.Mutex
	running map[string]*process.Process
}

// Start runs etcd and the API server, and returns once they are ready.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	c := &ControlPlane{options: options, running: map[string]*process.Process{}}
	if err := c.startStorageAndAPI(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) startStorageAndAPI(ctx context.Context) error {
	etcdPort, errEtcd := process.FreePort()
	peerPort, errPeer := process.FreePort()
	apiPort, errAPI := process.FreePort()
	if err := errors.Join(errEtcd, errPeer, errAPI); err != nil {
		return err
	}
	etcd, err := c.start(Etcd, c.path("etcd"), process.Address(etcdPort), process.Address(peerPort))
	if err != nil {
		return err
	}
	c.url = "https://" + process.Address(apiPort)
	if err := c.writeCredentials(); err != nil {
		return fmt.Errorf("writing the control plane's credentials: %w", err)
	}
	if c.client, err = kubernetes.NewForConfig(c.AdminConfig()); err != nil {
		return err
	}
	err = etcd.Await(ctx, func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", process.Address(etcdPort))
		if err != nil {
			return err
		}
		return connection.Close()
	})
	if err != nil {
		return err
	}
	c.apiServerArgs = []string{
		"--etcd-servers=http://" + process.Address(etcdPort),
		"--bind-address=" + process.Loopback,
		"--advertise-address=" + process.Loopback,
		"--endpoint-reconciler-type=none", // Endpoints may not hold a loopback address.
		"--secure-port=" + strconv.Itoa(apiPort),
		"--tls-cert-file=" + c.path(servingCertFile),
		"--tls-private-key-file=" + c.path(servingKeyFile),
		"--token-auth-file=" + c.path(tokensFile),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path(signingKeyFile),
		"--service-account-signing-key-file=" + c.path(signingKeyFile),
		"--service-cluster-ip-range=" + ServiceCIDR,
		"--allow-privileged",
		"--profiling=false",
	}
	if c.options.PodGroups {
		c.apiServerArgs = append(c.apiServerArgs, PodGroupGate, "--runtime-config=scheduling.k8s.io/v1beta1=true")
	}
	return c.startAPIServer(ctx)
}

func (c *ControlPlane) startAPIServer(ctx context.Context) error {
	server, err := c.start(APIServer, c.apiServerArgs...)
	if err != nil {
		return err
	}
	return server.Await(ctx, func(ctx context.Context) error {
		return c.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// RestartAPIServer kills the API server with SIGKILL, and returns once its successor is ready. The
// stock scheduler would exit for want of its lease, so it is restarted too.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	scheduled := c.SchedulerRuns()
	c.stop(Scheduler)
	c.stop(APIServer)
	if err := c.startAPIServer(ctx); err != nil || !scheduled {
		return err
	}
	return c.StartScheduler(ctx)
}

// StartControllers runs the controller manager. Install CRDs first: its garbage collector looks
// for new kinds only twice a minute.
func (c *ControlPlane) StartControllers(ctx context.Context) error {
	args := []string{
		"--kubeconfig=" + c.path(adminKubeconfigFile),
		"--secure-port=0",
		"--leader-elect=false",
		"--controllers=" + strings.Join(Controllers, "-controller,") + "-controller",
		"--kube-api-qps=200",
		"--kube-api-burst=300",
		"--node-monitor-period=500ms", // At the default, lifting a not-ready taint takes longer than a boot.
		"--flex-volume-plugin-dir=" + c.path("flexvolume"),
	}
	if c.options.PodGroups {
		args = append(args, PodGroupGate, "--controllers=podgroup-protection-controller")
	}
	manager, err := c.start(ControllerManager, args...)
	if err != nil {
		return err
	}
	return manager.Await(ctx, func(ctx context.Context) error {
		_, err := c.client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

const (
	schedulerConfigFile = "kube-scheduler.yaml"
	// schedulerConfig is the default but for the kubeconfig and the scoring strategy.
	schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q}
profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: %s}}}]}]
`
)

// StartScheduler runs a stock kube-scheduler, unless one runs, and waits until it holds its lease.
func (c *ControlPlane) StartScheduler(ctx context.Context) error {
	if c.SchedulerRuns() {
		return nil
	}
	if err := c.deleteSchedulerLease(ctx); err != nil {
		return err
	}
	strategy := "LeastAllocated"
	if c.options.MostAllocated {
		strategy = "MostAllocated"
	}
	if err := os.WriteFile(c.path(schedulerConfigFile), fmt.Appendf(nil, schedulerConfig, c.path(adminKubeconfigFile), strategy), 0o600); err != nil {
		return err
	}
	scheduler, err := c.start(Scheduler, "--config="+c.path(schedulerConfigFile), "--secure-port=0")
	if err != nil {
		return err
	}
	return scheduler.Await(ctx, func(ctx context.Context) error {
		_, err := c.client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, Scheduler, metav1.GetOptions{})
		return err
	})
}

// StopScheduler ends the stock kube-scheduler and removes its lease, as if it had never run.
func (c *ControlPlane) StopScheduler(ctx context.Context) error {
	c.stop(Scheduler)
	return c.deleteSchedulerLease(ctx)
}

// SchedulerRuns reports whether the stock kube-scheduler has been started and not stopped.
func (c *ControlPlane) SchedulerRuns() bool { return c.lookup(Scheduler) != nil }

func (c *ControlPlane) deleteSchedulerLease(ctx context.Context) error {
	err := c.client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, Scheduler, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// URL is the API server's address.
func (c *ControlPlane) URL() string { return c.url }

// CA is the API server's certificate authority, in PEM.
func (c *ControlPlane) CA() []byte { return slices.Clone(c.credentials.ca) }

// AdminConfig returns a configuration that may do anything, at any rate.
func (c *ControlPlane) AdminConfig() *rest.Config {
	return &rest.Config{
		Host:            c.url,
		BearerToken:     c.credentials.adminToken,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.credentials.ca},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
}

// Close ends every component. Their data is disposable, so none is given time to shut down.
func (c *ControlPlane) Close() {
	for _, name := range []string{Scheduler, ControllerManager, APIServer, Etcd} {
		c.stop(name)
	}
}

func (c *ControlPlane) start(name string, args ...string) (*process.Process, error) {
	child, err := c.options.Group.Start(process.Spec{
		Name: name,
		Path: c.options.Binary,
		Args: append([]string{name}, args...),
		// Memory is cheaper than the CPU that is shared with the product. The limit is reached only with some 20,000 pods.
		Env: []string{"GOGC=300", "GOMEMLIMIT=7GiB"},
		Log: filepath.Join(c.options.LogDir, name+".log"),
	})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running[name] = child
	go func() {
		<-child.Done()
		if c.lookup(name) == child {
			c.options.OnFailure(child.Err())
		}
	}()
	return child, nil
}

func (c *ControlPlane) lookup(name string) *process.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[name]
}

func (c *ControlPlane) stop(name string) {
	c.mu.Lock()
	child := c.running[name]
	delete(c.running, name)
	c.mu.Unlock()
	if child != nil {
		child.Kill()
	}
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.options.StateDir, name) }
