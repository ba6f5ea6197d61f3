package install

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

const (
	chart       = "manifests/chart"
	releaseName = "karpenter-scheduler"
	// requiredValues are those without which the chart does not render.
	requiredValues = "--set=controller.image.repository=karpenter-scheduler,settings.clusterName=" + sandbox.ClusterName
)

// helm runs against the API server of the kubeconfig, and never against the user's own.
func helm(kubeconfig string, args ...string) (string, error) {
	return try(root, filepath.Join(root, "tools", "helm.sh"), append(args, "--kubeconfig", cmp.Or(kubeconfig, os.DevNull))...)
}

// release is the chart, installed in the sandbox in place of the sandbox's own product and roles.
type release struct {
	*harness.Env
	namespace string
	// hosts are the nodes that no pool owns.
	hosts []string
}

// prepare leaves a cluster as a user has it: two nodes, a namespace that admits only restricted pods, and no product.
func prepare(t *testing.T) *release {
	r := &release{Env: harness.Serial(t)}
	r.namespace = r.Name + "-system"
	r.StopProduct()
	for _, name := range roleFiles(t, "*.yaml", "optional/*.yaml") {
		for _, path := range must(r.Apply(r.Ctx, "", must(os.ReadFile(name))(t)))(t) {
			// The account stays, so that the token of the sandbox's own product does.
			if !strings.Contains(path, "/serviceaccounts/") {
				r.Must(r.Kube.Discovery().RESTClient().Delete().AbsPath(path).Do(r.Ctx).Error())
			}
		}
	}
	t.Cleanup(func() { r.Must(r.ApplyRoles(r.Ctx)) })
	must(r.Kube.CoreV1().Namespaces().Create(r.Ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: r.namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))(t)

	for _, zone := range r.Catalog.Zones[:2] {
		instance := must(r.LaunchNode(awssim.Instance{Type: "m6i.large", Zone: zone, CapacityType: offering.OnDemand}, nil, nil))(t)
		r.hosts = append(r.hosts, instance.PrivateDNSName)
		t.Cleanup(func() { r.Must(r.AWS.Terminate(instance.ID)) })
	}
	r.Await("the two nodes", func() bool { return r.GetNode(r.hosts[0]) != nil && r.GetNode(r.hosts[1]) != nil })
	return r
}

func (r *release) helm(args ...string) {
	r.T.Helper()
	must(helm(r.Dir.Kubeconfig(), append(args, "--namespace", r.namespace)...))(r.T)
}

// install returns the release's pods once they run, as `kubectl logs -l` would find them.
func (r *release) install(values ...string) (pods []*corev1.Pod) {
	r.T.Helper()
	r.helm(append([]string{"install", releaseName, chart, requiredValues}, values...)...)
	r.T.Cleanup(func() { r.helm("uninstall", releaseName, "--ignore-not-found") })
	r.Await("two running replicas", func() bool {
		pods = must(r.Informers.Core().V1().Pods().Lister().Pods(r.namespace).List(labels.SelectorFromSet(labels.Set{"app.kubernetes.io/name": "karpenter"})))(r.T)
		return len(pods) == 2 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	})
	if a, b := pods[0].Spec.NodeName, pods[1].Spec.NodeName; a == b || !slices.Contains(r.hosts, a) || !slices.Contains(r.hosts, b) {
		r.T.Fatalf("the replicas run on %s and %s, want one on each of %q", a, b, r.hosts)
	}
	return pods
}

// container is what a kubelet would give a pod's first container, with ports that are free here.
type container struct {
	args, env []string
	// mounts maps the container's folders to ours.
	mounts                      map[string]string
	token, log                  string
	metrics, health, secure     string
	livenessPath, readinessPath string
}

func (r *release) containerOf(pod *corev1.Pod) *container {
	t, spec := r.T, pod.Spec.Containers[0]
	c := &container{
		args: append(slices.Clone(spec.Args), "--bind-address="+process.Loopback), env: append(r.AWS.Env(), "AWS_ENDPOINT_URL="+r.AWSEndpoint()),
		mounts: map[string]string{}, log: filepath.Join(t.TempDir(), "log"),
		token:        must(r.ControlPlane.ServiceAccountToken(r.Ctx, pod.Namespace, pod.Spec.ServiceAccountName))(t),
		livenessPath: spec.LivenessProbe.HTTPGet.Path, readinessPath: spec.ReadinessProbe.HTTPGet.Path,
	}
	if !slices.Contains(spec.Args, "--health-probe-port="+spec.ReadinessProbe.HTTPGet.Port.String()) {
		t.Errorf("the probes ask port %s, which the arguments %q do not open", &spec.ReadinessProbe.HTTPGet.Port, spec.Args)
	}
	for flag, address := range map[string]*string{"metrics-port": &c.metrics, "health-probe-port": &c.health, "secure-port": &c.secure} {
		port := must(process.FreePort())(t)
		*address, c.args = process.Address(port), append(c.args, fmt.Sprintf("--%s=%d", flag, port))
	}
	for _, variable := range spec.Env {
		if from := variable.ValueFrom; from != nil && from.ResourceFieldRef.Resource == "limits.memory" {
			variable.Value = strconv.FormatInt(spec.Resources.Limits.Memory().Value(), 10)
		}
		c.env = append(c.env, variable.Name+"="+variable.Value)
	}
	for _, mount := range spec.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		var files map[string]string
		switch {
		case volume.ConfigMap != nil:
			files = must(r.Kube.CoreV1().ConfigMaps(pod.Namespace).Get(r.Ctx, volume.ConfigMap.Name, metav1.GetOptions{}))(t).Data
		case volume.Projected != nil:
			files = map[string]string{"token": c.token, "ca.crt": string(r.ControlPlane.CA()), "namespace": pod.Namespace}
		}
		c.mounts[mount.MountPath] = t.TempDir()
		for name, content := range files {
			check(t, os.WriteFile(filepath.Join(c.mounts[mount.MountPath], name), []byte(content), 0o644))
		}
	}
	return c
}

// run runs a pod's container as a plain process, and waits until its probes pass.
func (r *release) run(pod *corev1.Pod) (*container, *process.Process) {
	r.T.Helper()
	c, kubeconfig := r.containerOf(pod), filepath.Join(r.T.TempDir(), "kubeconfig")
	r.Must(r.ControlPlane.WriteKubeconfig(kubeconfig, c.token))
	for i := range c.args {
		for inside, outside := range c.mounts {
			c.args[i] = strings.Replace(c.args[i], "="+inside+"/", "="+outside+"/", 1)
		}
	}
	c.args = append(c.args, "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)
	child := start(r.T, process.Spec{Name: pod.Name, Path: harness.Binary(r.T, sandbox.ProductName), Args: c.args, Env: c.env, Log: c.log})
	c.awaitProbes(r.T, child)
	return c, child
}

func (c *container) awaitProbes(t testing.TB, child *process.Process) {
	t.Helper()
	for _, path := range []string{c.livenessPath, c.readinessPath} {
		awaitPage(t, child, "http://"+c.health+path)
	}
}

func awaitPage(t testing.TB, server *process.Process, url string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	check(t, server.Await(ctx, func(context.Context) error { _, err := get(url, ""); return err }))
}

// The secure port makes its own certificate, so there is nothing to verify it by.
var client = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func get(url, token string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}
