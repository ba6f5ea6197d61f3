package manifest_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func overlay(spec string) string {
	return "{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, metadata: {name: o}, spec: {requirements: [], " + spec + "}}"
}

func overlayRequiring(requirement string) string {
	return "{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, metadata: {name: o}, spec: {requirements: [{" + requirement + "}]}}"
}

func buffer(spec string) string {
	return "{apiVersion: autoscaling.x-k8s.io/v1beta1, kind: CapacityBuffer, metadata: {name: b, namespace: shop}, spec: {" + spec + "}}"
}

func TestSoundOverlays(t *testing.T) {
	documents := []string{overlay(`price: "0"`), overlay(`price: "1.25", weight: 10000`), overlay("capacity: {nvidia.com/gpu: 4, hugepages-2Mi: 1Gi}")}
	for _, adjustment := range []string{"+1", "-0.5", "+.5", "+250%", "-99.9%", "-100%"} {
		documents = append(documents, overlay(`priceAdjustment: "`+adjustment+`"`))
	}
	for _, key := range append(karpv1.WellKnownLabels(), "example.com/team") {
		documents = append(documents, overlayRequiring("operator: Exists, key: "+key))
	}
	for _, document := range documents {
		equal(t, "overlays", len(load(t, document).NodeOverlays), 1)
	}
}

func TestFaultyOverlaysAndBuffers(t *testing.T) {
	for document, want := range map[string]string{
		overlay(`price: "-1"`):                                                   "spec.price",
		overlay(`price: "99999999999"`):                                          "at most a billion",
		overlay(`priceAdjustment: "10%"`):                                        "spec.priceAdjustment",
		overlay(`priceAdjustment: "-101%"`):                                      "spec.priceAdjustment",
		overlay(`price: "1", priceAdjustment: "+1"`):                             "cannot both be set",
		overlay("weight: 0"):                                                     "spec.weight",
		overlay("weight: 10001"):                                                 "spec.weight",
		overlay("capacity: {pods: 1}"):                                           "cannot be overlaid",
		overlay("capacity: {aws.amazon.com/neuron: 1}"):                          "NodeOverlay o: spec.capacity[aws.amazon.com/neuron]",
		overlayRequiring("key: a, operator: NotIn"):                              "at least one value",
		overlayRequiring("key: a, operator: Gt, values: [x]"):                    "whole number",
		overlayRequiring("key: a, operator: Exists, minValues: 1"):               "minValues",
		overlayRequiring("key: kubernetes.io/hostname, operator: Exists"):        "restricted",
		"{apiVersion: karpenter.sh/v1, kind: NodeOverlay}":                       "needs karpenter.sh/v1alpha1",
		"{apiVersion: autoscaling.x-k8s.io/v1alpha1, kind: CapacityBuffer}":      "needs autoscaling.x-k8s.io/v1beta1",
		buffer("podTemplateRef: {name: a}"):                                      "CapacityBuffer shop/b: spec: Invalid value",
		buffer("podTemplateRef: {name: a}, percentage: 5"):                       "needs replicas or limits",
		buffer("podTemplateRef: {name: a}, scalableRef: {kind: Job, name: a}"):   "cannot both be set",
		buffer("scalableRef: {name: a}"):                                         "spec.scalableRef.kind",
		buffer("scalableRef: {kind: Deployment, name: a}, replicas: -1"):         "spec.replicas",
		buffer("scalableRef: {kind: Deployment, name: a}, percentage: -1"):       "spec.percentage",
		"{apiVersion: v1, kind: PodTemplate, metadata: {name: t}, template: {}}": "template.spec.containers",
	} {
		_, err := read(document)
		wantError(t, err, want)
	}
}

func TestBuffersAndWhatTheyReferTo(t *testing.T) {
	set := load(t, buffer("podTemplateRef: {name: t}, limits: {cpu: 4}"), deployment("idle", 0),
		"{apiVersion: v1, kind: PodTemplate, metadata: {name: t, namespace: shop}, template: {spec: {"+containers+"}}}")
	equal(t, "strategy", *set.CapacityBuffers[0].Spec.ProvisioningStrategy, autoscalingv1beta1.StrategyActiveCapacity)
	equal(t, "the last namespace", set.Namespaces[len(set.Namespaces)-1].Name, "shop")
	equal(t, "template", set.Find("PodTemplate", "shop", "t").(*corev1.PodTemplate).Name, "t")
	equal(t, "labels", set.Find("Deployment", "default", "idle").(*appsv1.Deployment).Spec.Template.Labels, map[string]string{"app": "idle"})
	equal(t, "in another namespace", set.Find("PodTemplate", "default", "t"), nil)
	equal(t, "pods", podCount(set), 0)
}
