package aws

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// expectKeptWithoutImage checks that a node has not drifted, and that its type is listed but cannot be launched.
func (w *world) expectKeptWithoutImage(claim *karpv1.NodeClaim, instanceType string) {
	w.Helper()
	w.check(w.Drift(claim) == cloud.Drift{}, "drift is %+v", w.Drift(claim))
	w.check(w.offering(instanceType, zoneA, offering.OnDemand).Unavailable != "", "a type without an image can be launched")
}

func TestATermThatMatchesNothingDriftsNoNodeUntilItIsRemoved(t *testing.T) {
	for name, termFor := range map[string]func(awssim.Image) awsv1.AMISelectorTerm{
		"id":   func(i awssim.Image) awsv1.AMISelectorTerm { return awsv1.AMISelectorTerm{ID: i.ID} },
		"name": func(i awssim.Image) awsv1.AMISelectorTerm { return awsv1.AMISelectorTerm{Name: i.Name} },
		"tags": func(i awssim.Image) awsv1.AMISelectorTerm { return awsv1.AMISelectorTerm{Tags: i.Tags} },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				add := func(name, architecture string) awssim.Image {
					image := awssim.Image{Name: name, Architecture: architecture, Tags: map[string]string{"build": name}}
					image.ID = w.sim.AddImage(image)
					return image
				}
				amd, arm := add("amd", "x86_64"), add("arm", "arm64")
				w.ready(func(s *spec) {
					s.AMIFamily, s.AMISelectorTerms = awsv1.AMIFamilyAL2023, []awsv1.AMISelectorTerm{termFor(amd), termFor(arm)}
				})
				onAMD, onARM := w.node(ofType("m5.large"), onDemand), w.node(ofType("m6g.large"), onDemand)
				w.sim.RemoveImage(arm.ID)
				for range 2 {
					w.pass(2 * time.Minute)
					w.expectKeptWithoutImage(onARM, "m6g.large")
					w.expectDrift(onAMD, "")
					w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionTrue, "spec.amiSelectorTerms[1]")
					w.start()
				}

				w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.AMISelectorTerms[0] = termFor(add("newer", "x86_64")) })
				w.expectDrift(onAMD, "AMIDrift")
				w.expectKeptWithoutImage(onARM, "m6g.large")

				w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.AMISelectorTerms = c.Spec.AMISelectorTerms[:1] })
				w.expectDrift(onARM, "AMIDrift")
			})
		})
	}
}

func TestAnUnpublishedVariantDriftsNoNode(t *testing.T) {
	withClass(t, func(w *world) {
		gpu := w.node(ofType("g5.xlarge"), onDemand)
		w.sim.SetParameter("/aws/service/eks/optimized-ami/1.37/amazon-linux-2023/x86_64/nvidia/recommended/image_id", "")
		w.pass(2 * time.Minute)
		w.expectKeptWithoutImage(gpu, "g5.xlarge")
	})
}

// unpublish makes the images of the class's alias not exist for a version of Kubernetes.
func (w *world) unpublish(kubernetes string) {
	family, release, _ := w.class().Alias()
	for _, name := range api.AliasParameters(family, release, kubernetes) {
		w.sim.SetParameter(name, "")
	}
}

// upgradePastAlias moves the control plane to a version for which the class's alias has no images.
func (w *world) upgradePastAlias(kubernetes string) {
	w.unpublish(kubernetes)
	w.sim.UpgradeCluster(kubernetes)
	w.pass(7 * time.Minute)
}

func TestAnAliasOutlastsUpgradesWithinTheKubeletsSkew(t *testing.T) {
	for _, alias := range []string{"al2023@v20260105", "bottlerocket@v1.60.0", "al2023@latest"} {
		t.Run(alias, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.ready(func(s *spec) { s.AMISelectorTerms[0].Alias = alias })
				old := w.node(ofType("m5.large"), onDemand)
				for _, version := range []string{"1.38", "1.39", "1.40"} {
					w.upgradePastAlias(version)
					for range 2 {
						w.expectReady()
						w.expectDrift(old, "")
						w.check(w.node(ofType("m5.large"), onDemand).Status.ImageID == old.Status.ImageID, "a new node has another image")
						warning := "AliasOutdated: " + alias + " has no images for Kubernetes " + version + ", so nodes launch with those for 1.37"
						w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionTrue, warning)
						w.expectEvent(warning)
						w.start()
						w.pass(time.Minute)
					}
				}
				w.upgradePastAlias("1.41")
				w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionFalse, "AMINotFound")

				w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.AMISelectorTerms[0].Alias = "al2023@v20270101" })
				w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionTrue, "AMIsReady")
				w.check(w.Drift(old).Reason != "", "the new alias does not drift the node")
			})
		})
	}
}

func TestAnEarlierVersionsImageReplacesNoNode(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.node(ofType("m5.large"), onDemand)
		w.unpublish("1.37")
		w.pass(2 * time.Minute)
		w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionTrue, "those for 1.36")
		w.check(w.Drift(claim) == cloud.Drift{}, "drift is %+v", w.Drift(claim))
	})
}

func TestAnAliasOutlastsAnUpgradeUnderANarrowRole(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.DenyResources("/nvidia/")
		w.upgradePastAlias("1.38")
		w.expectReady()
		w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionTrue, "those for 1.37")

		// A refusal does not show that the alias has no images for the cluster's version.
		w.sim.DenyResources("/1.38/")
		w.pass(2 * time.Minute)
		w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionFalse, "ssm:GetParameter")
	})
}
