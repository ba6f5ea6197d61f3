package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// checkRun is the real binary's check, in a shell that has the sandbox's AWS environment as a user's would.
type checkRun struct {
	*exec.Cmd

	t           *testing.T
	out, stderr bytes.Buffer
}

func startCheck(t *testing.T, s *sandbox.Sandbox, kubeconfig string, args ...string) *checkRun {
	r := &checkRun{t: t}
	r.Cmd = exec.CommandContext(t.Context(), "sh", append([]string{"-c", `. "$0" && exec "$@"`, s.Dir.AWSEnv(), harness.Binary(t, sandbox.ProductName), "check", "-o", "json"}, args...)...)
	r.Env, r.Stdout, r.Stderr = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + t.TempDir()}, &r.out, &r.stderr
	if err := r.Start(); err != nil {
		t.Fatal(err)
	}
	return r
}

// expect waits for the exit, and compares the lines that have not passed.
func (r *checkRun) expect(code, lines int, others string) {
	r.t.Helper()
	_ = r.Wait() // The exit code says it all.
	var report check.Report
	err := json.Unmarshal(r.out.Bytes(), &report)
	var got []string
	for _, line := range report.Lines {
		if line.Status != check.Passed {
			got = append(got, string(line.Check)+" "+string(line.Status))
		}
	}
	if err != nil || r.ProcessState.ExitCode() != code || len(report.Lines) != lines || strings.Join(got, ", ") != others {
		r.t.Fatalf("got %s (%v), want exit %d and %d lines, which pass but for %q:\n%s\n%s", r.ProcessState, err, code, lines, others, report.Text(), &r.stderr)
	}
}

// It has a sandbox of its own, since check judges the whole cluster.
func TestCheck(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	options := sandbox.Options{Dir: t.TempDir(), SandboxBinary: harness.Binary(t, "sandbox"), ProductBinary: harness.Binary(t, sandbox.ProductName),
		Behaviour: kubelet.Behaviour{BootTime: harness.BootTime}}
	s, err := sandbox.Start(t.Context(), options)
	must(err)
	defer s.Close()
	await := func(holds func() bool) {
		t.Helper()
		must(wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, harness.Patience, true, func(context.Context) (bool, error) { return holds(), nil }))
	}
	await(func() bool {
		_, leaseErr := s.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "karpenter-leader-election", metav1.GetOptions{})
		_, accountErr := s.Kube.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(t.Context(), "default", metav1.GetOptions{})
		return leaseErr == nil && accountErr == nil
	})

	var reads, writes atomic.Int32
	relay, err := s.ControlPlane.Relay(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				reads.Add(1)
			} else {
				writes.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	must(err)
	defer relay.Close()
	relayed := filepath.Join(t.TempDir(), "kubeconfig")
	must(s.ControlPlane.WriteKubeconfigVia(relay.URL, relayed, s.Config.BearerToken))
	s.AWS.EditSetup(func(setup *awssim.Setup) { setup.QueueKey = "alias/aws/sqs" })
	// The relay has another address than EKS gives, and the sandbox publishes no certificate authority to go by.
	startCheck(t, s, relayed, "--cluster-name", sandbox.ClusterName, "-f", "../../manifests/examples").expect(1, 17, "eks-cluster notChecked, queue failed")
	if reads.Load() == 0 || writes.Load() > 0 {
		t.Errorf("without --launch there were %d reads and %d writes", reads.Load(), writes.Load())
	}
	s.AWS.EditSetup(func(setup *awssim.Setup) { setup.QueueKey = "" })

	nothingLeft := func(launches int) {
		t.Helper()
		pools, err := s.Karpenter.KarpenterV1().NodePools().List(t.Context(), metav1.ListOptions{})
		must(err)
		pods, err := s.Kube.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		must(err)
		if len(pools.Items)+len(pods.Items)+len(s.Instances())+len(s.AWS.InstanceProfiles())+len(s.AWS.LaunchTemplates()) > 0 || len(s.Launches()) != launches {
			t.Fatalf("left: %d pools, %d pods, %v, %v and %d templates, after the launches %v",
				len(pools.Items), len(pods.Items), s.Instances(), s.AWS.InstanceProfiles(), len(s.AWS.LaunchTemplates()), s.Launches())
		}
	}
	startCheck(t, s, s.Dir.Kubeconfig(), "--launch", "--strict").expect(0, 21, "")
	nothingLeft(1)

	// The fleet's answer is held back, so that the signal comes while only EC2 knows of the instance.
	s.AWS.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Delay: 2 * time.Second})
	interrupted := startCheck(t, s, s.Dir.Kubeconfig(), "--launch")
	await(func() bool { return len(s.Launches()) == 2 })
	must(interrupted.Process.Signal(os.Interrupt))
	interrupted.expect(1, 21, "launch-node notChecked, launch-pod notChecked")
	nothingLeft(2)
}
