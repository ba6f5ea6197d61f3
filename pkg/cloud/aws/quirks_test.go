package aws

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// These tests are of what AWS does that its API reference does not make plain.

// renamed gives a type of the small catalogue another name, and the account another region if one is given.
func renamed(from, to, region string) func(*awssim.Config) {
	return func(c *awssim.Config) {
		catalog := *c.Catalog
		catalog.InstanceTypes = slices.Clone(catalog.InstanceTypes)
		if found := offering.Find(catalog.InstanceTypes, from); found != nil {
			found.Name = to
		}
		if region != "" {
			catalog.Region = region
		}
		c.Catalog = &catalog
	}
}

func TestTheFillerBesideThrottlingIsNoShortage(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: "RequestLimitExceeded", InFleetErrors: true, Times: 1})
		claim := w.claim(ofType("m5.large", "m5.xlarge"), onDemand)
		w.expectOutcomes(w.launchAll(claim), map[string]int{"call again": 1})
		codes := w.sim.Fleets()[0].Errors
		w.check(len(codes) == 6 && codes[0] == "RequestLimitExceeded" && codes[5] == "UnfulfillableCapacity", "the simulator answered %v", codes)
		w.check(w.unavailable() == "", "unavailable: %s", w.unavailable())
		w.check(w.instanceOf(w.launch(claim)).Type == "m5.large", "a dearer type was bought")
	})
}

func TestTheFillerBesideABadSettingTakesNothingFromOtherClasses(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: "InvalidUserData.Malformed", InFleetErrors: true, Times: 1})
		w.expectOutcomes(w.launchAll(w.claim(ofType("m5.large", "m5.xlarge"), onDemand)), map[string]int{"class not ready": 1})
		w.changeClass(func(class *awsv1.EC2NodeClass) { class.Spec.UserData = "#!/bin/sh" })
		w.check(w.unavailable() == "", "unavailable: %s", w.unavailable())
	})
}

func TestSpotGoesToTheDeepestPoolThatIsCheaperThanOnDemand(t *testing.T) {
	withClass(t, func(w *world) {
		w.must(w.sim.SetDepth(awssim.Pool{}, awssim.Shallow))
		w.must(w.sim.SetDepth(awssim.Pool{InstanceType: "m5.large", Zone: zoneB}, awssim.Medium))
		w.must(w.sim.SetDepth(awssim.Pool{InstanceType: "c5.2xlarge"}, awssim.Deep))
		limit := w.offering("m5.large", zoneA, offering.OnDemand).Price
		w.check(w.offering("c5.2xlarge", zoneA, offering.Spot).Price > limit, "the deep pool is not dear")
		got := w.instanceOf(w.node(ofType("m5.large", "c5.2xlarge"), spot))
		w.check(got.Type == "m5.large" && got.Zone == zoneB, "got %s in %s at $%v, and on demand costs $%v", got.Type, got.Zone, got.Price, limit)
	})
}

func TestSpotThatIsDearerThanOnDemandServesAClaimThatAllowsNothingElse(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.sim.SetPrice(awssim.Pool{InstanceType: "m5.large", CapacityType: offering.Spot}, 1))
		w.ready(nil)
		w.node(ofType("m5.large"), spot)
	})
}

func TestALastingServerErrorOnSpotEndsInOnDemand(t *testing.T) {
	for _, inside := range []bool{false, true} {
		withClass(t, func(w *world) {
			w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Market: "spot", Code: "InternalError", InFleetErrors: inside})
			claim, began := w.claim(ofType("m5.large"), spot), time.Now()
			for a := w.launchAll(claim)[0]; outcomeOf(a) != "no capacity"; a = w.launchAll(claim)[0] {
				w.check(errors.Is(a.err, cloud.ErrUnavailable) && time.Since(began) < time.Minute, "after %s: %v", time.Since(began), a.err)
				w.pass(5 * time.Second)
			}
			w.check(time.Since(began) >= 30*time.Second, "spot was given up after %s", time.Since(began))
			w.check(w.unavailable() == "c5.2xlarge spot b, m5.xlarge spot a", "unavailable: %s", w.unavailable())
			_, err := w.Find(w.process, w.stored(claim))
			w.check(errors.Is(err, cloud.ErrInstanceNotFound), "the claim cannot be released: %v", err)
			w.node(ofType("m5.large"), onDemand)
			w.expectInstances(1)
		})
	}
}

