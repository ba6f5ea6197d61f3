package install

import (
	"debug/elf"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

const testVersion = "v1.2.3"

// useBinaries does what the README tells a newcomer to.
func useBinaries(t *testing.T, dir, bin string) {
	t.Helper()
	product := filepath.Join(bin, "karpenter-scheduler")
	wantIn(t, "the plan", run(t, dir, product, "plan", "-f", "manifests/examples", "-o", "json"), `"instanceType"`)
	run(t, t.TempDir(), filepath.Join(bin, "sandbox"), "demo")
}

func TestReleaseWorksAwayFromTheCheckout(t *testing.T) {
	const repository = "registry.example.com:5000/team/karpenter-scheduler"
	dist, elsewhere := t.TempDir(), t.TempDir()
	run(t, root, "make", "release", "VERSION="+testVersion, "DIST="+dist, "IMAGE="+repository)
	name := strings.Join([]string{"karpenter-scheduler", testVersion, runtime.GOOS, runtime.GOARCH}, "-")
	archive, packedChart, image := name+".tar.gz", "karpenter-scheduler-1.2.3.tgz", "karpenter-scheduler-"+testVersion+"-image.tar"
	wantIn(t, "the checksums", run(t, dist, "sha256sum", "--check", "SHA256SUMS"), archive, packedChart, image)

	run(t, elsewhere, "tar", "-xzf", filepath.Join(dist, archive))
	unpacked := filepath.Join(elsewhere, name)
	useBinaries(t, unpacked, unpacked)
	wantIn(t, "version", run(t, unpacked, "./kubectl-karpenter", "version"), testVersion, "Kubernetes v1.")
	for _, packed := range []string{filepath.Join(dist, packedChart), filepath.Join(unpacked, chart)} {
		wantIn(t, packed, must(helm("", "template", releaseName, packed, "--kube-version=1.34.0", "--set=settings.clusterName=prod"))(t),
			repository+":"+testVersion, "nodepools.karpenter.sh", "karpenter-scheduler-provisioner")
	}

	buildah := newImageStore(t).buildah
	instance := buildah("from", "--quiet", "oci-archive:"+filepath.Join(dist, image))
	wantIn(t, "the image's settings", buildah("inspect", "--format={{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}} {{.OCIv1.Config.Labels}}", instance),
		"65532:65532 [/karpenter-scheduler]", "image.version:"+testVersion)
	wantIn(t, "the CA bundle", string(must(os.ReadFile(filepath.Join(buildah("mount", instance), "etc/ssl/certs/ca-certificates.crt")))(t)), "BEGIN CERTIFICATE")
	wantIn(t, "the image's version", buildah("run", "--isolation=chroot", instance, "--", "/karpenter-scheduler", "version"), testVersion)
}

func TestReleaseRefusesBadArgumentsBeforeItCompiles(t *testing.T) {
	for argument, want := range map[string]string{
		"VERSION=latest":          "a version such as v1.2.3",
		"IMAGE=example.com/a:v1":  "without a tag",
		"PLATFORMS=amd64":         "not a platform of Go's",
		"CA_BUNDLE=/no/such/file": "certificate authorities",
	} {
		if _, err := try(root, "make", "release", "DIST="+t.TempDir(), argument); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", argument, err, want)
		}
	}
}

func TestACopyOfTheChartsFolderRendersAlike(t *testing.T) {
	elsewhere := t.TempDir()
	run(t, root, "cp", "-RP", chart, elsewhere)
	values := []string{"--kube-version=1.36.0", requiredValues, "--set=admissionPolicy.enabled=true,dashboards.enabled=true,prometheusRule.enabled=true,crds.podGroup=true"}
	copied := must(helm("", append([]string{"template", releaseName, filepath.Join(elsewhere, "chart"), "--namespace=kube-system"}, values...)...))(t)
	wantIn(t, "the copy", copied, "podgroups.scheduling.x-k8s.io", "MutatingAdmissionPolicyBinding", "karpenter-scheduler-cost.json", "alert: ")
	if copied != must(render(values...))(t) {
		t.Error("the copy renders differently")
	}
}

// imageStore keeps a test's images out of the user's store.
type imageStore struct {
	t   *testing.T
	dir string
}

func newImageStore(t *testing.T) imageStore { return imageStore{t, t.TempDir()} }

func (s imageStore) flags() []string {
	return []string{"--storage-driver=vfs", "--root=" + filepath.Join(s.dir, "root"), "--runroot=" + filepath.Join(s.dir, "run")}
}

func (s imageStore) buildah(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(run(s.t, root, "env", slices.Concat([]string{"TMPDIR=" + s.dir, "buildah"}, s.flags(), args)...))
}

