package v1_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/scheme"
)

// decodeAsClient decodes as the typed clients and their informers do.
func decodeAsClient[T any](t *testing.T, text string) *T {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return any(object).(*T)
}

func TestAPoolOfALaterVersionAffectsNoOther(t *testing.T) {
	for spec, want := range map[string]struct{ unrecognized, ignored string }{
		`weight: 3`:                                      {},
		`weight: heavy`:                                  {unrecognized: "spec.weight: Invalid value: this release cannot read it: must be a whole number"},
		`limits: {cpu: "nodes * 2"}`:                     {unrecognized: "spec.limits.cpu"},
		`disruption: [a]`:                                {unrecognized: "spec.disruption: Invalid value"},
		`disruption: {budgets: [{nodes: 1}]}`:            {unrecognized: "spec.disruption.budgets[0].nodes"},
		`disruption: {budgets: [{zone: a}]}`:             {unrecognized: "spec.disruption.budgets[0].zone"},
		`disruption: {consolidationPolicy: WhenCheaper}`: {unrecognized: `"WhenCheaper": this release does not know the policy`},
		`template: {spec: {requirements: [{key: a, operator: Matches}]}}`:                              {unrecognized: "does not know the operator"},
		`template: {spec: {requirements: [{key: karpenter.k8s.aws/nitro-sandbox, operator: Exists}]}}`: {unrecognized: "does not know the label"},
		`template: {metadata: {labels: {karpenter.k8s.aws/nitro-sandbox: "true"}}}`:                    {unrecognized: "does not know the label"},
		`warmPool: {size: 1}`: {ignored: "spec.warmPool"},
	} {
		list := decodeAsClient[karpv1.NodePoolList](t, fmt.Sprintf(`{apiVersion: karpenter.sh/v1, kind: NodePoolList, items: [
   {metadata: {name: later}, spec: {replicas: 2, %s}, status: {more: 1}}, {metadata: {name: plain}, spec: {weight: 5}}]}`, spec))
		later, plain := list.Items[0].DeepCopy(), list.Items[1]
		if later.Name != "later" || *later.Spec.Replicas != 2 || *plain.Spec.Weight != 5 || len(plain.Unread) > 0 {
			t.Errorf("%s: got %+v", spec, list.Items)
		}
		errs, ignored := later.Unrecognized(), later.Unread.Ignored()
		if (len(errs) == 0) != (want.unrecognized == "") || !strings.Contains(fmt.Sprint(later.Validate()), want.unrecognized) ||
			(len(ignored) == 0) != (want.ignored == "") || !strings.Contains(fmt.Sprint(ignored), want.ignored) {
			t.Errorf("%s: got %v and %q, want %+v", spec, errs, ignored, want)
		}
	}
}

func TestKubeletSettingsSurviveAnExpression(t *testing.T) {
	class := decodeAsClient[awsv1.EC2NodeClass](t, `{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass,
  spec: {role: r, kubelet: {maxPods: "vcpus * 10", podsPerCore: 2, featureGates: {A: true}}}}`).DeepCopy()
	kubelet, err := json.Marshal(class.Spec.Kubelet)
	if errs := class.Unread.Errors(); err != nil || len(errs) != 1 || errs[0].Field != "spec.kubelet.maxPods" || len(class.Unread) != 1 ||
		string(kubelet) != `{"featureGates":{"A":true},"podsPerCore":2}` || len(class.Spec.Kubelet.Other) != 1 {
		t.Errorf("got %s, %v and %v", kubelet, class.Unread, err)
	}
}
