package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func run(t *testing.T, args ...string) (output string, code int) {
	t.Helper()
	combined, err := exec.CommandContext(t.Context(), harness.Binary(t, "sandbox"), args...).CombinedOutput()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		return string(combined), exit.ExitCode()
	}
	must(t, err)
	return string(combined), 0
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	output, code := run(t, args...)
	if code != 0 {
		t.Fatalf("sandbox %v exited with %d:\n%s", args, code, output)
	}
	return output
}

func refuse(t *testing.T, mentions string, args ...string) {
	t.Helper()
	if output, code := run(t, args...); code != 1 || !strings.Contains(output, mentions) {
		t.Errorf("sandbox %v: want exit 1 and a mention of %q, got %d:\n%s", args, mentions, code, output)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(harness.Patience); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", harness.Patience, what)
		}
	}
}

// processes returns the command lines, by process ID, of the live processes that a filter picks by ID and parent.
func processes(t *testing.T, pick func(pid, parent int) bool) map[int]string {
	t.Helper()
	listing, err := exec.Command("ps", "-A", "-ww", "-o", "pid=,ppid=,stat=,args=").Output()
	must(t, err)
	found := map[int]string{}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Fields(line)
		pid, errPID := strconv.Atoi(fields[0])
		parent, errParent := strconv.Atoi(fields[1])
		must(t, errors.Join(errPID, errParent))
		if pick(pid, parent) && !strings.HasPrefix(fields[2], "Z") {
			found[pid] = strings.Join(fields[3:], " ")
		}
	}
	return found
}

func TestBadInputIsNamed(t *testing.T) {
	dir := t.TempDir()
	notCatalog := filepath.Join(dir, "catalog.json")
	must(t, os.WriteFile(notCatalog, []byte(`{"region": "us-east-1"}`), 0o600))
	refuse(t, "--dir is required", "up")
	refuse(t, "--boot-time", "up", "--dir", dir, "--boot-time", "-1s")
	refuse(t, "instanceTypes", "up", "--dir", dir, "--catalog", notCatalog)
	refuse(t, `unexpected argument "extra"`, "up", "--dir", dir, "extra")
	refuse(t, "no sandbox is running in "+dir, "instances", "--dir", dir)
	refuse(t, "the name of a node", "interrupt", "--dir", dir)

	refuse(t, "a replay's directory", "replay")
	refuse(t, "cluster.yaml", "replay", dir)
	refuse(t, "neither text nor json", "replay", dir, "-o", "xml")

	precious := filepath.Join(dir, "kubeconfig")
	must(t, os.WriteFile(precious, []byte("mine"), 0o600))
	refuse(t, "would be overwritten", "up", "--dir", dir)
	if content, err := os.ReadFile(precious); err != nil || string(content) != "mine" {
		t.Errorf("somebody else's kubeconfig became %q (%v)", content, err)
	}
}

func TestUpObeysCommandsAndLeavesNoChildren(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	var output bytes.Buffer
	up := exec.CommandContext(t.Context(), harness.Binary(t, "sandbox"), "up", "--dir", dir, "--boot-time", "500ms", "--replace-default")
	up.Stdout, up.Stderr = &output, &output
	must(t, up.Start())
	ended, end := context.WithCancel(t.Context())
	go func() {
		_ = up.Wait() // It is killed below.
		end()
	}()
	await(t, "the kubeconfig", func() bool {
		if ended.Err() != nil {
			t.Fatalf("the sandbox ended:\n%s", &output)
		}
		_, err := os.Stat(kubeconfig)
		return err == nil
	})
	children := func() map[int]string {
		return processes(t, func(_, parent int) bool { return parent == up.Process.Pid })
	}
	if all := strings.Join(slices.Collect(maps.Values(children())), "\n"); strings.Contains(all, " kube-scheduler ") {
		t.Errorf("a stock scheduler runs despite --replace-default:\n%s", all)
	}
	refuse(t, "another sandbox is running", "up", "--dir", dir)
	refuse(t, `no instance type "m0.none"`, "sell-out", "m0.none", "--dir", dir)
	refuse(t, `node named "nowhere"`, "interrupt", "nowhere", "--dir", dir)
	if got := succeed(t, "instances", "--dir", dir); strings.TrimSpace(got) != "[]" {
		t.Errorf("instances printed %q, want an empty array", got)
	}
	if got := succeed(t, "metrics", "--dir", dir); !strings.Contains(got, "scheduler_pending_pods") {
		t.Errorf("metrics lacks the scheduler's own:\n%s", got)
	}

	succeed(t, "sell-out", "c6i.large", "--dir", dir)
	instance, nodeName := runOnePod(t, dir)
	if instance.InstanceType != "m6i.large" || instance.CapacityType != "on-demand" || instance.Zone == "" || instance.Price <= 0 {
		t.Errorf("got %+v, want an on-demand m6i.large, since the cheaper type is sold out", instance)
	}
	succeed(t, "interrupt", nodeName, "--notice", "1s", "--dir", dir)
	await(t, "the instance to be reclaimed", func() bool { return !strings.Contains(succeed(t, "instances", "--dir", dir), instance.ID) })

	before := children()
	succeed(t, "crash", "--dir", dir)
	after := children()
	for pid, command := range before {
		if _, survives := after[pid]; survives == strings.Contains(command, "--cluster-name") {
			t.Errorf("crash must replace the product and nothing else; survives is %t for %s", survives, command)
		}
	}
	if len(after) != len(before) || len(after) < 4 {
		t.Fatalf("the children were %v, and are %v", before, after)
	}

	must(t, up.Process.Kill())
	await(t, "every child to end", func() bool { return len(processes(t, func(pid, _ int) bool { return after[pid] != "" })) == 0 })
	refuse(t, "no sandbox is running", "instances", "--dir", dir)
}

