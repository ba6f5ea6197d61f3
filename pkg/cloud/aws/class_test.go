package aws

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
	discoveryfake "k8s.io/client-go/discovery/fake"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

type spec = awsv1.EC2NodeClassSpec

func TestAClassIsResolvedOverShortPages(t *testing.T) {
	inWorld(t, func(w *world) {
		extra := w.sim.AddSecurityGroup(awssim.SecurityGroup{Name: "extra"})
		w.sim.AddSecurityGroup(awssim.SecurityGroup{Name: "unwanted"})
		w.sim.SetPageSize(20)
		w.apply(func(s *spec) {
			s.SecurityGroupSelectorTerms = append(s.SecurityGroupSelectorTerms, awsv1.SecurityGroupSelectorTerm{Name: "extra"}, awsv1.SecurityGroupSelectorTerm{ID: extra})
		})
		w.expectReady()
		class := w.class()
		status := class.Status
		w.check(len(status.Subnets) == 3 && status.Subnets[0].ZoneID != "" && len(status.SecurityGroups) == 2 && len(status.AMIs) == 5, "status: %+v", status)
		profiles := w.sim.InstanceProfiles()
		w.check(len(profiles) == 1 && profiles[0].Name == status.InstanceProfile && profiles[0].Role == "KarpenterNodeRole-sandbox", "profiles: %+v", profiles)
		w.check(slices.Contains(class.Finalizers, awsv1.FinalizerTermination) && class.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] == nodeclass.HashVersion, "metadata: %+v", class.ObjectMeta)
		w.expectCondition(awsv1.ConditionPermissionsGranted, metav1.ConditionTrue, "")
		types, err := w.InstanceTypes("default")
		w.check(err == nil && len(types) == len(builtin.Machines()), "%d types, %v", len(types), err)
		w.expectInstances(0)
	}, allTypes)
}

func TestAnIdleClassWritesAndAnnouncesNothing(t *testing.T) {
	withClass(t, func(w *world) {
		before, _ := w.InstanceTypes("default")
		var changes atomic.Int32
		w.OnChange(func(string) { changes.Add(1) })
		w.api.ClearActions()
		w.pass(61 * time.Minute)
		after, _ := w.InstanceTypes("default")
		w.check(changes.Load() == 0 && &before[0] == &after[0] && len(w.api.Actions()) == 0, "%d changes, requests %v", changes.Load(), w.api.Actions())
		// The nodes' subnets are looked up every minute, and those for pods every five.
		w.check(w.sim.Calls()["ec2:DescribeSubnets"] == 62+13, "calls: %v", w.sim.Calls())
	})
}

func TestABadClassSaysWhy(t *testing.T) {
	nothing := map[string]string{"no": "such"}
	tooMany := map[string]string{}
	for i := range 44 {
		tooMany[fmt.Sprint("tag", i)] = ""
	}
	for _, test := range []struct {
		condition, text string
		edit            func(*spec)
	}{
		{awsv1.ConditionSubnetsReady, "SubnetsNotFound", func(s *spec) { s.SubnetSelectorTerms[0].Tags = nothing }},
		{awsv1.ConditionSubnetsReady, "SubnetsNotFound", func(s *spec) { s.SubnetSelectorTerms[0].Tags = nil }},
		{awsv1.ConditionSecurityGroupsReady, "SecurityGroupsNotFound", func(s *spec) { s.SecurityGroupSelectorTerms[0].Tags = nothing }},
		{awsv1.ConditionAMIsReady, "AMINotFound", func(s *spec) { s.AMISelectorTerms[0] = awsv1.AMISelectorTerm{ID: "ami-0123"} }},
		{awsv1.ConditionPlacementGroupReady, "PlacementGroupNotFound", func(s *spec) { s.PlacementGroupSelector = &awsv1.PlacementGroupSelector{Name: "none"} }},
		{awsv1.ConditionValidationSucceeded, "Invalid IAM Instance Profile", func(s *spec) { s.Role, s.InstanceProfile = "", "none" }},
		{awsv1.ConditionValidationSucceeded, "EC2 allows 16384", func(s *spec) { s.UserData = "#!/bin/sh\n" + strings.Repeat("#", 16000) }},
		{awsv1.ConditionValidationSucceeded, "spec.userData: not valid TOML", func(s *spec) { s.AMISelectorTerms[0].Alias, s.UserData = "bottlerocket@latest", "[" }},
		{awsv1.ConditionValidationSucceeded, `spec.tags["aws:team"]`, func(s *spec) { s.Tags = map[string]string{"aws:team": ""} }},
		{awsv1.ConditionValidationSucceeded, "longer than 256", func(s *spec) { s.Tags = map[string]string{"team": strings.Repeat("x", 257)} }},
		{awsv1.ConditionValidationSucceeded, "the most is 43", func(s *spec) { s.Tags = tooMany }},
		{awsv1.ConditionValidationSucceeded, "spec.kubelet.kubeReserved[cpu]", func(s *spec) {
			s.Kubelet = &awsv1.KubeletConfiguration{KubeReserved: map[string]string{"cpu": "lots"}}
		}},
		{awsv1.ConditionValidationSucceeded, "InvalidBlockDeviceMapping", func(s *spec) {
			s.BlockDeviceMappings = []awsv1.BlockDeviceMapping{{DeviceName: "/dev/xvda", EBS: &awsv1.BlockDevice{VolumeSize: new(resource.MustParse("1Gi"))}}}
		}},
		{awsv1.ConditionValidationSucceeded, "NoInstanceTypes", func(s *spec) {
			s.NetworkInterfaces = []awsv1.NetworkInterface{{NetworkCardIndex: 99, InterfaceType: awsv1.InterfaceTypeInterface}}
		}},
	} {
		t.Run(test.text, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.apply(test.edit)
				w.expectCondition(test.condition, metav1.ConditionFalse, test.text)
				w.expectCondition(awsv1.ConditionReady, metav1.ConditionFalse, test.condition)
				w.expectEvent(test.text)
				w.expectOutcomes(w.launchAll(w.claim()), map[string]int{"class not ready": 1})
				w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec = newClass(nil).Spec })
				w.expectReady()
			})
		})
	}
}

