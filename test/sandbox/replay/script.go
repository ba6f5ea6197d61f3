package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
)

// The files of a replay's directory.
const (
	ClusterFile = "cluster.yaml"
	StepsFile   = "steps.json"
)

// MaxLength is the latest time that a step may have.
const MaxLength = 24 * time.Hour

// Script is a cluster's manifests, and the steps that change its load. The last step ends the run.
type Script struct {
	Cluster []byte
	Steps   []Step
	// Deployments and CronJobs are those of Cluster, by namespace/name.
	Deployments map[string]*appsv1.Deployment
	CronJobs    map[string]*batchv1.CronJob
}

// Step is what happens at one moment. It names workloads as namespace/name.
type Step struct {
	AtSeconds float64 `json:"atSeconds"`
	// Replicas scales Deployments. The others keep their replicas.
	Replicas map[string]int32 `json:"replicas,omitempty"`
	// Jobs names suspended CronJobs. Each mention starts one Job from the CronJob's template.
	Jobs []string `json:"jobs,omitempty"`
	// Rollouts names Deployments, each of which replaces all its pods by its own strategy.
	Rollouts []string `json:"rollouts,omitempty"`
}

// At is the step's time from the start.
func (s Step) At() time.Duration { return time.Duration(s.AtSeconds * float64(time.Second)) }

// Load reads and checks a replay's directory.
func Load(dir string) (*Script, error) {
	clusterPath, stepsPath := filepath.Join(dir, ClusterFile), filepath.Join(dir, StepsFile)
	cluster, errCluster := os.ReadFile(clusterPath)
	text, errSteps := os.ReadFile(stepsPath)
	if err := cmp.Or(errCluster, errSteps); err != nil {
		return nil, fmt.Errorf("a replay is a directory with %s and %s: %w", ClusterFile, StepsFile, err)
	}
	steps, err := decodeSteps(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", stepsPath, err)
	}
	script, err := New(cluster, steps)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return script, nil
}

// New checks steps against a cluster's manifests.
func New(cluster []byte, steps []Step) (*Script, error) {
	script := &Script{Cluster: cluster, Steps: steps}
	if err := script.readWorkloads(); err != nil {
		return nil, fmt.Errorf("%s: %w", ClusterFile, err)
	}
	if err := script.checkSteps(); err != nil {
		return nil, fmt.Errorf("%s: %w", StepsFile, err)
	}
	return script, nil
}

// Write leaves a directory that Load reads.
func (s *Script) Write(dir string) error {
	steps, err := json.Marshal(s.Steps)
	if err := errors.Join(err, os.MkdirAll(dir, 0o750)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(filepath.Join(dir, ClusterFile), s.Cluster, 0o600), os.WriteFile(filepath.Join(dir, StepsFile), steps, 0o600))
}

func decodeSteps(text []byte) ([]Step, error) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	var steps []Step
	if err := decoder.Decode(&steps); err != nil {
		return nil, fmt.Errorf("not a list of {atSeconds, replicas, jobs, rollouts}: %w", err)
	}
	if decoder.More() {
		return nil, errors.New("text follows the list of steps")
	}
	return steps, nil
}

func (s *Script) checkSteps() error {
	var earliest float64
	for i, step := range s.Steps {
		if step.AtSeconds < earliest || step.AtSeconds > MaxLength.Seconds() {
			return fmt.Errorf("[%d].atSeconds: %g is not from %g to %g", i, step.AtSeconds, earliest, MaxLength.Seconds())
		}
		earliest = step.AtSeconds
		if err := cmp.Or(s.checkReplicas(step.Replicas), s.checkJobs(step.Jobs), s.checkRollouts(step.Rollouts)); err != nil {
			return fmt.Errorf("[%d].%w", i, err)
		}
	}
	if earliest == 0 {
		return errors.New("the last step ends the run, so there must be one after 0 s")
	}
	return nil
}

func (s *Script) checkReplicas(replicas map[string]int32) error {
	for _, name := range slices.Sorted(maps.Keys(replicas)) {
		if s.Deployments[name] == nil {
			return fmt.Errorf("replicas: %s has no Deployment %q (as namespace/name)", ClusterFile, name)
		}
		if replicas[name] < 0 {
			return fmt.Errorf("replicas[%q]: %d is negative", name, replicas[name])
		}
	}
	return nil
}

func (s *Script) checkJobs(names []string) error {
	for i, name := range names {
		cronJob := s.CronJobs[name]
		if cronJob == nil {
			return fmt.Errorf("jobs[%d]: %s has no CronJob %q (as namespace/name)", i, ClusterFile, name)
		}
		if cronJob.Spec.Suspend == nil || !*cronJob.Spec.Suspend {
			return fmt.Errorf("jobs[%d]: CronJob %q needs spec.suspend: true, or it would also start Jobs by the time of day", i, name)
		}
		if _, err := RunTime(cronJob); err != nil {
			return fmt.Errorf("jobs[%d]: CronJob %q: %w", i, name, err)
		}
	}
	return nil
}

func (s *Script) checkRollouts(names []string) error {
	for i, name := range names {
		switch deployment := s.Deployments[name]; {
		case deployment == nil:
			return fmt.Errorf("rollouts[%d]: %s has no Deployment %q (as namespace/name)", i, ClusterFile, name)
		case deployment.Spec.Paused:
			return fmt.Errorf("rollouts[%d]: Deployment %q is paused", i, name)
		case slices.Contains(names[:i], name):
			return fmt.Errorf("rollouts[%d]: %q is named twice", i, name)
		}
	}
	return nil
}

// Length is how long the script plays.
func (s *Script) Length() time.Duration { return s.Steps[len(s.Steps)-1].At() }

// Cut ends the script early.
func (s *Script) Cut(length time.Duration) {
	if length < s.Length() {
		s.Steps = append(slices.DeleteFunc(s.Steps, func(step Step) bool { return step.At() >= length }), Step{AtSeconds: length.Seconds()})
	}
}

// fall is the time of the first step that lowers the Deployments' total of replicas, or the end if none does.
func (s *Script) fall() time.Duration {
	replicas := s.InitialReplicas()
	for _, step := range s.Steps {
		change := 0
		for name, count := range step.Replicas {
			change += int(count - replicas[name])
			replicas[name] = count
		}
		if change < 0 {
			return step.At()
		}
	}
	return s.Length()
}
