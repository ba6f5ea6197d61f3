package app

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// explainQPS is high enough for all informers to start at once.
const explainQPS = 100

// loadCluster fills the informers, which keep running until the context ends. It calls fail if they cannot go on.
func (f *explainFlags) loadCluster(ctx context.Context, fail context.CancelCauseFunc) (*clusterView, error) {
	silenceLibraries()
	config, err := f.clientConfig().ClientConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	config.WarningHandler, config.ContentType = rest.NoWarnings{}, runtime.ContentTypeProtobuf
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return readOnlyTransport{next, fail} })
	clients, err := kube.Connect(config, explainQPS, explainQPS)
	if err != nil {
		return nil, err
	}
	shared := informers.NewSharedInformerFactory(clients.Kube, 0)
	shared.InformerFor(&corev1.Pod{}, unfinishedPods)
	filters, err := simulator.New(ctx, simulator.Config{Informers: shared, Client: clients.Kube})
	if err != nil {
		return nil, err
	}
	f.options.Serves = func(name string) bool { return slices.Contains(f.schedulerNames, name) }
	view, err := newClusterView(clients, shared, filters, f.options)
	if err != nil {
		return nil, err
	}
	return view, view.Load(ctx)
}

// unfinishedPods is a pod informer like kube-scheduler's, which leaves out the pods that have finished.
func unfinishedPods(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
	return coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, resync, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		func(options *metav1.ListOptions) {
			options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
		})
}

// readOnlyTransport refuses every write, and reports the failures that an informer would retry for ever.
type readOnlyTransport struct {
	next http.RoundTripper
	fail func(error)
}

// isOptional reports whether explain can do without the resource at a URL's path. A path within a namespace
// is that of a pod's events, or of an object that a CapacityBuffer or a ProvisioningRequest names.
func isOptional(location string) bool {
	optional := []string{"nodeoverlays", "capacitybuffers", "deployments", "jobs", "provisioningrequests", "podgroups", "priorityclasses"}
	return slices.Contains(optional, path.Base(location)) || strings.Contains(location, "/namespaces/") || strings.Contains(location, "/apis/resource.k8s.io/")
}

func (r readOnlyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, fmt.Errorf("%s %s: explain only reads", request.Method, request.URL.Path)
	}
	response, err := r.next.RoundTrip(request)
	switch resource := path.Base(request.URL.Path); {
	case err != nil:
		r.fail(fmt.Errorf("cannot reach the API server at %s: %w", request.URL.Host, err))
	case response.StatusCode == http.StatusUnauthorized:
		r.fail(errors.New("the API server does not accept the kubeconfig's credentials"))
	case isOptional(request.URL.Path):
	case response.StatusCode == http.StatusForbidden:
		r.fail(fmt.Errorf("you may not list and watch %s in the whole cluster; docs/explain.md has a role that allows all that is needed", resource))
	case response.StatusCode == http.StatusNotFound:
		r.fail(fmt.Errorf("the cluster does not serve %s: are the CRDs of Karpenter 1.0 or later installed?", request.URL.Path))
	}
	return response, err
}
