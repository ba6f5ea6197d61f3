package aws

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

func TestOfflineClassesFollowTheirStatus(t *testing.T) {
	class := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec: awsv1.EC2NodeClassSpec{AMISelectorTerms: []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}}},
		Status: awsv1.EC2NodeClassStatus{
			Subnets: []awsv1.Subnet{{Zone: "eu-west-1b", ZoneID: "euw1-az2"}},
			AMIs: []awsv1.AMI{{ID: "ami-1", Requirements: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"amd64"}}}}},
			CapacityReservations: []awsv1.CapacityReservation{{ID: "cr-1", InstanceType: "m6i.xlarge", AvailabilityZone: "eu-west-1b"}},
		}}
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if err := store.Add(class); err != nil {
		t.Fatal(err)
	}
	offline := NewOffline(awslisters.NewEC2NodeClassLister(store))
	offline.Use(builtin.Catalog())
	types, err := offline.InstanceTypes("default")
	if err != nil {
		t.Fatal(err)
	}
	for _, it := range types {
		if it.Labels[corev1.LabelArchStable] != "amd64" || it.Labels[corev1.LabelTopologyRegion] != "eu-west-1" {
			t.Fatalf("%s is offered with the labels %v", it.Name, it.Labels)
		}
	}
	got := types[slices.IndexFunc(types, func(it offering.InstanceType) bool { return it.Name == "m6i.xlarge" })].Offerings
	if len(got) != 3 || got[0].Zone != "eu-west-1b" || got[0].Price != 0.192 || got[0].Labels[awsv1.LabelZoneID] != "euw1-az2" ||
		got[2].CapacityType != offering.Reserved || got[2].Unavailable == "" {
		t.Errorf("m6i.xlarge has the offerings %+v", got)
	}

	class = class.DeepCopy()
	class.Status.Conditions = []metav1.Condition{{Type: awsv1.ConditionSubnetsReady, Status: metav1.ConditionFalse, Message: "no subnet matches"}}
	if err := store.Update(class); err != nil {
		t.Fatal(err)
	}
	for name, cause := range map[string]string{"default": "no subnet matches", "other": "does not exist"} {
		if _, err := offline.InstanceTypes(name); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("class %s: got %v, want %q", name, err, cause)
		}
	}
}

func TestOfflineClassIsNotReadyWhileThatIsUnknown(t *testing.T) {
	lookup := metav1.Condition{Type: awsv1.ConditionSubnetsReady, Status: metav1.ConditionUnknown, Reason: "LookupFailed", Message: "looking up subnets: timeout"}
	for ready, want := range map[metav1.ConditionStatus]string{metav1.ConditionUnknown: lookup.Message, metav1.ConditionTrue: ""} {
		class := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
		class.Status.Conditions = []metav1.Condition{lookup, {Type: "Ready", Status: ready}}
		store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
		if err := store.Add(class); err != nil {
			t.Fatal(err)
		}
		if got := NewOffline(awslisters.NewEC2NodeClassLister(store)).Class("default"); got.Ready != (want == "") || got.Message != want {
			t.Errorf("with Ready %s the class is %+v", ready, got)
		}
	}
}
