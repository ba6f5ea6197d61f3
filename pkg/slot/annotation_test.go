package slot

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Released versions have written this text, and a successor must read it.
const golden = `{"version":1,"slots":[{"group":"0123456789abcdef","count":30,"since":"2026-01-02T03:04:05Z"},` +
	`{"group":"fedcba9876543210","count":1,"since":"2026-01-02T03:04:05Z","move":true}]}`

func TestStoredFormat(t *testing.T) {
	if Annotation != "karpenter-scheduler/slots" {
		t.Errorf("the annotation is now %s", Annotation)
	}
	since := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	local := since.Add(time.Second / 2).In(time.FixedZone("east", 3600))
	text, err := Encode([]Slot{{Group: "0123456789abcdef", Count: 30, Since: local}, {Group: "fedcba9876543210", Count: 1, Since: since, Purpose: ForMove}})
	if err != nil || text[Annotation] != golden || text[HeadroomAnnotation] != "" {
		t.Errorf("encoded as %s, %v", text, err)
	}
	want := []Slot{{Group: "0123456789abcdef", Count: 30, Since: since}, {Group: "fedcba9876543210", Count: 1, Since: since, Purpose: ForMove}}
	for _, text := range []string{golden, strings.ReplaceAll(golden, `"count"`, `"fromALaterRelease":[1],"count"`)} {
		if got, err := Decode(map[string]string{Annotation: text}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s decoded as %v, %v", text, got, err)
		}
	}
}

const goldenHeadroom = `{"version":1,"buffers":{"shop/api":1,"shop/web":3}}`

func TestStoredHeadroom(t *testing.T) {
	if HeadroomAnnotation != "karpenter-scheduler/headroom" {
		t.Errorf("the annotation is now %s", HeadroomAnnotation)
	}
	api, web := Slot{Group: headroom.Key("shop/api"), Purpose: ForBuffer, Count: 1}, Slot{Group: headroom.Key("shop/web"), Purpose: ForBuffer, Count: 3}
	if text, err := Encode([]Slot{web, api}); err != nil || text[HeadroomAnnotation] != goldenHeadroom || text[Annotation] != "" {
		t.Errorf("encoded as %s, %v", text, err)
	}
	if got, err := Decode(map[string]string{HeadroomAnnotation: goldenHeadroom}); err != nil || !reflect.DeepEqual(got, []Slot{api, web}) {
		t.Errorf("decoded as %v, %v", got, err)
	}
	for _, damaged := range []string{"{", `{"version":2}`, `{"version":1,"buffers":{"a/b":0}}`, `{"version":1,"buffers":{"a/b":10001}}`} {
		if _, err := Decode(map[string]string{HeadroomAnnotation: damaged}); err == nil || !strings.Contains(err.Error(), HeadroomAnnotation) {
			t.Errorf("%s gives the error %v", damaged, err)
		}
	}
}

func TestDamageToOneAnnotationLeavesTheOther(t *testing.T) {
	for damaged, want := range map[string]Purpose{Annotation: ForBuffer, HeadroomAnnotation: ForPending} {
		annotations := map[string]string{Annotation: golden, HeadroomAnnotation: goldenHeadroom}
		annotations[damaged] = "{"
		if got, err := Decode(annotations); err == nil || len(got) != 2 || got[0].Purpose != want {
			t.Errorf("with %s damaged, decoded as %v, %v", damaged, got, err)
		}
	}
}

func TestNoSlotsNeedNoAnnotation(t *testing.T) {
	if text, err := Encode(nil); text[Annotation]+text[HeadroomAnnotation] != "" || err != nil {
		t.Errorf("encoded as %q, %v", text, err)
	}
	if slots, err := Decode(nil); slots != nil || err != nil {
		t.Errorf("decoded as %v, %v", slots, err)
	}
}

