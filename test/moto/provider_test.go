package moto

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubefake "k8s.io/client-go/kubernetes/fake"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
)

const (
	cluster  = "nodes"
	nodeRole = "KarpenterNodeRole-" + cluster
	x86Image = "ami-00000000000000002"
	armImage = "ami-00000000000000003"
)

// world is a provider between moto and a fake API server.
type world struct {
	*aws.Provider
	t   *testing.T
	ctx context.Context
	api *fake.Clientset
	ec2 *ec2.Client
	// subnets has the ID of the class's subnet in each zone.
	subnets map[string]string
	group   string
}

// Event implements the recorder of aws.Cluster.
func (w *world) Event(_ runtime.Object, _, reason, message string) { w.t.Log(reason, message) }

func equal[T any](w *world, what string, got, want T) {
	w.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestLifeOfAClassAndItsInstances(t *testing.T) {
	w := &world{t: t, ctx: t.Context(), api: fake.NewSimpleClientset(), ec2: ec2.NewFromConfig(config()), subnets: map[string]string{}}
	w.createCluster()
	w.startProvider()
	w.createClass()

	claims := []*karpv1.NodeClaim{
		w.createClaim("first", "m5.large", "us-east-1a", karpv1.CapacityTypeOnDemand),
		w.createClaim("twin", "m5.large", "us-east-1a", karpv1.CapacityTypeOnDemand),
		w.createClaim("arm-spot", "c6g.xlarge", "us-east-1b", karpv1.CapacityTypeSpot),
	}
	w.launch(claims)
	equal(w, "images", []string{claims[0].Status.ImageID, claims[2].Status.ImageID}, []string{x86Image, armImage})
	allocatable := claims[0].Status.Allocatable
	equal(w, "m5.large", fmt.Sprint(allocatable.Pods(), allocatable.Cpu(), allocatable.Memory(), allocatable.StorageEphemeral()), "29 1930m 6903Mi 17Gi")
	for _, claim := range claims {
		w.checkInstance(claim)
	}
	equal(w, "instances listed", len(must(w.List(w.ctx))), len(claims))
	equal(w, "failed status checks", must(w.StatusChecks(w.ctx)), nil)

	for _, claim := range claims {
		await(t, "the end of "+claim.Name, func() bool {
			err := w.Terminate(w.ctx, claim.Status.ProviderID)
			if err != nil && !errors.Is(err, cloud.ErrInstanceNotFound) {
				t.Fatal(err)
			}
			return err != nil
		})
		equal(w, "state", w.describe(claim).State.Name, ec2types.InstanceStateNameTerminated)
		equal(w, "deleting the claim", w.api.KarpenterV1().NodeClaims().Delete(w.ctx, claim.Name, metav1.DeleteOptions{}), nil)
	}
	equal(w, "instances left", must(w.List(w.ctx)), nil)
	w.deleteClass()
}

func (w *world) createCluster() {
	createStack(w.t, cluster)
	tagged := func(resourceType ec2types.ResourceType, value string) []ec2types.TagSpecification {
		return []ec2types.TagSpecification{{ResourceType: resourceType, Tags: []ec2types.Tag{{Key: new("karpenter.sh/discovery"), Value: &value}}}}
	}
	vpc := must(w.ec2.CreateVpc(w.ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")})).Vpc.VpcId
	for i, owner := range []string{cluster, cluster, "another"} {
		subnet := must(w.ec2.CreateSubnet(w.ctx, &ec2.CreateSubnetInput{
			VpcId: vpc, AvailabilityZone: new(region + string(rune('a'+i))), CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", i)), TagSpecifications: tagged("subnet", owner),
		})).Subnet
		if owner == cluster {
			w.subnets[*subnet.AvailabilityZone] = *subnet.SubnetId
		}
	}
	w.group = *must(w.ec2.CreateSecurityGroup(w.ctx, &ec2.CreateSecurityGroupInput{
		VpcId: vpc, GroupName: new(cluster), Description: new("nodes"), TagSpecifications: tagged("security-group", cluster),
	})).GroupId
	must(eks.NewFromConfig(config()).CreateCluster(w.ctx, &eks.CreateClusterInput{
		Name: new(cluster), Version: new("1.34"), RoleArn: new("arn:aws:iam::123456789012:role/cluster"), ResourcesVpcConfig: &ekstypes.VpcConfigRequest{},
		KubernetesNetworkConfig: &ekstypes.KubernetesNetworkConfigRequest{ServiceIpv4Cidr: new("172.20.0.0/16")},
	}))
	must(ssm.NewFromConfig(config()).PutParameter(w.ctx, &ssm.PutParameterInput{Name: new("/karpenter/arm"), Type: "String", Value: new(armImage)}))
}

func (w *world) startProvider() {
	options := aws.DefaultOptions()
	options.ClusterName, options.IsolatedVPC = cluster, true // moto has no price list.
	informers := externalversions.NewSharedInformerFactory(w.api, 0)
	w.Provider = must(aws.New(options, aws.Cluster{Kube: kubefake.NewSimpleClientset(), Karpenter: w.api, Informers: informers, Events: w},
		func(ctx context.Context) (*api.Client, error) { return api.Connect(ctx, config()) }))
	informers.Start(w.ctx.Done())
	informers.WaitForCacheSync(w.ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { w.Run(w.ctx) })
	w.t.Cleanup(running.Wait)
}

func (w *world) class() *awsv1.EC2NodeClass {
	return must(w.api.AWSV1().EC2NodeClasses().Get(w.ctx, "default", metav1.GetOptions{}))
}

func (w *world) createClass() {
	discovery := map[string]string{"karpenter.sh/discovery": cluster}
	must(w.api.AWSV1().EC2NodeClasses().Create(w.ctx, &awsv1.EC2NodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: "default", UID: "class", Generation: 1},
		Spec: awsv1.EC2NodeClassSpec{
			Role: nodeRole, AMIFamily: awsv1.AMIFamilyAL2023, Tags: map[string]string{"team": "a & b"},
			AMISelectorTerms:           []awsv1.AMISelectorTerm{{Name: "node-x86_64-*"}, {SSMParameter: "/karpenter/arm"}},
			SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: discovery}},
			SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Tags: discovery}},
		},
	}, metav1.CreateOptions{}))
	await(w.t, "the class to be resolved", func() bool {
		ready := condition.Get(w.class(), condition.Ready)
		return ready != nil && ready.Status != metav1.ConditionUnknown
	})
	status := w.class().Status
	if !condition.IsTrue(w.class(), condition.Ready) {
		w.t.Fatalf("the class is not ready: %+v", status.Conditions)
	}
	subnets, images := map[string]string{}, []string{}
	for _, subnet := range status.Subnets {
		subnets[subnet.Zone] = subnet.ID
	}
	for _, image := range status.AMIs {
		images = append(images, image.ID)
	}
	equal(w, "subnets", subnets, w.subnets)
	equal(w, "security groups", status.SecurityGroups, []awsv1.SecurityGroup{{ID: w.group, Name: cluster}})
	equal(w, "the newest images", slices.Sorted(slices.Values(images)), []string{x86Image, armImage})
	equal(w, "profiles", w.profiles(), []string{status.InstanceProfile + " " + nodeRole})
}

