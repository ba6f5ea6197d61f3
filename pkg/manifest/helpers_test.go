package manifest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
)

const containers = `containers: [{name: app, image: app}]`

// workload returns an apps/v1 object with more fields in its spec and in its pods' spec.
func workload(kind, name, spec, podSpec string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: %s
metadata: {name: %s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec: {%[4]s}
  %[3]s
`, kind, name, spec, podSpec)
}

func deployment(name string, replicas int) string {
	return workload("Deployment", name, fmt.Sprint("replicas: ", replicas), containers)
}

func job(name, spec string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {template: {spec: {restartPolicy: Never, %s}}, %s}}", name, containers, spec)
}

func pod(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func read(documents ...string) (*manifest.Set, error) {
	return manifest.Load([]string{"-"}, strings.NewReader(strings.Join(documents, "\n---\n")))
}

func load(t testing.TB, documents ...string) *manifest.Set {
	t.Helper()
	set, err := read(documents...)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func pods(set *manifest.Set) []*corev1.Pod { return slices.Collect(set.Pods()) }

// podCount keeps no pod in memory.
func podCount(set *manifest.Set) (count int) {
	for range set.Pods() {
		count++
	}
	return count
}

func podNames(set *manifest.Set) string {
	var names []string
	for pod := range set.Pods() {
		names = append(names, pod.Name)
	}
	return strings.Join(names, " ")
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error: %v\nwant one with: %s", err, want)
	}
}

func wantNote(t *testing.T, set *manifest.Set, want string) {
	t.Helper()
	if !strings.Contains(strings.Join(set.Notes, "\n"), want) {
		t.Errorf("got notes %q, want one with %q", set.Notes, want)
	}
}
