package scheduler

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"sigs.k8s.io/yaml"
)

// SchedulerName is the default name of both the profile and the lease.
const SchedulerName = "karpenter-scheduler"

// New nodes take their pods all at once, which the stock 50 requests a second would drag out.
const (
	defaultQPS   = 500
	defaultBurst = 1000
)

// Options are kube-scheduler's own.
type Options struct {
	scheduler  *options.Options
	logOutput  *logsapi.LoggingOptions
	errorsOnly bool
	// added are the plugins of a program that extends this one, and addedNames their names.
	added      []app.Option
	addedNames []string
}

// NewOptions returns the stock options with our defaults.
func NewOptions() *Options {
	o := &Options{scheduler: options.NewOptions()}
	for name, value := range map[string]string{
		"leader-elect-resource-name": SchedulerName,
		"kube-api-qps":               fmt.Sprint(defaultQPS),
		"kube-api-burst":             fmt.Sprint(defaultBurst),
		"profiling":                  "false",
	} {
		flag := o.flag(name)
		// These are constants of the flags' own types.
		_ = flag.Value.Set(value)
		flag.DefValue = value
	}
	o.flag("kubeconfig").Usage = "Path to a kubeconfig file, unless the file of --config names one. By default the pod's service account is used."
	o.flag("kube-api-qps").Usage = "Requests a second that the scheduler may send to the API server, unless the file of --config says."
	o.flag("kube-api-burst").Usage = "Requests that the scheduler may send to the API server at once, unless the file of --config says."
	o.flag("profiling").Usage = "Serve /debug/pprof/ on --secure-port, unless the file of --config says."
	return o
}

// AddPlugin registers a plugin beside the stock ones and ours. Call it before New.
func (o *Options) AddPlugin(name string, factory runtime.PluginFactory) {
	o.added, o.addedNames = append(o.added, app.WithPlugin(name, factory)), append(o.addedNames, name)
}

// Flags returns kube-scheduler's flags by section.
func (o *Options) Flags() *cliflag.NamedFlagSets { return o.scheduler.Flags }

// BindAddress is the address that all listeners use.
func (o *Options) BindAddress() net.IP { return o.scheduler.SecureServing.BindAddress }

func (o *Options) flag(name string) *pflag.Flag {
	for _, set := range o.scheduler.Flags.FlagSets {
		if flag := set.Lookup(name); flag != nil {
			return flag
		}
	}
	return nil
}

// restConfig finds the API server as the scheduler will. It reads the file without defaulting it,
// because the defaults depend on the version that the server is yet to be asked for.
func (o *Options) restConfig() (*rest.Config, error) {
	var file configv1.KubeSchedulerConfiguration
	if path := o.scheduler.ConfigFile; path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("--config: %w", err)
		}
		if err := yaml.Unmarshal(data, &file); err != nil {
			return nil, fmt.Errorf("--config %s: %w", path, err)
		}
	}
	kubeconfig := file.ClientConnection.Kubeconfig
	if kubeconfig == "" {
		kubeconfig = o.scheduler.Deprecated.Kubeconfig
	}
	config, err := clientcmd.BuildConfigFromFlags(o.scheduler.Master, kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("finding the API server (outside a pod, pass --kubeconfig): %w", err)
	}
	return config, nil
}

// apply settles what is global to the process: the emulated version, feature gates and logging.
func (o *Options) apply(ctx context.Context) error {
	warning, err := o.emulateServer(ctx)
	if err != nil {
		return err
	}
	registry := o.scheduler.ComponentGlobalsRegistry
	if err := registry.Set(); err != nil {
		return fmt.Errorf("--feature-gates or --emulated-version: %w", err)
	}
	gates := registry.FeatureGateFor(compatibility.DefaultKubeComponent)
	if err := o.applyLogging(gates); err != nil {
		return err
	}
	if warning != "" {
		klog.Warning(warning)
	}
	klog.FromContext(ctx).Info("Scheduling as Kubernetes", "version", registry.EffectiveVersionFor(compatibility.DefaultKubeComponent).EmulationVersion().String())
	if m := o.scheduler.Metrics; m.AllowListMapping == nil && m.AllowListMappingManifest == "" {
		// With neither, the stock set-up logs an error about an empty manifest.
		m.AllowListMapping = map[string]string{}
	}
	gates.(featuregate.MutableFeatureGate).AddMetrics()
	registry.AddMetrics()
	o.scheduler.InformerName, err = cache.NewInformerName("kube-scheduler")
	return err
}
