package check_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
	fakediscovery "k8s.io/client-go/discovery/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check/gather"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

const (
	endpoint = "https://127.0.0.1:6443"
	nodeRole = "KarpenterNodeRole-sandbox"
)

// world is a cluster before the install, and an account in which the stack has been deployed. All of check passes there.
type world struct {
	*awssim.Simulator
	gather.Sources

	t         *testing.T
	kube      *kubefake.Clientset
	karpenter *fake.Clientset
	discovery *fakediscovery.FakeDiscovery
}

// oneType is a catalogue that is quick to load.
var oneType = func() *offering.Catalog {
	catalog := *builtin.Catalog()
	catalog.InstanceTypes = catalog.InstanceTypes[:1]
	return &catalog
}()

func newWorld(t *testing.T) *world {
	sim, err := awssim.New(awssim.Config{Catalog: oneType, Unthrottled: true, KarpenterPolicy: true, ShippedPolicy: true, Cluster: awssim.Cluster{Endpoint: endpoint}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	w := &world{Simulator: sim, t: t, kube: kubefake.NewSimpleClientset(), karpenter: fake.NewSimpleClientset()}
	w.discovery = w.kube.Discovery().(*fakediscovery.FakeDiscovery)
	w.discovery.FakedServerVersion = &version.Info{Major: "1", Minor: "37+", GitVersion: "v1.37.1-eks"}
	w.Sources = gather.Sources{Kubeconfig: check.Kubeconfig{Server: endpoint}, Kube: w.kube, Karpenter: w.karpenter, OpenAWS: w.openAWS}
	w.node("a", "")
	w.node("b", "")
	w.daemonSet("eks-pod-identity-agent", "tolerations: [{operator: Exists}]")
	w.daemonSet("aws-node", "tolerations: [{operator: Exists}], "+hostPath("/etc/cni/net.d"))
	return w
}

func (w *world) openAWS(ctx context.Context, region string) (*api.Inspector, error) {
	if region == "" {
		region = w.Region()
	}
	return api.NewInspector(ctx, aws.Config{
		Region: region, BaseEndpoint: new(w.Endpoint()), HTTPClient: w.HTTPClient(),
		Credentials: credentials.NewStaticCredentialsProvider(awssim.OperatorKey, "simulated", ""),
	})
}

func parse[T any](format string, args ...any) *T {
	object := new(T)
	if err := yaml.Unmarshal(fmt.Appendf(nil, format, args...), object); err != nil {
		panic(err)
	}
	return object
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) add(object runtime.Object) { w.must(w.kube.Tracker().Add(object)) }

func (w *world) remove(resource, namespace, name string) {
	group := corev1.SchemeGroupVersion
	if resource == "daemonsets" {
		group = appsv1.SchemeGroupVersion
	}
	w.must(w.kube.Tracker().Delete(group.WithResource(resource), namespace, name))
}

func (w *world) node(name, spec string, labels ...string) {
	w.add(parse[corev1.Node](`{metadata: {name: %s, labels: {kubernetes.io/os: linux, %s}}, spec: {%s},
 status: {allocatable: {cpu: 2, memory: 4Gi, pods: 20}, conditions: [{type: Ready, status: "True"}]}}`, name, strings.Join(labels, ","), spec))
}

func (w *world) noNodes() {
	w.remove("nodes", "", "a")
	w.remove("nodes", "", "b")
}

func hostPath(path string) string { return "volumes: [{name: v, hostPath: {path: " + path + "}}]" }

func (w *world) daemonSet(name, podSpec string) {
	w.add(parse[appsv1.DaemonSet](`{metadata: {name: %s, namespace: kube-system}, spec: {template: {spec: {%s}}}}`, name, podSpec))
}

func (w *world) configMap(name, key, value string) {
	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}, Data: map[string]string{key: value}})
}

func deployment(namespace, name, account string, env ...string) *appsv1.Deployment {
	d := parse[appsv1.Deployment](`{metadata: {namespace: %s, name: %s}, spec: {replicas: 2, template: {metadata: {labels: {app: %[2]s}},
 spec: {serviceAccountName: %[3]s, containers: [{name: controller}]}}}}`, namespace, name, account)
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		d.Spec.Template.Spec.Containers[0].Env = append(d.Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: name, Value: value})
	}
	return d
}

func ours(env ...string) *appsv1.Deployment {
	return deployment("kube-system", "autoscaler", "karpenter-scheduler", append([]string{"PROVISION_FOR_SCHEDULERS=*", "INTERRUPTION_QUEUE=sandbox"}, env...)...)
}

func karpenter(env ...string) *appsv1.Deployment {
	return deployment("karpenter", "karpenter", "karpenter", append([]string{"KARPENTER_SERVICE=karpenter", "CLUSTER_NAME=sandbox", "INTERRUPTION_QUEUE=sandbox",
		"FEATURE_GATES=ReservedCapacity=true"}, env...)...)
}

// lease is Karpenter's, as its holder renewed it some time ago.
func (w *world) lease(holder string, ago time.Duration) {
	w.add(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "karpenter-leader-election"}, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: &holder, LeaseDurationSeconds: new(int32(30)), RenewTime: &metav1.MicroTime{Time: time.Now().Add(-ago)},
	}})
}

const ourHolder = "karpenter-scheduler:kube-system/karpenter-scheduler"

