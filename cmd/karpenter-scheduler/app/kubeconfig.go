package app

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// kubeconfigFlags choose the cluster of a command that a person runs.
type kubeconfigFlags struct{ kubeconfig, context string }

func (f *kubeconfigFlags) addKubeconfigFlags(fs *pflag.FlagSet) {
	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "The kubeconfig file. By default, as for kubectl.")
	fs.StringVar(&f.context, "context", "", "The kubeconfig's context.")
}

func (f *kubeconfigFlags) clientConfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
}

// currentContext names the context in use and its cluster. Both are "" inside a cluster, where there is no kubeconfig.
func (f *kubeconfigFlags) currentContext() (name, cluster string) {
	config, _ := f.clientConfig().RawConfig() // Connecting has reported any error.
	name = cmp.Or(f.context, config.CurrentContext)
	if entry := config.Contexts[name]; entry != nil {
		cluster = entry.Cluster
	}
	return name, cluster
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")
	}
	return fmt.Errorf("reading the kubeconfig: %w", err)
}

// silenceLibraries discards client-go's log, which would bury the one error that a command returns. It runs
// only once, since klog's logger may not be set while anything logs.
var silenceLibraries = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// getOnlyTransport refuses every write.
type getOnlyTransport struct{ next http.RoundTripper }

func (g getOnlyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, fmt.Errorf("%s %s: this command only reads", request.Method, request.URL.Path)
	}
	return g.next.RoundTrip(request)
}