func TestAMissingPermissionIsNamed(t *testing.T) {
	for action, blocks := range map[string]bool{
		"ec2:DescribeSubnets": true, "ec2:DescribeSecurityGroups": true, "ec2:DescribeImages": true, "ssm:GetParameter": true,
		"ec2:DescribeInstanceTypes": true, "ec2:DescribeInstanceTypeOfferings": true, "eks:DescribeCluster": true,
		"iam:CreateInstanceProfile": true, "iam:PassRole": true, "ec2:CreateLaunchTemplate": true, "ec2:CreateFleet": true, "ec2:RunInstances": true,
		"pricing:GetProducts": false, "ec2:DescribeSpotPriceHistory": false, "iam:ListInstanceProfiles": false, "ec2:DescribeLaunchTemplates": false,
	} {
		t.Run(action, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.sim.Deny(action)
				w.apply(nil)
				status := w.Class("default")
				w.check(status.Ready != blocks && !status.Pending && strings.Contains(status.Message, action) == blocks, "status: %+v", status)
				w.pass(time.Minute)
				w.expectCondition(awsv1.ConditionPermissionsGranted, metav1.ConditionFalse, action)
				w.expectEvent(action)
				w.sim.Allow(action)
				if w.pass(2 * time.Minute); action == "iam:ListInstanceProfiles" {
					w.pass(profileRefresh)
				}
				w.expectReady()
				w.expectCondition(awsv1.ConditionPermissionsGranted, metav1.ConditionTrue, "")
			})
		})
	}
}

func TestADenialOutlastsThrottling(t *testing.T) {
	inWorld(t, func(w *world) {
		w.sim.Deny("ec2:RunInstances")
		w.apply(nil)
		w.sim.Inject(awssim.Fault{Action: "ec2:RunInstances", Code: "RequestLimitExceeded"})
		w.pass(5 * time.Minute)
		w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionFalse, "ec2:RunInstances")
	})
}

func TestAnOutageKeepsAReadyClassAndPostponesANewOne(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "*:Describe*", Code: "InternalError"})
		w.sim.Inject(awssim.Fault{Action: "*:Get*", Code: "InternalError", Status: 500})
		w.pass(20 * time.Minute)
		w.expectReady()
		w.node(ofType("m5.large"), onDemand)

		w.start()
		w.pass(time.Minute)
		w.check(w.Class("default").Pending && len(w.class().Status.Subnets) == 3, "after a restart: %+v, %+v", w.Class("default"), w.class().Status)
		w.expectCondition(awsv1.ConditionSubnetsReady, metav1.ConditionUnknown, "InternalError")
		w.expectOutcomes(w.launchAll(w.claim()), map[string]int{"call again": 1})
		w.sim.ClearFaults()
		w.pass(2 * time.Minute)
		w.expectReady()
	})
}