func (w *world) profiles() (withRoles []string) {
	for _, profile := range must(iam.NewFromConfig(config()).ListInstanceProfiles(w.ctx, &iam.ListInstanceProfilesInput{})).InstanceProfiles {
		words := []string{*profile.InstanceProfileName}
		for _, role := range profile.Roles {
			words = append(words, *role.RoleName)
		}
		withRoles = append(withRoles, strings.Join(words, " "))
	}
	return withRoles
}

func (w *world) createClaim(name, instanceType, zone, capacityType string) *karpv1.NodeClaim {
	in := func(key, value string) karpv1.Requirement {
		return karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	}
	return must(w.api.KarpenterV1().NodeClaims().Create(w.ctx, &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{karpv1.LabelNodePool: "general"}},
		Spec: karpv1.NodeClaimSpec{
			NodeClassRef: karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"},
			Requirements: []karpv1.Requirement{in(corev1.LabelInstanceTypeStable, instanceType), in(corev1.LabelTopologyZone, zone), in(karpv1.LabelCapacityType, capacityType)},
		},
	}, metav1.CreateOptions{}))
}

// launch starts the claims together, so that equal ones share a fleet, and records the answers on them.
func (w *world) launch(claims []*karpv1.NodeClaim) {
	answers, errs := make([]*cloud.Launched, len(claims)), make([]error, len(claims))
	var running sync.WaitGroup
	for i, claim := range claims {
		running.Go(func() { answers[i], errs[i] = w.Launch(w.ctx, claim, nil) })
	}
	running.Wait()
	if err := errors.Join(errs...); err != nil {
		w.t.Fatal(err)
	}
	for i, claim := range claims {
		claim.Labels, claim.Annotations = labels.Merge(claim.Labels, answers[i].Labels), answers[i].Annotations
		claim.Status = karpv1.NodeClaimStatus{ProviderID: answers[i].ProviderID, ImageID: answers[i].ImageID, Allocatable: answers[i].Allocatable, NodeName: "node-" + claim.Name}
		must(w.api.KarpenterV1().NodeClaims().Update(w.ctx, claim, metav1.UpdateOptions{}))
	}
}

