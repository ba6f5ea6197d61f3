package planning

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

func wantStart(t *testing.T, reason, start string) {
	t.Helper()
	if !strings.HasPrefix(reason, start) {
		t.Errorf("the reason is %q, and should start with %q", reason, start)
	}
}

func TestRealCauseComesFirst(t *testing.T) {
	// The other pools outweigh the general one, so that only the cause can put it first.
	general := pool("general", only("m6i.large", "c6i.xlarge"), allowing("team", "blue"))
	accelerated := pool("gpu", only("g5.xlarge"), weight(10), tainted(string(gpu), corev1.TaintEffectNoSchedule))
	fixed := pool("fixed", weight(20), func(p *planner.Pool) { p.NodePool.Spec.Replicas = new(int64(1)) })
	s := newStorage()
	inGeneral := selecting("team", "blue")
	for name, c := range map[string]struct {
		options []podOption
		want    string
	}{
		"a mistyped value": {[]podOption{selecting("team", "bleu")}, "the pod needs team In [bleu], and the NodePools offer blue"},
		"a mistyped key":   {[]podOption{inGeneral, selecting("tema", "blue")}, "the pod needs tema In [blue], and no NodePool sets that label"},
		"a mistyped type":  {[]podOption{selecting(instanceType, "m6i.lrage")}, "NodePool general: the pod needs " + instanceType + " In [m6i.lrage]"},
		"a missing claim":  {[]podOption{mounting("nothing")}, `filter VolumeRestrictions: persistentvolumeclaim "nothing" not found, whatever the node`},
		"a volume out of reach, beside a preference that no pool meets": {[]podOption{s.claim("far", "us-east-1z", corev1.ReadWriteOnce), preferring(1, "rack", "1")},
			"NodePool general: filter VolumeBinding: node(s) didn't match PersistentVolume's node affinity: the pod needs " + ebsZone},
		"labels of different types": {[]podOption{inGeneral, selecting(family, "c6i"), selecting(instanceType, "m6i.large")}, "NodePool general: no one node of the pool has all"},
		"a missing toleration":      {[]podOption{requesting(gpu, "1")}, "NodePool gpu: the pod does not tolerate its taint"},
		"a mistyped resource":       {[]podOption{requesting(gpu+"s", "1")}, "NodePool general: the pod needs 1 nvidia.com/gpus, and no instance type"},
		"too large":                 {[]podOption{memory("12Gi")}, "NodePool general: the pod needs 12Gi memory"},
	} {
		t.Run(name, func(t *testing.T) {
			w := world{pools: pools(accelerated, fixed, general), pods: pods(replicas("web", 1, "1", c.options...)), objects: s.Objects}
			wantStart(t, reasons(w.solve(t)), c.want)
		})
	}
}

func TestTooManyValuesOfALabelAreNamed(t *testing.T) {
	values := numbered("t", 300)
	w := world{pools: pools(pool("p", only("m6i.large"), allowing("team", values...)))}
	for _, value := range values {
		w.pods = append(w.pods, replicas(value, 1, "1", selecting("team", value)))
	}
	const want = "NodePool p: one plan covers at most 256 combinations of values for team"
	wantStart(t, reasons(w.solve(t)), want)
	w.pods = pods(replicas("web", 300, "1", apart(ofApp("web", "team"))))
	wantStart(t, reasons(w.solve(t)), want)
}
