package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

const kueueVersion = "kueue.x-k8s.io/v1beta2"

var (
	kueueBinary = flag.String("kueue", "", "the binary of test/kueue, which make test-kueue builds")
	kueueModule = flag.String("kueue-module", "", "the directory of the module sigs.k8s.io/kueue, which has its CRDs")
)

// kueue is Kueue's own controllers in the sandbox, with the settings of test/kueue/queue.yaml.
type kueue struct{ *harness.Env }

func startKueue(env *harness.Env) kueue {
	env.Must(env.ApplyFiles(env.Ctx, os.DirFS(*kueueModule), "config/components/crd/bases/*.yaml"))
	// Kueue exits unless its kinds are served, and this one is applied last.
	env.Await("Workloads to be served", func() bool {
		_, served, _ := env.Kube.Discovery().ServerGroupsAndResources() // What could not be read is asked for again.
		return slices.ContainsFunc(served, func(list *metav1.APIResourceList) bool {
			return list.GroupVersion == kueueVersion && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == "workloads" })
		})
	})
	settings, err := os.ReadFile("../kueue/queue.yaml")
	env.Must(err)
	env.ApplyYAML(string(settings))
	env.Must(env.RunBeside(env.Ctx, "kueue", *kueueBinary, nil, func(context.Context) error { return nil }))
	return kueue{env}
}

// submit creates a Job of four pods with eight GPUs each. It is suspended, as Kueue's webhook would have it.
func (k kueue) submit(name string, options ...harness.PodOption) {
	template := k.Template(name, append(options, harness.Request(awsv1.ResourceNVIDIAGPU, "8"), harness.Annotate(kubelet.RunFor, "10s"))...)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := k.Kube.BatchV1().Jobs(k.Name).Create(k.Ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"kueue.x-k8s.io/queue-name": "gpu"}},
		Spec:       batchv1.JobSpec{Suspend: new(true), Parallelism: new(int32(4)), Completions: new(int32(4)), BackoffLimit: new(int32(0)), Template: template},
	}, metav1.CreateOptions{})
	k.Must(err)
}

func (k kueue) job(name string) *batchv1.Job {
	job, err := k.Kube.BatchV1().Jobs(k.Name).Get(k.Ctx, name, metav1.GetOptions{})
	k.Must(err)
	return job
}

// expectNothing waits until Kueue has passed our reason on to the Job's Workload, and no instance is left. The Job must not have started.
func (k kueue) expectNothing(name, reason string) {
	k.T.Helper()
	k.Await("the admission check of "+name+" to be pending because "+reason, func() bool {
		body, err := k.Kube.Discovery().RESTClient().Get().AbsPath("/apis", kueueVersion, "namespaces", k.Name, "workloads").DoRaw(k.Ctx)
		k.Must(err)
		var workloads struct {
			Items []struct {
				Metadata metav1.ObjectMeta
				Status   struct {
					AdmissionChecks []struct{ State, Message string }
				}
			}
		}
		k.Must(json.Unmarshal(body, &workloads))
		for _, workload := range workloads.Items {
			if checks := workload.Status.AdmissionChecks; strings.HasPrefix(workload.Metadata.Name, "job-"+name) && len(checks) == 1 {
				return checks[0].State == "Pending" && strings.Contains(checks[0].Message, reason)
			}
		}
		return false
	})
	k.AwaitNoNodes()
	if job := k.job(name); !*job.Spec.Suspend || job.Status.StartTime != nil || len(k.Pods(name)) > 0 {
		k.T.Fatalf("Job %s has started although %s: %+v", name, reason, job.Status)
	}
}

// expectSuccess waits for the Job to run on four nodes of the zone that Kueue has given its pods, and for those to go once it has succeeded.
func (k kueue) expectSuccess(name string) {
	k.T.Helper()
	for _, pod := range k.AwaitRunning(name, 4) {
		if selected, zone := pod.Spec.NodeSelector[corev1.LabelTopologyZone], k.GetNode(pod.Spec.NodeName).Labels[corev1.LabelTopologyZone]; selected != zone {
			k.T.Errorf("pod %s selects the zone %q, and runs in %s", pod.Name, selected, zone)
		}
	}
	k.Await("Job "+name+" to succeed", func() bool { return k.job(name).Status.Succeeded == 4 })
	k.AwaitNoNodes()
}

func TestKueueAdmitsAJobOnlyOnceItsGangIsWhole(t *testing.T) {
	if *kueueBinary == "" {
		t.Skip("make test-kueue runs this test")
	}
	const instanceType = "p4d.24xlarge"
	env := harness.Serial(t)
	env.RestartProduct(sandbox.ProductOptions{Flags: []string{"--gang-timeout=40s"}})
	env.Pool(harness.Types(instanceType), harness.Limit(awsv1.ResourceNVIDIAGPU, "24"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "0s"))
	k := startKueue(env)

	t.Log("The pool's limit has room for three nodes, and then for four.")
	k.submit("limited")
	k.expectNothing("limited", "3 of the 4 pods")
	env.ExpectLaunches(0)
	env.EditPool(env.Name, harness.Limit(awsv1.ResourceNVIDIAGPU, "32"))
	k.expectSuccess("limited")
	expectOneFleet(env, 4)

	t.Log("EC2 has three instances, and then enough. The pods are the stock scheduler's.")
	stock := awssim.Pool{InstanceType: instanceType}
	env.Must(env.AWS.SetCapacity(stock, 3))
	k.submit("scarce", harness.DefaultScheduler())
	k.expectNothing("scarce", "is tried again at")
	env.ExpectLaunches(4)
	env.AWS.Restock(stock)
	k.expectSuccess("scarce")
	env.ExpectLaunches(8)

	t.Log("One node of four never joins.")
	env.Behave(kubelet.Behaviour{NeverRegister: true})
	k.submit("stuck")
	env.Await("four instances", func() bool { return len(env.Instances()) == 4 })
	for _, instance := range env.Instances()[1:] {
		env.Kubelets.SetBehaviour(instance.ID, kubelet.Behaviour{})
	}
	k.expectNothing("stuck", "1 of its pods still had no node")
	env.Behave(kubelet.Behaviour{})
	k.expectSuccess("stuck")
	env.ExpectLaunches(16)
	if slices.ContainsFunc(env.AWS.Fleets(), func(fleet awssim.Fleet) bool { return fleet.Minimum != 4 }) {
		t.Errorf("not every fleet asked for four instances or none: %+v", env.AWS.Fleets())
	}
}