func TestAClassWaitsForARegion(t *testing.T) {
	inWorld(t, func(w *world) {
		w.regionless.Store(true)
		w.apply(nil)
		w.expectCondition(awsv1.ConditionSubnetsReady, metav1.ConditionUnknown, "no AWS region")
		_, err := w.List(w.process)
		w.check(err != nil && w.Class("default").Pending, "listing gave %v, and the class is %+v", err, w.Class("default"))
		w.regionless.Store(false)
		w.pass(10 * time.Second)
		w.expectReady()
	})
}

func TestARestartDuringAPartialOutageStillLaunches(t *testing.T) {
	for _, fault := range []awssim.Fault{{Action: "ssm:*"}, {Action: "iam:*"}, {Action: "ec2:RunInstances", DryRuns: true}} {
		t.Run(fault.Action, func(t *testing.T) {
			withClass(t, func(w *world) {
				fault.Code = "InternalError"
				w.sim.Inject(fault)
				w.start()
				w.pass(30 * time.Second)
				w.expectReady()
				w.node(ofType("m5.large"), onDemand)
			})
		})
	}
}

func TestARestartLeavesTheStatusAlone(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "eks:DescribeCluster", Delay: time.Second})
		w.api.ClearActions()
		w.start()
		for _, action := range w.api.Actions() {
			w.check(action.GetVerb() != "patch", "a write: %s", action)
		}
		w.expectReady()
	})
}

func TestAClassWithAProfileNeverCallsIAM(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.IsolatedVPC = true
		w.sim.AddInstanceProfile(awssim.InstanceProfile{Name: "mine", Path: "/", Role: "KarpenterNodeRole-sandbox"})
		w.ready(func(s *spec) { s.Role, s.InstanceProfile = "", "mine" })
		claim := w.node(ofType("m5.large"), onDemand)
		w.check(w.instanceOf(claim).Profile.Name == "mine", "profile %+v", w.instanceOf(claim).Profile)
		w.remove(claim)
		w.changeClass(func(c *awsv1.EC2NodeClass) { c.DeletionTimestamp = new(metav1.Now()) })
		w.check(len(w.class().Finalizers) == 0, "the finalizer stays")
		for action := range w.sim.Calls() {
			w.check(!strings.HasPrefix(action, "iam:") && !strings.HasPrefix(action, "pricing:"), "called %s", action)
		}
	})
}

func TestAnOldProfileStaysWhileItIsUsed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ready(nil)
		old := w.node(ofType("m5.large"), onDemand)
		w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.Role = "teams/second" })
		w.check(w.instanceOf(w.node(ofType("m5.large"), onDemand)).Profile.Role == "second", "the new role is not used")
		w.pass(profileRefresh + time.Minute)
		w.check(len(w.sim.InstanceProfiles()) == 2, "profiles: %+v", w.sim.InstanceProfiles())
		w.remove(old)
		w.pass(profileRefresh + time.Minute)
		profiles := w.sim.InstanceProfiles()
		w.check(len(profiles) == 1 && profiles[0].Role == "second", "profiles: %+v", profiles)
	}, func(c *awssim.Config) { c.ShippedPolicy = false }) // That policy passes only one role.
}

func TestKarpentersProfileIsKept(t *testing.T) {
	inWorld(t, func(w *world) {
		class := newClass(nil)
		class.Status.InstanceProfile = "sandbox_15263850527908951183"
		w.sim.AddInstanceProfile(awssim.InstanceProfile{Name: class.Status.InstanceProfile, Path: "/karpenter/us-east-1/sandbox/class-uid/", Role: class.Spec.Role})
		_, err := w.api.AWSV1().EC2NodeClasses().Create(w.Context(), class, metav1.CreateOptions{})
		w.must(err)
		w.start()
		w.expectReady()
		w.check(w.class().Status.InstanceProfile == class.Status.InstanceProfile && len(w.sim.InstanceProfiles()) == 1, "profiles: %+v", w.sim.InstanceProfiles())
	})
}

