package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

const (
	restartDelay = time.Second
	stopGrace    = 10 * time.Second
)

// ProductOptions says how the product is run.
type ProductOptions struct {
	// ReplaceDefault runs the product as the cluster's only scheduler, with the shipped configuration for that.
	ReplaceDefault bool
	// Config, if set, is the text of the KubeSchedulerConfiguration to use.
	Config string
	// Flags follow the sandbox's own, and Env adds NAME=value pairs.
	Flags, Env []string
	// Binary, if set, is run in place of the sandbox's ProductBinary.
	Binary string
}

// Replica is one supervised process of the product. Like a pod's container, it is restarted when it ends.
type Replica struct {
	group                 *process.Group
	spec                  process.Spec
	metricsURL, healthURL string

	mu      sync.Mutex
	current *process.Process
	retired bool
	exits   []error
}

// Product is the replica that Start or RestartProduct started last.
func (s *Sandbox) Product() *Replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.product
}

// Replicas lists every replica that was ever started.
func (s *Sandbox) Replicas() []*Replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.replicas)
}

// RestartProduct stops every replica and starts a new one. It stops or starts the stock scheduler
// as the mode demands.
func (s *Sandbox) RestartProduct(ctx context.Context, options ProductOptions) error {
	for _, replica := range s.Replicas() {
		replica.Stop()
	}
	setMode := s.ControlPlane.StartScheduler
	if options.ReplaceDefault {
		setMode = s.ControlPlane.StopScheduler
	}
	if err := setMode(ctx); err != nil {
		return err
	}
	replica, err := s.startReplica(ctx, ProductName, options)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.product = replica
	return nil
}

// AddReplica starts a further replica and waits until it is ready. It leaves the stock scheduler as it is.
func (s *Sandbox) AddReplica(ctx context.Context, options ProductOptions) (*Replica, error) {
	return s.startReplica(ctx, fmt.Sprintf("%s-%d", ProductName, len(s.Replicas())+1), options)
}

func (s *Sandbox) startReplica(ctx context.Context, name string, options ProductOptions) (*Replica, error) {
	securePort, errSecure := process.FreePort()
	metricsPort, errMetrics := process.FreePort()
	healthPort, errHealth := process.FreePort()
	configFlags, errConfig := s.writeProductConfig(name, options)
	if err := errors.Join(errSecure, errMetrics, errHealth, errConfig); err != nil {
		return nil, err
	}
	r := &Replica{
		group:      s.group,
		metricsURL: "http://" + process.Address(metricsPort) + "/metrics",
		healthURL:  "http://" + process.Address(healthPort) + "/readyz",
		spec: process.Spec{
			Name: name, Path: cmp.Or(options.Binary, s.options.ProductBinary), Log: s.Dir.Log(name),
			// A race in a build that detects them would otherwise be a line in a log that nobody reads.
			Env: slices.Concat(s.awsEnvironment(), []string{"GORACE=halt_on_error=1"}, options.Env),
			Args: slices.Concat([]string{
				"--kubeconfig", s.Dir.productKubeconfig(),
				"--cluster-name", ClusterName,
				"--interruption-queue", QueueName,
				"--bind-address", process.Loopback,
				"--secure-port", strconv.Itoa(securePort),
				"--metrics-port", strconv.Itoa(metricsPort),
				"--health-probe-port", strconv.Itoa(healthPort),
			}, configFlags, options.Flags),
		},
	}
	first, err := r.group.Start(r.spec)
	if err != nil {
		return nil, err
	}
	if err := first.Await(ctx, r.probe); err != nil {
		first.Kill()
		return nil, err
	}
	r.current = first
	go r.supervise(first)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas = append(s.replicas, r)
	return r, nil
}

func (s *Sandbox) writeProductConfig(name string, options ProductOptions) (flags []string, err error) {
	config := []byte(options.Config)
	if options.Config == "" {
		if !options.ReplaceDefault {
			return nil, nil
		}
		if config, err = manifests.Config.ReadFile("config/replacement.yaml"); err != nil {
			return nil, err
		}
	}
	path := filepath.Join(s.Dir.state(), name+".yaml")
	return []string{"--config", path}, os.WriteFile(path, config, 0o600)
}

// supervise restarts the replica if this process ends while it is still the current one.
func (r *Replica) supervise(child *process.Process) {
	<-child.Done()
	r.mu.Lock()
	unasked := r.current == child && !r.retired
	if unasked {
		r.exits = append(r.exits, child.Err())
	}
	r.mu.Unlock()
	for again := unasked; again; {
		time.Sleep(restartDelay)
		r.mu.Lock()
		again = r.current == child && !r.retired && r.restart() != nil
		r.mu.Unlock()
	}
}

func (r *Replica) restart() error {
	next, err := r.group.Start(r.spec)
	if err != nil {
		return err
	}
	r.current = next
	go r.supervise(next)
	return nil
}

// Crash sends SIGKILL, restarts the replica and waits until it is ready. It leads again only when
// the dead process's lease has run out.
func (r *Replica) Crash(ctx context.Context) error {
	next, err := r.replace()
	if err != nil {
		return err
	}
	return next.Await(ctx, r.probe)
}

// Restart is Crash without the wait. A successor that cannot be started shows in Exits.
func (r *Replica) Restart() { _, _ = r.replace() }

func (r *Replica) replace() (*process.Process, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired {
		return nil, errors.New("the replica has been stopped")
	}
	r.current.Kill()
	err := r.restart()
	return r.current, err
}

// Kill ends the replica for good with SIGKILL.
func (r *Replica) Kill() { r.retire().Kill() }

// Stop ends the replica for good with SIGTERM.
func (r *Replica) Stop() { r.retire().Stop(stopGrace) }

func (r *Replica) retire() *process.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retired = true
	return r.current
}

// Retired reports whether the replica has been killed or stopped for good.
func (r *Replica) Retired() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.retired
}

// PID is the ID of the replica's latest process.
func (r *Replica) PID() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current.PID()
}

// Exits describes each time that the replica ended without being asked to.
func (r *Replica) Exits() []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.exits)
}

// Log is the path of the replica's log.
func (r *Replica) Log() string { return r.spec.Log }

// Metrics returns the replica's /metrics.
func (r *Replica) Metrics(ctx context.Context) ([]byte, error) {
	return call(ctx, http.MethodGet, r.metricsURL)
}

func (r *Replica) probe(ctx context.Context) error {
	_, err := call(ctx, http.MethodGet, r.healthURL)
	return err
}

// call returns the body of a successful answer, and makes an error of any other.
func call(ctx context.Context, method, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, &answerError{status: response.StatusCode, text: string(body)}
	}
	return body, err
}

type answerError struct {
	status int
	text   string
}

func (e *answerError) Error() string { return strings.TrimSpace(e.text) }
