package requirement

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestOperators(t *testing.T) {
	values := []string{"", "3", "4", "5", "four"}
	for operator, want := range map[corev1.NodeSelectorOperator][]string{
		corev1.NodeSelectorOpIn:           {"4"},
		corev1.NodeSelectorOpNotIn:        {"", "3", "5", "four"},
		corev1.NodeSelectorOpExists:       {"3", "4", "5", "four"},
		corev1.NodeSelectorOpDoesNotExist: {""},
		corev1.NodeSelectorOpGt:           {"5"},
		corev1.NodeSelectorOpLt:           {"3"},
		karpv1.NodeSelectorOpGte:          {"4", "5"},
		karpv1.NodeSelectorOpLte:          {"3", "4"},
		"Unknown":                         {},
	} {
		r := karpv1.Requirement{Operator: operator, Values: []string{"4"}}
		if got := slices.DeleteFunc(slices.Clone(values), func(v string) bool { return !Allows(r, v, v != "") }); !slices.Equal(got, want) {
			t.Errorf("%s 4 allows %q, and should allow %q", operator, got, want)
		}
	}
}

func TestAnAliasReadsItsLabel(t *testing.T) {
	arm := []karpv1.Requirement{{Key: "beta.kubernetes.io/arch", Operator: corev1.NodeSelectorOpIn, Values: []string{"arm64"}}}
	for arch, want := range map[string]bool{"arm64": true, "amd64": false} {
		if got := Matches(arm, map[string]string{corev1.LabelArchStable: arch}); got != want {
			t.Errorf("%s matches: %t", arch, got)
		}
	}
}
