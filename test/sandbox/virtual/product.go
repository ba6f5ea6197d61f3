package virtual

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/component-base/configz"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/karpenter-scheduler/karpenter-scheduler/cmd/karpenter-scheduler/app"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

const (
	// failoverTime is how long no process runs after a crash. It stands for the wait for the lease.
	failoverTime = 15 * time.Second
	awsTimeout   = time.Minute
)

// Product is one replica, without leader election, since losing the lease would end the whole process.
type Product struct {
	network     *network
	api, aws    http.Handler
	region, dir string
	flags       []string

	mu sync.Mutex
	// starts counts its processes, and kill ends the one that runs. It is nil while none does.
	starts int
	kill   context.CancelFunc
	exits  []error
}

// start runs a new process. Each has addresses of its own, which stop answering when it is killed.
func (p *Product) start(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	life, kill := context.WithCancel(ctx)
	kubeconfig := filepath.Join(p.dir, "product.kubeconfig")
	if err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"virtual": {Server: p.network.serve(life, p.api)}},
		Contexts: map[string]*clientcmdapi.Context{"virtual": {Cluster: "virtual"}}, CurrentContext: "virtual",
	}, kubeconfig); err != nil {
		kill()
		return err
	}
	config := aws.Config{
		Region: p.region, BaseEndpoint: new(p.network.serve(life, p.aws)), HTTPClient: &http.Client{Transport: p.network, Timeout: awsTimeout},
		Credentials: credentials.NewStaticCredentialsProvider("simulated", "simulated", ""),
	}
	// kube-scheduler registers these once in a process.
	cache.ResetInformerNamesForTesting()
	configz.Delete("componentconfig")
	logsapi.ReapplyHandling = logsapi.ReapplyHandlingIgnoreUnchanged

	command := app.NewCommand(app.WithAWS(func(ctx context.Context) (*api.Client, error) { return api.Connect(ctx, config) }))
	command.SetArgs(slices.Concat([]string{
		"--kubeconfig", kubeconfig, "--cluster-name", sandbox.ClusterName, "--interruption-queue", sandbox.QueueName,
		"--leader-elect=false", "--secure-port=0", "--metrics-port=0", "--health-probe-port=0",
	}, p.flags))
	p.starts, p.kill = p.starts+1, kill
	go func() {
		if err := command.ExecuteContext(life); life.Err() == nil {
			p.recordExit(fmt.Errorf("the product has returned: %w", err))
			p.Restart()
		}
	}()
	return nil
}

func (p *Product) recordExit(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.exits = append(p.exits, err)
}

// Restart cuts the process off from the API server and from AWS at once, as SIGKILL would. Its successor starts later.
func (p *Product) Restart() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.kill == nil {
		return
	}
	p.kill()
	p.kill = nil
	time.AfterFunc(failoverTime, func() {
		if err := p.start(context.Background()); err != nil {
			p.recordExit(err)
		}
	})
}

// Exits describes each time that the product ended without being asked to.
func (p *Product) Exits() []error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.exits)
}

// Processes implements safety.Product.
func (p *Product) Processes() []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.kill == nil {
		return nil
	}
	return []int{p.starts}
}

// Provisions implements safety.Product.
func (p *Product) Provisions(ctx context.Context) bool {
	page := httptest.NewRecorder()
	legacyregistry.Handler().ServeHTTP(page, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
	return len(p.Processes()) > 0 && bytes.Contains(page.Body.Bytes(), []byte(safety.ActiveSeries))
}