// printedInstance pins the names in the output of `sandbox instances`.
type printedInstance struct {
	ID           string  `json:"id"`
	InstanceType string  `json:"instanceType"`
	Zone         string  `json:"zone"`
	CapacityType string  `json:"capacityType"`
	Price        float64 `json:"price"`
}

// runOnePod runs a pod of the default scheduler, with nothing but the kubeconfig.
func runOnePod(t *testing.T, dir string) (printedInstance, string) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig"))
	must(t, err)
	client := kubernetes.NewForConfigOrDie(config)
	server, err := client.Discovery().ServerVersion()
	must(t, err)
	// kubectl version needs a semantic version.
	if parsed, err := version.ParseSemantic(server.GitVersion); err != nil || version.Itoa(parsed.Minor()) != server.Minor {
		t.Errorf("the server's version is %s (%v), want one of 1.%s", server.GitVersion, err, server.Minor)
	}
	class, err := manifests.Examples.ReadFile("examples/ec2nodeclass.yaml")
	must(t, err)
	for path, body := range map[string]string{
		"/apis/karpenter.k8s.aws/v1/ec2nodeclasses": string(class),
		"/apis/karpenter.sh/v1/nodepools": `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: small}, spec: {template: {spec: {
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: example},
  requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [c6i.large, m6i.large]},
    {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]}}}}`,
		"/api/v1/namespaces/default/pods": `{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: pause}]}}`,
	} {
		must(t, client.Discovery().RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/yaml").
			Body([]byte("---\n"+body)).Do(t.Context()).Error())
	}
	var pod *corev1.Pod
	await(t, "the pod to run", func() bool {
		pod, err = client.CoreV1().Pods(metav1.NamespaceDefault).Get(t.Context(), "web", metav1.GetOptions{})
		return err == nil && pod.Status.Phase == corev1.PodRunning
	})
	var instances []printedInstance
	decoder := json.NewDecoder(strings.NewReader(succeed(t, "instances", "--dir", dir)))
	decoder.DisallowUnknownFields()
	must(t, decoder.Decode(&instances))
	if len(instances) != 1 {
		t.Fatalf("want one instance, got %v", instances)
	}
	return instances[0], pod.Spec.NodeName
}

func TestDemoTellsTheWholeStory(t *testing.T) {
	scratch := t.TempDir()
	harness.Binary(t, "sandbox")
	t.Setenv("TMPDIR", scratch)
	output := succeed(t, "demo")
	rest := output
	for _, line := range []string{
		"pending     10 pods, and the cluster has 0 nodes", "grouped ", "planned ", "launched ", "Ready ", "Running ", "10 pods running on",
		"interrupted ", "launched ", "10 pods running on",
		"consolidate ", "saved ",
		"empty ", "terminated ", "0 pods running on 0 instances",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, " "+line); !found {
			t.Fatalf("%q is missing or out of order:\n%s", line, output)
		}
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind (%v)", left, err)
	}
	for _, command := range processes(t, func(int, int) bool { return true }) {
		if strings.Contains(command, scratch) {
			t.Errorf("the demo left a process behind: %s", command)
		}
	}
}