func TestAnnotationIsBounded(t *testing.T) {
	slots := make([]Slot, 2*maxPerNode)
	for i := range slots {
		slots[i] = Slot{Group: nodeless.Key(fmt.Sprintf("%016x", i)), Count: maxCount, Since: time.Now(), Purpose: ForMove}
	}
	text, err := Encode(slots)
	if err != nil || len(text[Annotation]) > 100<<10 {
		t.Fatalf("encoded in %d bytes, %v", len(text[Annotation]), err)
	}
	if got, err := Decode(text); err != nil || len(got) != maxPerNode {
		t.Errorf("decoded %d slots, %v", len(got), err)
	}
}

func TestDamagedAnnotation(t *testing.T) {
	for text, want := range map[string]string{
		`slots`:                               "invalid character",
		`{"slots":[]}`:                        "version 0 is not 1",
		`{"version":2}`:                       "version 2 is not 1",
		`{"version":1,"slots":[{"count":1}]}`: "slots[0].group",
		`{"version":1,"slots":[{"group":"a","count":1},{"group":"a","count":1}]}`:             "slots[1].group",
		`{"version":1,"slots":[{"group":"spare/a/b","count":1}]}`:                             "slots[0].group",
		`{"version":1,"slots":[{"group":"a","count":0}]}`:                                     "slots[0].count",
		`{"version":1,"slots":[{"group":"a","count":2000000000}]}`:                            "slots[0].count",
		`{"version":1,"slots":[{"group":"a","count":1,"since":"9999-12-31T23:59:59-01:00"}]}`: "slots[0].since",
		`{"version":1,"slots":[` + strings.Repeat("{},", maxPerNode) + `{}]}`:                 "more than 1000",
	} {
		if _, err := Decode(map[string]string{Annotation: text}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), Annotation) {
			t.Errorf("%.80s: got %v, want an error about %s", text, err, want)
		}
	}
}

func TestToleratingOurTaints(t *testing.T) {
	own := make([]corev1.Toleration, 1, 4)
	own[0] = corev1.Toleration{Key: "own", Operator: corev1.TolerationOpExists}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: own}}
	tolerant := ToleratingOurTaints(pod)
	if len(pod.Spec.Tolerations) != 1 || own[:2][1].Key != "" {
		t.Error("the shared pod was written to")
	}
	for taint, want := range map[string]bool{
		"karpenter-scheduler/reserved:NoSchedule":  true,
		"karpenter-scheduler/exclusive:NoSchedule": true,
		"own:NoSchedule":   true,
		"other:NoSchedule": false,
		// A kubelet and the eviction controller would act on this one.
		"karpenter-scheduler/exclusive:NoExecute": false,
	} {
		key, effect, _ := strings.Cut(taint, ":")
		node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: key, Effect: corev1.TaintEffect(effect)}}}}
		if got := cluster.Tolerates(tolerant, node, corev1.TaintEffect(effect)); got != want {
			t.Errorf("%s: tolerated is %t", taint, got)
		}
	}
}

func TestStoredGangSlots(t *testing.T) {
	const golden = `{"version":1,"slots":[{"group":"0123456789abcdef","count":2,"since":"2026-01-02T03:04:05Z",` +
		`"gang":{"kind":"ProvisioningRequest","namespace":"ml","name":"train"}}]}`
	want := []Slot{{Group: "0123456789abcdef", Purpose: ForGang, Count: 2, Since: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Gang: cluster.GangID{Kind: cluster.GangOfRequest, Namespace: "ml", Name: "train"}}}
	if text, err := Encode(want); err != nil || text["karpenter-scheduler/gang-slots"] != golden || text[Annotation] != "" {
		t.Errorf("encoded as %s, %v", text, err)
	}
	if got, err := Decode(map[string]string{GangAnnotation: golden}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded as %v, %v", got, err)
	}
	if got, err := Decode(map[string]string{GangAnnotation: golden, Annotation: golden}); err == nil || len(got) != 1 || got[0].Purpose != ForPending {
		t.Errorf("a group with two slots decoded as %v, %v", got, err)
	}
}