// class adds the class "default", whose fields those given replace.
func (w *world) class(fields string) {
	class := parse[awsv1.EC2NodeClass](`{metadata: {name: default}, spec: {%s}}`, fields)
	usual := parse[awsv1.EC2NodeClassSpec](`{amiSelectorTerms: [{alias: al2023@latest}],
 subnetSelectorTerms: [{tags: {karpenter.sh/discovery: sandbox}}], securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: sandbox}}]}`)
	spec := &class.Spec
	if spec.Role+spec.InstanceProfile == "" {
		spec.Role = nodeRole
	}
	if spec.AMISelectorTerms == nil {
		spec.AMISelectorTerms = usual.AMISelectorTerms
	}
	if spec.SubnetSelectorTerms == nil {
		spec.SubnetSelectorTerms = usual.SubnetSelectorTerms
	}
	if spec.SecurityGroupSelectorTerms == nil {
		spec.SecurityGroupSelectorTerms = usual.SecurityGroupSelectorTerms
	}
	_, err := w.karpenter.AWSV1().EC2NodeClasses().Create(w.t.Context(), class, metav1.CreateOptions{})
	w.must(err)
}

// pool adds a pool of the class "default", and that class if there is none.
func (w *world) pool(name, templateSpec, spec string) {
	if _, err := w.karpenter.AWSV1().EC2NodeClasses().Get(w.t.Context(), "default", metav1.GetOptions{}); err != nil {
		w.class("")
	}
	if !strings.Contains(templateSpec, "nodeClassRef") {
		templateSpec = "nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}, " + templateSpec
	}
	w.must(w.karpenter.Tracker().Add(parse[karpv1.NodePool](`{metadata: {name: %s}, spec: {template: {spec: {%s}}, %s}}`, name, templateSpec, spec)))
}

// failReads has the API server answer every read of these resources with an error.
func (w *world) failReads(answer func(clienttesting.Action) error, resources ...string) {
	for _, resource := range resources {
		react := func(a clienttesting.Action) (bool, runtime.Object, error) { return true, nil, answer(a) }
		w.kube.PrependReactor("*", resource, react)
		w.karpenter.PrependReactor("*", resource, react)
	}
}

func forbidden(a clienttesting.Action) error {
	return apierrors.NewForbidden(a.GetResource().GroupResource(), "", errors.New("no role allows it"))
}

func notServed(a clienttesting.Action) error {
	return apierrors.NewNotFound(a.GetResource().GroupResource(), "")
}

func (w *world) operatorLacks(actions ...string) {
	w.EditSetup(func(s *awssim.Setup) { s.OperatorLacks = actions })
}

// release stands in for the rules of the real binary, which its own tests cover.
var release = check.Release{
	Supports: func(info *version.Info) (string, error) {
		switch info.Minor {
		case "20":
			return "", errors.New("too old")
		case "99":
			return "newer", nil
		}
		return "", nil
	},
	Refuses: func(settings map[string]string) []string {
		if settings["legacy-node-repair"] == "true" {
			return []string{"LEGACY_NODE_REPAIR is refused"}
		}
		return nil
	},
}

var readAction = regexp.MustCompile(`:(Describe|Get|List|SimulatePrincipalPolicy$|TestEventPattern$)`)

// check fails the test if anything but a read reaches the cluster or AWS, or if a line lacks its remedy.
func (w *world) check() *check.Report {
	w.t.Helper()
	w.karpenter.ClearActions()
	facts, _, err := w.Read(w.t.Context())
	w.must(err)
	for _, action := range slices.Concat(w.kube.Actions(), w.karpenter.Actions()) {
		if verb := action.GetVerb(); verb != "get" && verb != "list" {
			w.t.Errorf("the cluster was asked to %s %s", verb, action.GetResource())
		}
	}
	for action := range w.Calls() {
		if !readAction.MatchString(action) {
			w.t.Errorf("AWS was asked to %s", action)
		}
	}
	report := check.Judge(facts, release)
	for _, line := range report.Lines {
		if line.Message == "" || (line.Remedy == "") != (line.Status == check.Passed) {
			w.t.Errorf("a line needs a message, and a remedy unless it has passed: %+v", line)
		}
	}
	return report
}

// expect takes each line as "check status fragment", where the fragment is in its subject, message or remedy.
// All other lines must pass. After "*" in place of a check, the others may also be of that status.
func expect(t *testing.T, lines []check.Line, wanted ...string) {
	t.Helper()
	unexpected := slices.Clone(lines)
	for _, want := range wanted {
		id, rest, _ := strings.Cut(want, " ")
		status, fragment, _ := strings.Cut(rest, " ")
		matches := func(line check.Line) bool {
			return (id == "*" || string(line.Check) == id) && string(line.Status) == status && strings.Contains(line.Subject+": "+line.Message+" "+line.Remedy, fragment)
		}
		if unexpected = slices.DeleteFunc(unexpected, matches); !slices.ContainsFunc(lines, matches) {
			t.Errorf("no line is: %s", want)
		}
	}
	for _, line := range unexpected {
		if line.Status != check.Passed {
			t.Errorf("unexpected: %+v", line)
		}
	}
	if t.Failed() {
		t.Log("\n" + (&check.Report{Lines: lines}).Text())
	}
}

// story changes a sound world, and lists the lines that then matter.
type story struct {
	name   string
	change func(*world)
	want   []string
}

func tell(t *testing.T, stories []story) {
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			s.change(w)
			expect(t, w.check().Lines, s.want...)
		})
	}
}

func setup(edit func(*world, *awssim.Setup)) func(*world) {
	return func(w *world) { w.EditSetup(func(s *awssim.Setup) { edit(w, s) }) }
}

func lacking(actions ...string) func(*world) { return func(w *world) { w.operatorLacks(actions...) } }

func forbidding(resources ...string) func(*world) {
	return func(w *world) { w.failReads(forbidden, resources...) }
}

func all(changes ...func(*world)) func(*world) {
	return func(w *world) {
		for _, change := range changes {
			change(w)
		}
	}
}
