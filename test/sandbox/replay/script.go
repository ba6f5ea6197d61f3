// Package replay plays a rise and fall of load in a sandbox, and measures what the nodes cost and
// how many pods were moved.
package replay

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// The files of a replay's directory.
const (
	ClusterFile = "cluster.yaml"
	StepsFile   = "steps.json"
)

const maxReplay = 24 * time.Hour

// Script is a cluster's manifests, and the steps that scale its Deployments. The last step ends the run.
type Script struct {
	Cluster []byte
	Steps   []Step
	// initial holds each Deployment's replicas as its manifest has them.
	initial map[string]int32
}

// Step sets the replicas of Deployments, which are named namespace/name. The others keep theirs.
type Step struct {
	AtSeconds float64          `json:"atSeconds"`
	Replicas  map[string]int32 `json:"replicas"`
}

func (s Step) at() time.Duration { return time.Duration(s.AtSeconds * float64(time.Second)) }

// Load reads and checks a replay's directory.
func Load(dir string) (*Script, error) {
	clusterPath, stepsPath := filepath.Join(dir, ClusterFile), filepath.Join(dir, StepsFile)
	cluster, errCluster := os.ReadFile(clusterPath)
	steps, errSteps := os.ReadFile(stepsPath)
	if err := cmp.Or(errCluster, errSteps); err != nil {
		return nil, fmt.Errorf("a replay is a directory with %s and %s: %w", ClusterFile, StepsFile, err)
	}
	script := &Script{Cluster: cluster}
	var err error
	if script.initial, err = deploymentsIn(cluster); err != nil {
		return nil, fmt.Errorf("%s: %w", clusterPath, err)
	}
	if err := script.readSteps(steps); err != nil {
		return nil, fmt.Errorf("%s: %w", stepsPath, err)
	}
	return script, nil
}

func deploymentsIn(cluster []byte) (map[string]int32, error) {
	replicas := map[string]int32{}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(cluster)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return replicas, nil
		}
		var kind metav1.TypeMeta
		if err == nil {
			err = yaml.Unmarshal(document, &kind)
		}
		if err == nil && kind.Kind == "Deployment" {
			d := appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(1))}}
			if err = yaml.Unmarshal(document, &d); err == nil {
				replicas[cmp.Or(d.Namespace, metav1.NamespaceDefault)+"/"+d.Name] = *cmp.Or(d.Spec.Replicas, new(int32(1)))
			}
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

func (s *Script) readSteps(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s.Steps); err != nil {
		return fmt.Errorf("not a list of {atSeconds, replicas}: %w", err)
	}
	if decoder.More() {
		return errors.New("text follows the list of steps")
	}
	var earliest float64
	for i, step := range s.Steps {
		if step.AtSeconds < earliest || step.AtSeconds > maxReplay.Seconds() {
			return fmt.Errorf("[%d].atSeconds: %g is not from %g to %g", i, step.AtSeconds, earliest, maxReplay.Seconds())
		}
		earliest = step.AtSeconds
		for _, name := range slices.Sorted(maps.Keys(step.Replicas)) {
			if _, exists := s.initial[name]; !exists {
				return fmt.Errorf("[%d].replicas: %s has no Deployment %q (as namespace/name)", i, ClusterFile, name)
			}
			if step.Replicas[name] < 0 {
				return fmt.Errorf("[%d].replicas[%q]: %d is negative", i, name, step.Replicas[name])
			}
		}
	}
	if earliest == 0 {
		return errors.New("the last step ends the run, so there must be one after 0 s")
	}
	return nil
}

// Length is how long the script plays.
func (s *Script) Length() time.Duration { return s.Steps[len(s.Steps)-1].at() }

// Cut ends the script early.
func (s *Script) Cut(length time.Duration) {
	if length < s.Length() {
		s.Steps = append(slices.DeleteFunc(s.Steps, func(step Step) bool { return step.at() >= length }), Step{AtSeconds: length.Seconds()})
	}
}

// fall is the time of the first step that lowers the number of pods, or the end if none does.
func (s *Script) fall() time.Duration {
	replicas := maps.Clone(s.initial)
	for _, step := range s.Steps {
		change := 0
		for name, count := range step.Replicas {
			change += int(count - replicas[name])
			replicas[name] = count
		}
		if change < 0 {
			return step.at()
		}
	}
	return s.Length()
}