func (w *world) describe(claim *karpv1.NodeClaim) ec2types.Instance {
	input := &ec2.DescribeInstancesInput{InstanceIds: []string{cloud.InstanceID(claim.Status.ProviderID)}}
	return must(w.ec2.DescribeInstances(w.ctx, input)).Reservations[0].Instances[0]
}

func (w *world) checkInstance(claim *karpv1.NodeClaim) {
	equal(w, "state", must(w.Find(w.ctx, claim)).State, cloud.InstanceRunning)
	must(w.Tag(w.ctx, claim))
	instance, wanted := w.describe(claim), claim.Spec.Requirements
	instanceType, zone, capacityType := wanted[0].Values[0], wanted[1].Values[0], wanted[2].Values[0]
	equal(w, claim.Name,
		[]string{string(instance.InstanceType), *instance.SubnetId, *instance.ImageId, claim.Status.ProviderID, claim.Labels[karpv1.LabelCapacityType]},
		[]string{instanceType, w.subnets[zone], claim.Status.ImageID, "aws:///" + zone + "/" + *instance.InstanceId, capacityType})
	equal(w, claim.Name+" is spot", instance.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot, capacityType == karpv1.CapacityTypeSpot)
	tags := map[string]string{}
	for _, tag := range instance.Tags {
		tags[*tag.Key] = *tag.Value
	}
	for key, value := range map[string]string{
		"kubernetes.io/cluster/" + cluster: "owned", "eks:eks-cluster-name": cluster, "karpenter.sh/nodepool": "general",
		"karpenter.k8s.aws/ec2nodeclass": "default", "karpenter.sh/nodeclaim": claim.Name, "Name": claim.Status.NodeName, "team": "a & b",
	} {
		equal(w, "tag "+key, tags[key], value)
	}
}

func (w *world) deleteClass() {
	templates := func() int {
		return len(must(w.ec2.DescribeLaunchTemplates(w.ctx, &ec2.DescribeLaunchTemplatesInput{})).LaunchTemplates)
	}
	equal(w, "templates for the dry run and two shapes", templates(), 3)
	class := w.class()
	class.DeletionTimestamp = new(metav1.Now()) // The fake API server knows nothing of finalizers.
	must(w.api.AWSV1().EC2NodeClasses().Update(w.ctx, class, metav1.UpdateOptions{}))
	await(w.t, "the class's finalizer to go", func() bool { return len(w.class().Finalizers) == 0 })
	equal(w, "templates left", templates(), 0)
	equal(w, "profiles left", w.profiles(), nil)
}