func TestADeletedClassWaitsForItsClaimsAndCleansUp(t *testing.T) {
	for _, denied := range []string{"nothing", "iam:ListInstanceProfiles"} {
		withClass(t, func(w *world) {
			w.sim.Deny(denied)
			claim := w.node(ofType("m5.large"), onDemand)
			w.changeClass(func(c *awsv1.EC2NodeClass) { c.DeletionTimestamp = new(metav1.Now()) })
			w.expectEvent("WaitingOnNodeClaimTermination")
			_, err := w.InstanceTypes("default")
			_, notReady := errors.AsType[*cloud.ClassNotReadyError](err)
			w.check(notReady && len(w.class().Finalizers) == 1 && len(w.sim.InstanceProfiles()) == 1, "while it has a claim: %v, %v", err, w.class().Finalizers)
			w.remove(claim)
			w.pass(time.Second)
			w.check(len(w.class().Finalizers)+len(w.sim.InstanceProfiles())+len(w.sim.LaunchTemplates()) == 0,
				"left: %v, %v, %d templates", w.class().Finalizers, w.sim.InstanceProfiles(), len(w.sim.LaunchTemplates()))
		})
	}
}

func TestAClusterThatEKSDoesNotRun(t *testing.T) {
	inWorld(t, func(w *world) {
		w.sim.Deny("eks:DescribeCluster")
		w.options.ClusterEndpoint = "https://api.example.com"
		w.kube.Discovery().(*discoveryfake.FakeDiscovery).FakedServerVersion = &version.Info{GitVersion: "v1.37.2+build"}
		w.must(w.kube.Tracker().Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-root-ca.crt"}, Data: map[string]string{"ca.crt": "own"}}))
		w.must(w.kube.Tracker().Add(&networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{"10.96.0.0/12"}}}))
		w.ready(nil)
		w.expectCondition(awsv1.ConditionPermissionsGranted, metav1.ConditionTrue, "")
		data := w.instanceOf(w.node(ofType("m5.large"), onDemand)).UserData
		for _, want := range []string{"https://api.example.com", "b3du", "10.96.0.0/12"} {
			w.check(strings.Contains(data, want), "the user data lacks %s:\n%s", want, data)
		}

		w.options.EKSControlPlane = true
		w.start()
		w.check(strings.Contains(w.Class("default").Message, "eks:DescribeCluster"), "status: %+v", w.Class("default"))
	})
}

func TestNodesUseTheAddressOfTheDNSService(t *testing.T) {
	inWorld(t, func(w *world) {
		var failing atomic.Bool
		w.kube.PrependReactor("get", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			return failing.Load(), nil, errors.New("no answer")
		})
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-dns"}, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}
		w.must(w.kube.Tracker().Add(service))
		w.ready(nil)
		earlier := w.node(ofType("m5.large"), onDemand)

		service.Spec.ClusterIP = "10.100.7.53"
		_, err := w.kube.CoreV1().Services("kube-system").Update(w.Context(), service, metav1.UpdateOptions{})
		w.must(err)
		failing.Store(true)
		w.start()
		status := w.Class("default")
		w.check(!status.Ready && strings.Contains(status.Message, "kube-system/kube-dns: no answer"), "with no address ever read, the status is %+v", status)

		// Once the address is known, it is kept through failures.
		for _, fail := range []bool{false, true} {
			failing.Store(fail)
			w.pass(6 * time.Minute)
			data := w.instanceOf(w.node(ofType("m5.large"), onDemand)).UserData
			w.check(strings.Contains(data, "10.100.7.53"), "the user data is:\n%s", data)
			w.expectDrift(earlier, "")
		}
	})
}

func TestBadOptionsNameTheirFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Options){
		"--cluster-name is required":        func(o *Options) { o.ClusterName = "" },
		"--cluster-name=":                   func(o *Options) { o.ClusterName = "prod*" },
		"--cluster-endpoint":                func(o *Options) { o.ClusterEndpoint = "api.example.com" },
		"--cluster-ca-bundle":               func(o *Options) { o.ClusterCABundle = "-----BEGIN" },
		"--vm-memory-overhead-percent":      func(o *Options) { o.Sizing.MemoryOverhead = 7.5 },
		"--reserved-enis":                   func(o *Options) { o.Sizing.ReservedENIs = -1 },
		"--ami-refresh-interval":            func(o *Options) { o.AMIRefresh = 0 },
		"--security-group-refresh-interval": func(o *Options) { o.SecurityGroupRefresh = 0 },
		"--subnet-refresh-interval":         func(o *Options) { o.SubnetRefresh = 0 },
	} {
		options := DefaultOptions()
		options.ClusterName = "prod"
		spoil(&options)
		if err := options.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}
