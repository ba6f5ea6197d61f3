package harness

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

// BootTime is how long a node takes from launch to Ready, unless a test says otherwise.
const BootTime = time.Second

const (
	// Tests mostly wait, so far more of them can run at once than there are cores.
	parallelTests = "12"
	startPatience = 5 * time.Minute
)

// usualFlags are given to the product in every test, ahead of the test's own.
var usualFlags = []string{"--v=2", "--surge", "--feature-gates=CapacityBuffer=true,NodeOverlay=true,StaticCapacity=true"}

// cluster is the sandbox that all tests share.
type cluster struct {
	*sandbox.Sandbox
	// Safety holds the violations that no test has taken yet.
	Safety *safety.Watcher
}

var (
	started *cluster
	shared  = sync.OnceValues(start)
)

// Main runs a package's tests. The first test that needs the sandbox starts it, and Main closes it.
func Main(m *testing.M) int {
	if err := flag.Set("test.parallel", parallelTests); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	code := m.Run()
	if started == nil {
		return code
	}
	for _, violation := range started.Safety.Take(func(string) bool { return true }) {
		fmt.Fprintln(os.Stderr, "FAIL: outside any test, the safety watcher saw:", violation)
		code = 1
	}
	started.Close()
	if code != 0 {
		fmt.Fprintln(os.Stderr, "The sandbox's logs are in", started.Dir.Logs())
		return code
	}
	_ = os.RemoveAll(string(started.Dir))
	return 0
}

func start() (*cluster, error) {
	bin, err := built()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "e2e-")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startPatience)
	defer cancel()
	s, err := sandbox.Start(ctx, sandbox.Options{
		Dir:           dir,
		SandboxBinary: filepath.Join(bin, "sandbox"),
		ProductBinary: filepath.Join(bin, sandbox.ProductName),
		Behaviour:     kubelet.Behaviour{BootTime: BootTime},
		Product:       sandbox.ProductOptions{Flags: usualFlags},
	})
	if err != nil {
		return nil, err
	}
	watcher, err := safety.Watch(ctx, s)
	if err != nil {
		s.Close()
		return nil, err
	}
	started = &cluster{Sandbox: s, Safety: watcher}
	return started, nil
}

// Binary returns the path of "karpenter-scheduler" or "sandbox", built from the current source.
func Binary(t testing.TB, name string) string {
	t.Helper()
	bin, err := built()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(bin, name)
}

// built brings the binaries up to date, which takes a moment if they are, and returns their folder.
// `make test-race` brings its own.
var built = sync.OnceValues(func() (string, error) {
	if bin := os.Getenv("PREBUILT_BIN"); bin != "" {
		return bin, nil
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	// `go test` reuses a result until something that the test looked at changes.
	for _, folder := range []string{"cmd", "manifests", "pkg", "plugin", "provisioner", "test/sandbox"} {
		_ = filepath.WalkDir(filepath.Join(root, folder), func(string, fs.DirEntry, error) error { return nil })
	}
	bin := filepath.Join(root, "bin", "e2e")
	if err := os.MkdirAll(bin, 0o750); err != nil {
		return "", err
	}
	// The tests of several packages may get here at once.
	lock, err := os.Open(bin)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", bin+"/", "./cmd/"+sandbox.ProductName, "./cmd/sandbox")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the binaries: %w\n%s", err, output)
	}
	return bin, nil
})
