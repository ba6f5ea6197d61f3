// Package harness gives end-to-end tests one shared sandbox, and a corner of it each.
//
//	func TestFirstNode(t *testing.T) {
//		env := harness.Parallel(t)
//		env.Pool(harness.Types("m6i.xlarge"))
//		env.Deploy("web", 3, harness.CPU("1"))
//		env.AwaitRunning("web", 3)
//		env.ExpectLaunches(1)
//	}
//
// A test's pools label their nodes with its name and its pods select that label, so tests cannot
// use each other's nodes. They do share the product and the simulated AWS: a test that restarts
// the one, or sells out a type that other tests may buy, is Serial. So is one with dozens of nodes,
// whose requests would starve the others.
//
// Any test fails if the safety watcher sees a violation, if a kubelet rejects one of its pods, if
// the product exits by itself, or if its nodes and instances stay once its pools are deleted.
package harness

import (
	"context"
	"fmt"
	"hash/fnv"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// Label is on the nodes of a test's pools and in the node selector of its pods. Its value is Env.Name.
const Label = "e2e.karpenter-scheduler/test"

// Patience bounds a wait, unless the cluster is still at work by then.
const Patience = 2 * time.Minute

const (
	pollInterval = 50 * time.Millisecond
	// On a starved machine a wait goes on, up to maxWait, until nothing has changed for stillness.
	stillness, maxWait = 20 * time.Second, 3 * Patience
)

// Env is one test's corner of the shared sandbox.
type Env struct {
	*cluster
	T testing.TB
	// Ctx lasts through the test's cleanup.
	Ctx context.Context
	// Name is the test's namespace, the name of its first pool and class, and the prefix of any others.
	Name string

	serial, productChanged bool
	rejectionsAllowed      bool
	earlierExits           int
	applied                []string
}

// Parallel gives a test its environment, and runs it alongside the other parallel tests.
func Parallel(t *testing.T) *Env {
	t.Helper()
	t.Parallel()
	return newEnv(t, false)
}

// Serial gives a test its environment, and the cluster to itself: there are no nodes, and it may
// crash or restart the product, which is put back afterwards. Serial tests add up, so keep them few.
func Serial(t testing.TB) *Env {
	t.Helper()
	return newEnv(t, true)
}

func newEnv(t testing.TB, serial bool) *Env {
	t.Helper()
	c, err := shared()
	if err != nil {
		t.Fatalf("starting the sandbox: %v", err)
	}
	e := &Env{cluster: c, T: t, Ctx: context.WithoutCancel(t.Context()), Name: uniqueName(t.Name()), serial: serial}
	e.earlierExits = len(e.productExits())
	_, err = e.Kube.CoreV1().Namespaces().Create(e.Ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Name}}, metav1.CreateOptions{})
	e.Must(err)
	// Cleanups run last to first, each even if an earlier one has failed the test.
	t.Cleanup(e.tearDown)
	t.Cleanup(e.judge)
	e.Await("the namespace's service account", func() bool {
		_, err := e.Kube.CoreV1().ServiceAccounts(e.Name).Get(e.Ctx, "default", metav1.GetOptions{})
		return err == nil
	})
	return e
}

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
	usedNames sync.Map
)

// uniqueName ends in a hash, so that no test's name is a prefix of another's.
func uniqueName(test string) string {
	words := strings.ToLower(wordStart.ReplaceAllString(strings.TrimPrefix(test, "Test"), "$1-$2"))
	words = notInName.ReplaceAllString(words, "-")
	words = strings.Trim(words[:min(len(words), 24)], "-")
	for run := 0; ; run++ {
		hash := fnv.New32a()
		_, _ = fmt.Fprint(hash, test, run)
		name := fmt.Sprintf("%s-%04x", words, hash.Sum32()&0xffff)
		if _, used := usedNames.LoadOrStore(name, true); !used {
			return name
		}
	}
}

func (e *Env) owns(name string) bool { return name == e.Name || strings.HasPrefix(name, e.Name+"-") }

// Must ends the test if there is an error.
func (e *Env) Must(err error) {
	e.T.Helper()
	if err != nil {
		e.T.Fatal(err)
	}
}

// Await waits until the condition holds.
func (e *Env) Await(what string, holds func() bool) {
	e.T.Helper()
	start, changed, last := time.Now(), time.Now(), e.version()
	for ; !holds(); e.pause() {
		if current := e.version(); current != last {
			changed, last = time.Now(), current
		}
		if waited := time.Since(start); waited > maxWait || waited > Patience && time.Since(changed) > stillness {
			e.T.Fatalf("waited %s for %s", waited.Round(time.Second), what)
		}
	}
}

// version changes with any pod, claim or event.
func (c *cluster) version() [3]string {
	core := c.Informers.Core().V1()
	return [3]string{
		core.Pods().Informer().LastSyncResourceVersion(), core.Events().Informer().LastSyncResourceVersion(),
		c.KarpenterInformers.Karpenter().V1().NodeClaims().Informer().LastSyncResourceVersion(),
	}
}

// Holds checks that something stays true for a while. Prefer awaiting a sign that the product has
// had its chance to do the wrong thing, such as an event.
func (e *Env) Holds(what string, duration time.Duration, holds func() bool) {
	e.T.Helper()
	for start := time.Now(); ; e.pause() {
		if !holds() {
			e.T.Fatalf("no longer true after %s: %s", time.Since(start).Round(time.Millisecond), what)
		}
		if time.Since(start) > duration {
			return
		}
	}
}

func (e *Env) pause() {
	e.T.Helper()
	select {
	case <-e.Done():
		e.T.Fatalf("the sandbox failed: %v", e.Err())
	case <-time.After(pollInterval):
	}
}

// AllowRejections lets the test pass although kubelets reject its pods.
func (e *Env) AllowRejections() { e.rejectionsAllowed = true }

// AllowExit waits until the product has exited by itself once, and lets the test pass all the same.
func (e *Env) AllowExit() {
	e.T.Helper()
	e.Await("the product to exit", func() bool { return len(e.productExits()) > e.earlierExits })
	e.earlierExits++
}

func (e *Env) productExits() []error {
	var exits []error
	for _, replica := range e.Replicas() {
		exits = append(exits, replica.Exits()...)
	}
	return exits
}

func (e *Env) mustBeSerial(action string) {
	e.T.Helper()
	if !e.serial {
		e.T.Fatalf("only a harness.Serial test may %s", action)
	}
}

func withUsualFlags(options sandbox.ProductOptions) sandbox.ProductOptions {
	options.Flags = append(append([]string{}, usualFlags...), options.Flags...)
	return options
}