func TestCloneInstalls(t *testing.T) {
	clone, bin := t.TempDir(), t.TempDir()
	run(t, root, "git", "clone", "--quiet", "--depth=1", (&url.URL{Scheme: "file", Path: root}).String(), clone)
	run(t, clone, "make", "build", "install", "BINDIR="+bin)
	useBinaries(t, clone, filepath.Join(clone, "bin"))

	installed := filepath.Join(bin, "karpenter-scheduler")
	wantIn(t, "--version", run(t, bin, "./kubectl-karpenter", "--version"), strings.TrimSpace(run(t, clone, "git", "rev-parse", "--short=12", "HEAD")))
	wantIn(t, "--help", run(t, bin, installed, "--help"), "plan", "completion", "--cluster-name", "help scheduler-flags")
	wantIn(t, "help scheduler-flags", run(t, bin, installed, "help", "scheduler-flags"), "--leader-elect")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		wantIn(t, shell+"'s completion", run(t, bin, installed, "completion", shell), "__complete")
	}
	for words, want := range map[string]string{"pl": "plan", "--cluster-n": "--cluster-name", "--log-level ": "debug", "--preference-policy ": "Ignore", "plan -o ": "json"} {
		wantIn(t, "the completion of "+words, run(t, bin, installed, append([]string{"__complete"}, strings.Split(words, " ")...)...), want)
	}
}

// TestImageRunsAsThePod builds both stages, and runs the result as the chart's pod would be run: as its
// user, on its files, with no kubeconfig. This machine's Go stands in for the golang image, so nothing is pulled.
func TestImageRunsAsThePod(t *testing.T) {
	store := newImageStore(t)
	buildah := store.buildah
	mounts := standInForGoImage(t, buildah)
	buildah(slices.Concat([]string{"bud", "--isolation=chroot", "--pull-never", "--tag=localhost/product",
		"--build-arg=GO_IMAGE=localhost/go", "--build-arg=VERSION=" + testVersion}, mounts, []string{"."})...)

	wantIn(t, "the image's settings", buildah("inspect", "--type=image", "--format={{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}", "localhost/product"),
		"65532:65532 [/karpenter-scheduler]")
	instance := buildah("from", "--pull-never", "localhost/product")
	files := buildah("mount", instance)
	wantIn(t, "the CA bundle", string(must(os.ReadFile(filepath.Join(files, "etc/ssl/certs/ca-certificates.crt")))(t)), "BEGIN CERTIFICATE")
	binary := must(elf.Open(filepath.Join(files, "karpenter-scheduler")))(t)
	if binary.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	check(t, binary.Close())
	wantIn(t, "--version", buildah("run", "--isolation=chroot", instance, "--", "/karpenter-scheduler", "--version"), testVersion)

	r := prepare(t)
	c, server := r.containerOf(r.install()[0]), must(url.Parse(r.ControlPlane.URL()))(t)
	args := slices.Concat(store.flags(), []string{"run", "--isolation=chroot"})
	for _, variable := range append(c.env, "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port()) {
		args = append(args, "--env="+variable)
	}
	for inside, outside := range c.mounts {
		check(t, os.Chmod(outside, 0o755))
		args = append(args, "--volume="+outside+":"+inside+":ro")
	}
	c.awaitProbes(t, start(t, process.Spec{
		Name: "the container", Path: must(exec.LookPath("buildah"))(t), Log: c.log, Env: []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + store.dir},
		Args: slices.Concat(args, []string{instance, "--", "/karpenter-scheduler"}, c.args),
	}))
	r.Pool()
	r.Deploy("web", 2, harness.CPU("1"))
	r.AwaitRunning("web", 2)
	wantIn(t, "the secure port", must(get("https://"+c.secure+"/metrics", r.Config.BearerToken))(t), `version="`+testVersion+`"`)
}

// standInForGoImage makes localhost/go, and returns the mounts that give it this machine's programs and Go's caches.
func standInForGoImage(t *testing.T, buildah func(...string) string) (mounts []string) {
	paths := strings.Split(strings.TrimSpace(run(t, root, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE")), "\n")
	base := buildah("from", "scratch")
	files := buildah("mount", base)
	for _, name := range []string{"bin", "lib", "lib64"} {
		check(t, os.Symlink("usr/"+name, filepath.Join(files, name)))
	}
	check(t, os.Mkdir(filepath.Join(files, "tmp"), 0o777))
	const bundle = "/etc/ssl/certs/ca-certificates.crt"
	buildah("copy", base, bundle, bundle)
	buildah("config", "--env=PATH=/host/go/bin:/usr/bin", "--env=GOMODCACHE=/host/modules", "--env=GOCACHE=/host/cache", "--env=GOPROXY=off", base)
	buildah("commit", "--quiet", base, "localhost/go")
	return []string{"--volume=/usr:/usr:ro", "--volume=" + paths[0] + ":/host/go:ro", "--volume=" + paths[1] + ":/host/modules:ro", "--volume=" + paths[2] + ":/host/cache"}
}
