package kubelet

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

var fourCPUs = &corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4"), "pods": resource.MustParse("9")}}}

func podOf(name, cpu string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Generation: 1}, Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "app", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(cpu)}},
	}}}}
}

// threeRuns leave one of four CPUs free.
func threeRuns() runs {
	all := runs{}
	for _, name := range []string{"a", "b", "c"} {
		run := newRun(podOf(name, "1"))
		run.started, run.state = time.Now(), podState{phase: corev1.PodRunning, ready: true}
		all[run.pod.UID] = run
	}
	return all
}

func (r *run) askFor(cpu string) {
	r.pod = r.pod.DeepCopy()
	r.pod.Generation++
	r.pod.Spec.Containers[0].Resources.Requests["cpu"] = resource.MustParse(cpu)
}

func TestResize(t *testing.T) {
	type step = func(runs)
	ask := func(name types.UID, cpu string) step { return func(all runs) { all[name].askFor(cpu) } }
	end := func(name types.UID) step { return func(all runs) { all[name].state.phase = corev1.PodSucceeded } }
	for name, test := range map[string]struct {
		steps []step
		want  string
	}{
		"fits exactly":              {[]step{ask("a", "2")}, "2 1 1"},
		"a millicore too large":     {[]step{ask("a", "2001m")}, "1Deferred 1 1"},
		"larger than the node":      {[]step{ask("a", "5"), end("b"), end("c")}, "1Infeasible 1 1"},
		"infeasible, then feasible": {[]step{ask("a", "5"), ask("a", "2")}, "2 1 1"},
		"taken back":                {[]step{ask("a", "3"), ask("a", "1")}, "1 1 1"},
		"a neighbour ends":          {[]step{ask("a", "3"), end("b")}, "3 1 1"},
		"a neighbour shrinks":       {[]step{ask("a", "2500m"), ask("b", "500m")}, "2500m 500m 1"},
		"waiting takes no room":     {[]step{ask("a", "3"), ask("b", "2")}, "1Deferred 2 1"},
		"the longest wait first":    {[]step{ask("b", "3"), ask("a", "3"), end("c")}, "1Deferred 3 1"},
		"priority before the wait": {
			[]step{ask("a", "3"), ask("b", "3"), func(all runs) { all["b"].pod.Spec.Priority = new(int32(1)) }, end("c")}, "1Deferred 3 1",
		},
	} {
		all, now := threeRuns(), time.Now()
		for i, step := range test.steps {
			step(all)
			all.resize(fourCPUs, now.Add(time.Duration(i)*time.Second))
		}
		var got []string
		for _, name := range []types.UID{"a", "b", "c"} {
			got = append(got, all[name].status("").ContainerStatuses[0].AllocatedResources.Cpu().String()+all[name].size.pending)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestAdmissionCountsWhatIsAllocated(t *testing.T) {
	for asked, free := range map[string]string{"500m": "1500m", "1500m": "500m", "3": "1", "5": "1"} {
		all := threeRuns()
		all["a"].pod.Status = all["a"].status("")
		all["a"].askFor(asked)
		all.resize(fourCPUs, time.Now())
		tooMuch := resource.MustParse(free)
		tooMuch.Add(resource.MustParse("1m"))
		if admit(podOf("new", free), all.admitted(nil), fourCPUs) != nil || admit(podOf("new", tooMuch.String()), all.admitted(nil), fourCPUs) == nil {
			t.Errorf("once a pod has asked for %s CPUs, want room for exactly %s", asked, free)
		}
	}
}

func TestStatusFollowsAResize(t *testing.T) {
	all, stored := threeRuns(), []byte(`{}`)
	for _, want := range []struct{ asked, actual, pending string }{{"5", "1", "Infeasible"}, {"3", "1", "Deferred"}, {"2", "2", ""}} {
		run := all["a"]
		run.askFor(want.asked)
		all.resize(fourCPUs, time.Now())
		patch, err := run.statusPatch("10.0.0.1")
		if err == nil {
			stored, err = strategicpatch.StrategicMergePatch(stored, patch, corev1.Pod{})
		}
		var pod corev1.Pod
		if err != nil || json.Unmarshal(stored, &pod) != nil {
			t.Fatalf("applying %s: %v", patch, err)
		}
		run.reportedSize = run.size
		var pending string
		if at := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodResizePending }); at >= 0 {
			pending = pod.Status.Conditions[at].Reason
		}
		actual := pod.Status.ContainerStatuses[0].Resources.Requests.Cpu().String()
		if actual != want.actual || pending != want.pending || pod.Status.ObservedGeneration != run.pod.Generation || !isPodReady(&pod) {
			t.Errorf("want %+v at generation %d, got %s", want, run.pod.Generation, stored)
		}
	}
}