// The call that gives a request up may end at any moment after the limit, since retries are jittered.
func TestSpotIsBlockedAsSoonAsItsOnlyFleetIsGivenUp(t *testing.T) {
	for range 10 {
		withClass(t, func(w *world) {
			w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Market: "spot", Code: "InternalError"})
			claim, began := w.claim(ofType("m5.large"), spot), time.Now()
			for outcomeOf(w.launchAll(claim)[0]) != "no capacity" {
				w.check(time.Since(began) < time.Minute, "spot is still tried after %s", time.Since(began))
			}
			w.check(w.unavailable() == "c5.2xlarge spot b, m5.xlarge spot a", "unavailable: %s", w.unavailable())
		})
	}
}

func TestAFleetThatLaunchedBeforeItsServerErrorsKeepsItsInstance(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", LoseReply: true, Times: 1})
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: "InternalError"})
		claim := w.claim(ofType("m5.large"), spot)
		w.expectOutcomes(w.launchAll(claim), map[string]int{"call again": 1})
		w.pass(time.Minute)
		w.launch(claim)
		w.expectInstances(1)
	})
}

func TestServerErrorsOfOtherCallsDoNotBlockSpot(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", LoseReply: true})
		claim := w.claim(ofType("m5.large"), spot)
		w.expectOutcomes(w.launchAll(claim), map[string]int{"call again": 1})
		w.sim.ClearFaults()
		w.sim.ForgetFleetReplies()
		w.sim.Inject(awssim.Fault{Action: "ec2:DescribeInstances", Code: "InternalError"})
		for range 3 {
			w.expectOutcomes(w.launchAll(claim), map[string]int{"call again": 1})
			w.pass(20 * time.Second)
		}
		w.check(w.unavailable() == "", "unavailable: %s", w.unavailable())
	})
}

func TestPodAddressesAreNotCountedWherePodsUseOtherSubnets(t *testing.T) {
	inWorld(t, func(w *world) {
		for zone, value := range map[string]string{zoneA: "1", zoneB: "0"} {
			_, err := w.sim.AddSubnet(awssim.Subnet{Zone: zone, FreeAddresses: 4000, Tags: map[string]string{"kubernetes.io/role/cni": value}})
			w.must(err)
		}
		w.ready(nil)
		counted := func(zone string) bool { return w.offering("m5.large", zone, offering.OnDemand).Addresses != nil }
		w.check(!counted(zoneA) && counted(zoneB) && counted(zoneC), "counted: %t, %t and %t", counted(zoneA), counted(zoneB), counted(zoneC))

		cni := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "aws-node"}}
		cni.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", Value: "true"}}}}
		_, err := w.kube.AppsV1().DaemonSets(cni.Namespace).Create(w.Context(), cni, metav1.CreateOptions{})
		w.must(err)
		w.pass(6 * time.Minute)
		w.check(!counted(zoneC), "addresses are counted under custom networking")
	})
}

func TestAnIPv6NodeLaunchesWithAPrefixCount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(func(s *awsv1.EC2NodeClassSpec) { s.IPPrefixCount = new(int32(1)) })
		w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionTrue, "spec.ipPrefixCount has no effect")
		w.check(w.instanceOf(w.node(ofType("m5.large"), onDemand)).Template.Data.Get("NetworkInterface.1.Ipv6AddressCount") == "1", "the node has no address")
	}, func(c *awssim.Config) { c.Cluster.ServiceCIDR = "fd00::/108" })
}

