package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/cmd/karpenter-scheduler/app"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// asBrokenProduct, in the environment, has the test binary run as the product with a bug in it.
const asBrokenProduct = "SOAK_AS_BROKEN_PRODUCT"

func TestMain(m *testing.M) {
	if os.Getenv(asBrokenProduct) == "" {
		os.Exit(m.Run())
	}
	err := app.NewCommand(app.WithPlugin(bug{}.Name(), func(_ context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		// The scheduler has its clients by now, and the provisioner's are made from this later.
		handle.KubeConfig().Wrap(func(next http.RoundTripper) http.RoundTripper { return bug{next} })
		return bug{}, nil
	})).ExecuteContext(context.Background())
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// A bug makes every loop panic that writes a pool, a class, a claim or a node.
type bug struct{ next http.RoundTripper }

func (bug) Name() string { return "Bug" }

func (b bug) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet && (strings.HasPrefix(r.URL.Path, "/apis/karpenter.") || strings.HasPrefix(r.URL.Path, "/api/v1/nodes")) {
		panic("a bug in a loop")
	}
	return b.next.RoundTrip(r)
}

const brokenConfig = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
profiles: [{plugins: {multiPoint: {enabled: [{name: Bug}]}}}]
`

// The steps share one sandbox, and each leaves it worse.
func TestShortSoakAndThenOutages(t *testing.T) {
	at := place{bin: filepath.Dir(harness.Binary(t, "sandbox"))}
	var err error
	at.dir, err = os.MkdirTemp("", "soak-") //nolint:usetesting // The logs of a failure are kept.
	must(t, err)
	m, err := startMix(t.Context(), at, mixOptions{
		seed: 1, faults: 20, round: 20, pause: 250 * time.Millisecond, calm: shortCalm,
		deck: slices.DeleteFunc(fullDeck(), func(k kind) bool { return k.slow }),
	}, t.Logf)
	must(t, err)
	defer func() {
		if m.Close(); t.Failed() {
			t.Log("The sandbox's logs are in", m.Dir.Logs())
			return
		}
		must(t, os.RemoveAll(at.dir))
	}()
	must(t, m.run(t.Context()))

	restart := func(t *testing.T, options sandbox.ProductOptions) {
		for _, replica := range m.Replicas() {
			replica.Kill()
		}
		must(t, m.RestartProduct(t.Context(), options))
	}
	alone := sandbox.ProductOptions{Flags: []string{"--leader-elect=false"}}

	t.Run("pods that fit bind while AWS is down", func(t *testing.T) {
		refused := make(chan struct{}, 1)
		m.AWS.Inject(awssim.Fault{Action: "*", Code: "ServiceUnavailable", Struck: func() {
			select {
			case refused <- struct{}{}:
			default:
			}
		}})
		defer m.AWS.ClearFaults()
		restart(t, alone)
		await(t, "a refused call", func() bool { return len(refused) > 0 })
		awaitBinding(t, m.cluster, "without-aws")
	})

	t.Run("pods that fit bind while loops panic", func(t *testing.T) {
		self, err := os.Executable()
		must(t, err)
		restart(t, sandbox.ProductOptions{Binary: self, Env: []string{asBrokenProduct + "=1"}, Config: brokenConfig})
		// These give work to the loops that buy, mark drift, report on pools and terminate.
		must(t, m.patchDeployment(t.Context(), card{struck: func() {}}, "apart", `{"spec":{"replicas":%d}}`, len(m.Instances())+1))
		for _, p := range pools {
			_, err := m.patchPool(t.Context(), p.Name, `{"spec":{"template":{"metadata":{"labels":{%q:"broken"}}}}}`, labelRevision)
			must(t, err)
		}
		must(t, m.Kube.CoreV1().Nodes().Delete(t.Context(), m.Instances()[0].NodeName, metav1.DeleteOptions{}))
		for _, loop := range []string{"provisioning.(*Launcher).create", "disruption.(*conditionController).sync", "nodepool.(*Controller).sync", "termination.(*Controller).sync"} {
			await(t, "a panic in "+loop, func() bool {
				log, err := os.ReadFile(m.Product().Log())
				return err == nil && strings.Contains(string(log), loop)
			})
		}
		awaitBinding(t, m.cluster, "among-panics")
		if m.panics() == nil {
			t.Error("the soak's search of the logs finds no panic")
		}
	})

	t.Run("pods that fit bind without the CRDs", func(t *testing.T) {
		m.Product().Kill()
		// Removing the CRDs outright would have the nodes collected along with their claims.
		client := m.Kube.Discovery().RESTClient()
		for _, name := range []string{"nodepools.karpenter.sh", "nodeclaims.karpenter.sh", "ec2nodeclasses.karpenter.k8s.aws"} {
			must(t, client.Patch(types.JSONPatchType).AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", name).
				Body([]byte(`[{"op":"replace","path":"/spec/versions/0/served","value":false}]`)).Do(t.Context()).Error())
			resource, group, _ := strings.Cut(name, ".")
			await(t, name+" to be unknown", func() bool {
				return apierrors.IsNotFound(client.Get().AbsPath("/apis", group, "v1", resource).Do(t.Context()).Error())
			})
		}
		restart(t, alone)
		awaitBinding(t, m.cluster, "without-crds")
	})
	must(t, m.breaches())
}

func awaitBinding(t *testing.T, c *cluster, name string) {
	t.Helper()
	pods := c.Kube.CoreV1().Pods(namespace)
	_, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{SchedulerName: sandbox.ProductName, Containers: []corev1.Container{{Name: "app", Image: "pause"}}},
	}, metav1.CreateOptions{})
	must(t, err)
	await(t, "pod "+name+" to be bound", func() bool {
		pod, err := pods.Get(t.Context(), name, metav1.GetOptions{})
		return err == nil && pod.Spec.NodeName != ""
	})
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), livePace.glance(), harness.Patience, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatalf("waited %s for %s", harness.Patience, what)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
