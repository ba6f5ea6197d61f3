package app

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// readRate lets all informers start at once.
const readRate = 100

// clusterView is a cluster that is only read, and what its node classes offer.
type clusterView struct {
	*explain.Explainer
	classes awslisters.EC2NodeClassLister
	cache   *kube.Cache
	offline *aws.Offline
	// pricedByAccount is set once the AWS account has answered for prices.
	pricedByAccount bool
}

func newClusterView(clients kube.Clients, shared informers.SharedInformerFactory, filters planner.Filters, options explain.Options) (*clusterView, error) {
	connection, err := kube.NewCluster(clients, shared)
	if err != nil {
		return nil, err
	}
	view := &clusterView{classes: connection.Cache.KarpenterInformers.AWS().V1().EC2NodeClasses().Lister(), cache: connection.Cache}
	view.offline = aws.NewOffline(view.classes)
	view.Explainer, err = explain.New(connection, view.offline, filters, options)
	return view, err
}

// silenceLibraries keeps their complaints from burying the one error that is returned. The logger
// is the process's, and may not be set while anything logs.
var silenceLibraries = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// read loads the cluster, and follows it until the context ends.
func (f *explainFlags) read(ctx context.Context) (*clusterView, error) {
	silenceLibraries()
	config, err := f.clientConfig().ClientConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	ctx, fail := context.WithCancelCause(ctx)
	config.WarningHandler, config.ContentType = rest.NoWarnings{}, "application/vnd.kubernetes.protobuf"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return onlyReads{next, fail} })
	clients, err := kube.Connect(config, readRate, readRate)
	if err != nil {
		return nil, err
	}
	shared := informers.NewSharedInformerFactory(clients.Kube, 0)
	shared.InformerFor(&corev1.Pod{}, unfinishedPods)
	filters, err := simulator.New(ctx, simulator.Config{Informers: shared, Client: clients.Kube})
	if err != nil {
		return nil, err
	}
	f.options.Serves = func(name string) bool { return slices.Contains(f.served, name) }
	view, err := newClusterView(clients, shared, filters, f.options)
	if err != nil {
		return nil, err
	}
	return view, view.Load(ctx)
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")
	}
	return fmt.Errorf("reading the kubeconfig: %w", err)
}

// unfinishedPods watches what the scheduler does.
func unfinishedPods(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
	return coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, resync, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		func(options *metav1.ListOptions) {
			options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
		})
}