func TestASettingThatEveryTypeRefusesFailsTheDryRun(t *testing.T) {
	inWorld(t, func(w *world) {
		w.apply(func(s *awsv1.EC2NodeClassSpec) {
			s.AssociatePublicIPAddress = new(true)
			s.NetworkInterfaces = []awsv1.NetworkInterface{{InterfaceType: "interface"}, {DeviceIndex: 1, InterfaceType: "interface"}}
		})
		w.pass(10 * time.Second)
		w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionFalse, "associatePublicIPAddress")
	})
}

func TestAnIsolatedRegionLaunches(t *testing.T) {
	withClass(t, func(w *world) { w.node(ofType("m5.large"), onDemand) }, renamed("", "", "us-iso-east-1"))
}

func TestARoleThatMayReadSomeOfAnAliasesImages(t *testing.T) {
	withClass(t, func(w *world) {
		gpu, plain := w.node(ofType("g5.xlarge"), onDemand), w.node(ofType("m5.large"), onDemand)
		w.sim.DenyResources("/nvidia/")
		w.start()
		w.expectReady()
		w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionTrue, "x86_64/nvidia/recommended")
		w.check(w.offering("g5.xlarge", zoneA, offering.OnDemand).Unavailable != "", "a type without an image can be launched")
		w.sim.ReleaseImages()
		w.pass(2 * time.Minute)
		w.check(w.Drift(gpu).Reason == "" && w.Drift(plain).Reason == "AMIDrift", "the drifts are %+v and %+v", w.Drift(gpu), w.Drift(plain))

		w.sim.DenyResources("/aws/service/")
		w.pass(2 * time.Minute)
		w.expectCondition(awsv1.ConditionAMIsReady, metav1.ConditionFalse, "ssm:GetParameter")
	})
}

func TestWindowsHasGPUsAndAddressesOnlyOnKnownTypes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(func(s *awsv1.EC2NodeClassSpec) { s.AMISelectorTerms[0].Alias = "windows2022@latest" })
		gpu := w.node(ofType("g5.xlarge"), onDemand)
		w.check(w.Drift(gpu).Reason == "", "the node's drift is %+v", w.Drift(gpu))
		for name, want := range map[string]bool{"m5.large": true, "t3.large": true, "m99i.large": false} {
			_, has := w.typeNamed(name).Allocatable[awsv1.ResourcePrivateIPv4Address]
			w.check(has == want, "has %s addresses for pods? %t", name, has)
		}
	}, renamed("m8i.large", "m99i.large", ""))
}

func TestBottlerocketBindsAllOfItsFoldersSinceItCan(t *testing.T) {
	for alias, listed := range map[string]bool{"bottlerocket@latest": false, "bottlerocket@v1.46.0": false, "bottlerocket@v1.45.1": true} {
		inWorld(t, func(w *world) {
			w.ready(func(s *awsv1.EC2NodeClassSpec) {
				s.AMISelectorTerms[0].Alias, s.InstanceStorePolicy = alias, awsv1.InstanceStorePolicyRAID0
			})
			data := w.instanceOf(w.node(ofType("g5.xlarge"), onDemand)).UserData
			w.check(strings.Contains(data, "bind") && strings.Contains(data, "--dirs") == listed, "%s: %s", alias, data)
		})
	}
}

func TestAnImageThatOutgrowsTheVolumeStopsOnlyItsOwnTypes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.sim.SetParameter("/aws/service/eks/optimized-ami/1.37/amazon-linux-2023/x86_64/nvidia/recommended/image_id",
			w.sim.AddImage(awssim.Image{Name: "large", BlockDevices: []awssim.BlockDevice{{Name: "/dev/xvda", SizeGiB: 80}}}))
		w.addPool(ofType("g5.xlarge"))
		w.ready(nil)
		w.expectOutcomes(w.launchAll(w.claim(ofType("g5.xlarge", "p4d.24xlarge"), onDemand)), map[string]int{"no capacity": 1})
		w.expectEvent("LaunchRefused: ec2:CreateFleet: InvalidBlockDeviceMapping")
		w.node(ofType("m5.large"), onDemand)
	})
}

