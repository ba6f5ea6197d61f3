package aws

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// These tests are of classes that were written for Karpenter 1.15, or for a later version.

func kubeletWith(name, value string) *awsv1.KubeletConfiguration {
	return &awsv1.KubeletConfiguration{Other: map[string]json.RawMessage{name: json.RawMessage(value)}}
}

// extendSpec sets fields of the class, and decodes it as a client does.
func (w *world) extendSpec(fields string) {
	stored, err := json.Marshal(w.class().Spec)
	w.must(err)
	var spec map[string]json.RawMessage
	w.must(json.Unmarshal(stored, &spec))
	w.must(json.Unmarshal([]byte("{"+fields+"}"), &spec))
	stored, err = json.Marshal(spec)
	w.must(err)
	var class awsv1.EC2NodeClass
	w.must(json.Unmarshal([]byte(`{"spec": `+string(stored)+"}"), &class))
	// The fake API server stores Go values, so a patch would lose the fields that a real one keeps.
	w.api.PrependReactor("patch", "ec2nodeclasses", func(action clienttesting.Action) (bool, runtime.Object, error) {
		_, patched, err := clienttesting.ObjectReaction(keepUnread{w.api.Tracker(), class.Unread})(action)
		return true, patched, err
	})
	w.changeClass(func(stored *awsv1.EC2NodeClass) { stored.Spec, stored.Unread = class.Spec, class.Unread })
}

func TestAClassThatCannotBeReadLaunchesNothingAndDriftsNothing(t *testing.T) {
	for fields, want := range map[string]string{
		`"kubelet": {"maxPods": "vcpus * 10"}`:                 "KubeletExpressionsDisabled: spec.kubelet.maxPods",
		`"kubelet": {"kubeReserved": {"cpu": "vcpus * 10"}}`:   "kubeReserved[cpu]",
		`"kubelet": {"maxpods": 3}`:                            `InvalidKubeletConfiguration: spec.kubelet: unknown field "maxpods"`,
		`"kubelet": {"serializeImagePulls": "no"}`:             "InvalidKubeletConfiguration: spec.kubelet: serializeImagePulls",
		`"kubelet": {"registerWithTaints": []}`:                "taints come from its NodePool",
		`"detailedMonitoring": {"period": 10}`:                 "UnsupportedField: spec.detailedMonitoring",
		`"subnetSelectorTerms": [{"cidr": "10.0.0.0/8"}]`:      "UnsupportedField: spec.subnetSelectorTerms[0].cidr",
		`"amiFamily": "AL2", "kubelet": {"failSwapOn": false}`: "UnsupportedKubeletConfiguration: spec.kubelet: the family AL2 cannot be given failSwapOn",
	} {
		t.Run(fields, func(t *testing.T) {
			withClass(t, func(w *world) {
				node := w.node(ofType("m5.large"), onDemand)
				w.extendSpec(fields)
				w.pass(10 * time.Minute)
				w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionFalse, want)
				w.expectEvent(want)
				w.check(!w.Drift(node).Known, "the node's drift is %+v", w.Drift(node))
				w.expectOutcomes(w.launchAll(w.claim(onDemand)), map[string]int{"class not ready": 1})
			})
		})
	}
}

func TestAnUnknownFieldOfAClassIsReported(t *testing.T) {
	withClass(t, func(w *world) {
		node := w.node(ofType("m5.large"), onDemand)
		w.extendSpec(`"nitroTPM": true`)
		w.expectReady()
		w.expectEvent("FieldsIgnored: spec.nitroTPM")
		w.check(w.Drift(node).Reason == "", "the node's drift is %+v", w.Drift(node))
	})
}

func TestEnclavesAndFurtherKubeletSettings(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(func(s *awsv1.EC2NodeClassSpec) {
			s.EnclaveOptions, s.Kubelet = &awsv1.EnclaveOptions{Enabled: true}, kubeletWith("maxParallelImagePulls", "5")
		})
		// Were the type not listed at all, the nodes that a release without enclaves launched of it would drift.
		w.check(strings.Contains(w.offering("m5.large", zoneA, offering.OnDemand).Unavailable, "Enclaves"), "a type without enclaves is offered")
		w.expectOutcomes(w.launchAll(w.claim(ofType("m5.large"), onDemand)), map[string]int{"no capacity": 1})
		node := w.node(ofType("m5.xlarge"), onDemand)
		instance := w.instanceOf(node)
		w.check(instance.Template.Data.Get("EnclaveOptions.Enabled") == "true" && strings.Contains(instance.UserData, "maxParallelImagePulls: 5"), "got %v", instance.Template)

		// A node of a release that ignored these settings stays, until they are edited.
		w.edit(node, func(claim *karpv1.NodeClaim) { delete(claim.Annotations, nodeclass.AnnotationAddedHash) })
		w.start()
		w.check(w.Drift(w.stored(node)).Reason == "", "an upgrade drifts the node")
		w.changeClass(func(class *awsv1.EC2NodeClass) { class.Spec.Kubelet = kubeletWith("maxParallelImagePulls", "6") })
		w.check(w.Drift(w.stored(node)).Reason == "NodeClassDrift", "an edit does not drift the node")
	})
}

type keepUnread struct {
	clienttesting.ObjectTracker
	unread decode.Unread
}

func (k keepUnread) Patch(resource schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.PatchOptions) error {
	object.(*awsv1.EC2NodeClass).Unread = k.unread
	return k.ObjectTracker.Patch(resource, object, namespace, options...)
}