func TestTheDryRunHasAPoolsTenancy(t *testing.T) {
	inWorld(t, func(w *world) {
		dedicated := requires(awsv1.LabelInstanceTenancy, awsv1.TenancyDedicated)
		w.sim.DenySharedTenancy()
		w.addPool(dedicated)
		w.ready(nil)
		w.node(ofType("m5.large"), onDemand, dedicated)
	})
}

func TestEFAsGoOnTheCardsThatTakeThem(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.newClaim(ofType("p6-b300.48xlarge"), onDemand)
		claim.Spec.Resources = requests(string(awsv1.ResourceEFA), "1")
		got := w.instanceOf(w.launch(w.create(claim)))
		w.check(got.EFAs == got.Machine.EFAs && got.Interfaces == int(got.EFAs)+1, "%d of %d interfaces are EFAs", got.EFAs, got.Interfaces)
	}, renamed("p4d.24xlarge", "p6-b300.48xlarge", ""))
}

func TestInstancesInAShiftedZoneAreLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.ZonalShift = true
		w.ready(nil)
		shifted, other := w.node(onDemand, inZone(zoneA)), w.node(onDemand, inZone(zoneB))
		w.must(w.sim.ShiftAwayFrom(zoneA, 10*time.Minute))
		w.pass(time.Minute)
		_, findErr := w.Find(w.process, shifted)
		for _, err := range []error{findErr, w.Terminate(w.process, shifted.Status.ProviderID), w.Reboot(w.process, shifted.Status.ProviderID)} {
			w.check(err != nil && strings.Contains(err.Error(), "zonal shift"), "got %v", err)
		}
		w.must(w.Terminate(w.process, other.Status.ProviderID))
		w.check(w.instanceOf(shifted).Live(), "the instance was terminated")
		w.pass(10 * time.Minute)
		w.must(w.Terminate(w.process, shifted.Status.ProviderID))
	})
}

func TestStatusChecksDoNotPageThroughHealthyInstances(t *testing.T) {
	withClass(t, func(w *world) {
		var claims []*karpv1.NodeClaim
		for range 12 {
			claims = append(claims, w.node(ofType("m5.large"), onDemand))
		}
		for _, check := range []awssim.StatusCheck{awssim.SystemCheck, awssim.InstanceCheck} {
			w.must(w.sim.FailStatusCheck(w.instanceOf(claims[0]).ID, check, time.Now()))
		}
		w.pass(3 * time.Minute)
		w.sim.SetPageSize(1)
		problems, err := w.StatusChecks(w.process)
		calls := w.sim.Calls()["ec2:DescribeInstanceStatus"]
		w.check(err == nil && len(problems) == 1 && calls < len(claims), "got %v and %v in %d calls", problems, err, calls)
	})
}

func TestFindSaysWhyAnInstanceFailed(t *testing.T) {
	withClass(t, func(w *world) {
		ended := w.node(ofType("m5.large"), onDemand)
		w.must(w.sim.Terminate(w.instanceOf(ended).ID))
		w.sim.FailBoots("Client.InvalidKMSKey.InvalidState")
		failed := w.node(ofType("m5.large"), onDemand)
		for _, wait := range []time.Duration{2 * time.Second, time.Minute} {
			w.pass(wait)
			for claim, want := range map[*karpv1.NodeClaim]bool{ended: false, failed: true} {
				found, err := w.Find(w.process, claim)
				w.check(strings.Contains(found.Failure, "InvalidKMSKey") == want && (found.Failure != "") == want, "got %+v and %v", found, err)
			}
		}
	})
}
