package check

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// The condition keys that differ from call to call, and the prefixes of those for tags.
const (
	keyCreateAction = "ec2:CreateAction"
	keyPassedTo     = "iam:PassedToService"
	keyShifted      = "arc-zonal-shift:ResourceIdentifier"
	keyRequestTag   = "aws:RequestTag/"
	keyResourceTag  = "aws:ResourceTag/"
)

// someID stands for the ID of a resource that is yet to be made.
const someID = "-0123456789abcdef0"

// Need is a call that the controller makes, with the resources and condition keys that IAM would see.
type Need struct {
	api.Access

	// Without says what is lost without it. It is empty if the controller cannot work without it.
	Without string
	// AnyOf means that one of the resources will do, though not for all instance types.
	AnyOf bool
	// Err says why its resources are not known.
	Err error
}

// needs collects each Need once.
type needs struct {
	*Facts

	account api.Account
	list    []Need
}

// Needs lists what the controller would call, given the settings, the queue and the classes.
func (f *Facts) Needs() []Need {
	n := &needs{Facts: f, account: f.Account.Value}
	n.reads()
	n.queue()
	if err := f.Objects.noClasses(); err != nil {
		n.add(Need{Access: api.Access{Action: "ec2:CreateFleet"}, Err: err})
	}
	for i, class := range f.Objects.Classes.Value {
		n.selected(class)
		n.images(class)
		// Classes with the same tags of their own are taken to fare alike, since each call takes IAM a moment.
		if !slices.ContainsFunc(f.Objects.Classes.Value[:i], func(other Class) bool {
			return maps.Equal(other.Spec.Tags, class.Spec.Tags) && (other.Spec.Role == "") == (class.Spec.Role == "")
		}) {
			n.launches(class)
			n.profiles(class)
		}
	}
	common := f.sessionTags("aws:PrincipalTag/")
	common["aws:SecureTransport"], common["ec2:Region"] = "true", f.Region
	common["aws:PrincipalArn"], _ = f.ControllerRoleARN() // Nothing is simulated without it.
	for i := range n.list {
		maps.Copy(n.list[i].Context, keysOf("", common))
	}
	return n.list
}

// add merges the resources of needs that differ in nothing else.
func (n *needs) add(need Need) {
	if need.Context == nil {
		need.Context = map[string][]string{}
	}
	for i := range n.list {
		other := &n.list[i]
		if other.Action == need.Action && other.Without == need.Without && other.AnyOf == need.AnyOf && other.Err == nil && need.Err == nil &&
			maps.EqualFunc(other.Context, need.Context, slices.Equal) && (!need.AnyOf || slices.Equal(other.Resources, need.Resources)) {
			if !need.AnyOf {
				other.Resources = slices.Compact(slices.Sorted(slices.Values(slices.Concat(other.Resources, need.Resources))))
			}
			return
		}
	}
	n.list = append(n.list, need)
}

func (n *needs) must(action string, context map[string][]string, resources ...string) {
	n.add(Need{Access: api.Access{Action: action, Resources: resources, Context: maps.Clone(context)}})
}

func (n *needs) should(action, without string, context map[string][]string, resources ...string) {
	n.add(Need{Access: api.Access{Action: action, Resources: resources, Context: maps.Clone(context)}, Without: without})
}

func (n *needs) ec2(resources ...string) []string {
	arns := make([]string, len(resources))
	for i, resource := range resources {
		arns[i] = n.account.ARN("ec2", resource)
	}
	return arns
}

func keysOf(prefix string, values map[string]string) map[string][]string {
	keys := map[string][]string{}
	for name, value := range values {
		keys[prefix+name] = []string{value}
	}
	return keys
}

func requesting(tags map[string]string) map[string][]string {
	keys := keysOf(keyRequestTag, tags)
	keys[api.KeyTagKeys] = slices.Sorted(maps.Keys(tags))
	return keys
}

// tagged has a resource's tags under both of the names that a service gives them.
func tagged(service string, tags map[string]string) map[string][]string {
	return merged(keysOf(keyResourceTag, tags), keysOf(service+":ResourceTag/", tags))
}

func merged(a, b map[string][]string) map[string][]string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return all
}

func (n *needs) reads() {
	for _, what := range []string{"Images", "InstanceTypeOfferings", "InstanceTypes", "Instances", "LaunchTemplates", "SecurityGroups", "SpotPriceHistory", "Subnets"} {
		n.must("ec2:Describe"+what, nil)
	}
	n.should("ec2:DescribeInstanceStatus", "failed status checks go unnoticed", nil)
	if n.account.HasPricingAPI() && !isTrue(n.Controller.setting("isolated-vpc")) {
		n.should("pricing:GetProducts", "on-demand prices are estimates", nil)
	}
	cluster := n.account.ARN("eks", "cluster/"+n.ClusterName)
	if !n.Controller.eksOptional() {
		n.must("eks:DescribeCluster", nil, cluster)
	}
	if isTrue(n.Controller.setting("enable-zonal-shift")) {
		n.should("arc-zonal-shift:GetManagedResource", "zonal shifts go unnoticed", map[string][]string{keyShifted: {cluster}})
	}
}

func (n *needs) queue() {
	name, stated := n.QueueName()
	if name == "" || !stated && n.Queue.Err == nil && n.Queue.Value.ARN == "" {
		return
	}
	account, actions := n.account, []string{"sqs:DeleteMessage", "sqs:ReceiveMessage", "sqs:GetQueueUrl"}
	if address, err := url.Parse(name); err == nil && address.Host != "" {
		account.ID, name, actions = path.Base(path.Dir(address.Path)), path.Base(address.Path), actions[:2]
	}
	for _, action := range actions {
		n.must(action, nil, cmp.Or(n.Queue.Value.ARN, account.ARN("sqs", name)))
	}
}

// selected adds the use of the subnets, images and other resources that a class selects. They have none of our tags.
func (n *needs) selected(class Class) {
	if err := cmp.Or(class.Subnets.Err, class.Groups.Err, class.Images.Err); err != nil {
		n.add(Need{Access: api.Access{Action: "ec2:RunInstances"}, Err: err})
	}
	var ofFleet, ofInstance []string
	for _, subnet := range class.Subnets.Value {
		ofFleet = append(ofFleet, n.ec2("subnet/"+subnet.ID)...)
	}
	for _, image := range class.Images.Value.AMIs {
		ofFleet = append(ofFleet, n.account.PublicARN("ec2", "image/"+image.ID))
	}
	for _, group := range class.Groups.Value {
		ofInstance = append(ofInstance, n.ec2("security-group/"+group.ID)...)
	}
	for _, device := range class.Spec.BlockDeviceMappings {
		if device.EBS != nil && device.EBS.SnapshotID != "" {
			ofInstance = append(ofInstance, n.account.PublicARN("ec2", "snapshot/"+device.EBS.SnapshotID))
		}
	}
	for _, term := range class.Spec.CapacityReservationSelectorTerms {
		n.must("ec2:DescribeCapacityReservations", nil)
		ofInstance = append(ofInstance, n.ec2("capacity-reservation/"+cmp.Or(term.ID, "cr"+someID))...)
	}
	if group := class.Spec.PlacementGroupSelector; group != nil {
		n.must("ec2:DescribePlacementGroups", nil)
		ofFleet = append(ofFleet, n.ec2("placement-group/"+cmp.Or(group.Name, group.ID))...)
	}
	if len(ofFleet) > 0 {
		n.must("ec2:CreateFleet", nil, ofFleet...)
		n.must("ec2:RunInstances", nil, slices.Concat(ofFleet, ofInstance)...)
	}

	if arn, err := n.NodeRoleARN(class.Role.Value); class.Role.Err != nil || err != nil {
		n.add(Need{Access: api.Access{Action: "iam:PassRole"}, Err: cmp.Or(class.Role.Err, err)})
	} else {
		service := "ec2.amazonaws.com"
		if n.account.Partition == "aws-cn" {
			service += ".cn"
		}
		n.must("iam:PassRole", map[string][]string{keyPassedTo: {service}}, arn)
	}
}

func (n *needs) images(class Class) {
	parameter := func(name string) string {
		switch {
		case strings.HasPrefix(name, "arn:"):
			return name
		case strings.HasPrefix(name, "/aws/service/"):
			return n.account.PublicARN("ssm", "parameter"+name)
		default:
			return n.account.ARN("ssm", "parameter/"+strings.TrimPrefix(name, "/"))
		}
	}
	if family, version, aliased := class.Alias(); aliased {
		need := Need{Access: api.Access{Action: "ssm:GetParameter"}, AnyOf: true}
		for _, name := range api.AliasParameters(family, version, n.MinorVersion()) {
			need.Resources = append(need.Resources, parameter(name))
		}
		n.add(need)
	}
	for _, term := range class.Spec.AMISelectorTerms {
		if term.SSMParameter != "" {
			n.must("ssm:GetParameter", nil, parameter(term.SSMParameter))
		}
	}
}

// tagsOf returns a class's own tags, and those that name the cluster and the class.
func (n *needs) tagsOf(class Class) map[string]string {
	return labels.Merge(class.Spec.Tags, labels.Set{
		awsv1.TagClusterPrefix + n.ClusterName: awsv1.TagClusterOwned, awsv1.TagEKSClusterName: n.ClusterName, awsv1.TagEC2NodeClass: class.Name,
	})
}

func (n *needs) launches(class Class) {
	tags := n.tagsOf(class)
	tags[awsv1.TagNodePool] = "default"
	for _, pool := range slices.Backward(n.Objects.ourPools()) {
		if pool.Spec.Template.Spec.NodeClassRef.Name == class.Name {
			tags[awsv1.TagNodePool] = pool.Name
		}
	}
	withToken := requesting(labels.Merge(tags, labels.Set{api.TagLaunchToken: "token"}))
	create := func(action string, context map[string][]string, resources ...string) {
		n.must("ec2:"+action, context, n.ec2(resources...)...)
		n.must("ec2:CreateTags", merged(context, map[string][]string{keyCreateAction: {action}}), n.ec2(resources...)...)
	}
	create("CreateLaunchTemplate", requesting(tags), "launch-template/*")
	create("CreateFleet", withToken, "fleet/*", "instance/*", "volume/*")
	tokens := cmp.Or(cmp.Or(class.Spec.MetadataOptions, &awsv1.MetadataOptions{}).HTTPTokens, "required")
	create("RunInstances", merged(withToken, map[string][]string{"ec2:MetadataHttpTokens": {tokens}}), "instance/*", "network-interface/*", "volume/*")

	owned, template, instance := tagged("ec2", tags), n.ec2("launch-template/lt"+someID), n.ec2("instance/i"+someID)
	for _, action := range []string{"ec2:CreateFleet", "ec2:RunInstances", "ec2:DeleteLaunchTemplate"} {
		n.must(action, owned, template...)
	}
	n.must("ec2:TerminateInstances", owned, instance...)
	n.should("ec2:CreateTags", "instances are not named after their nodes",
		merged(owned, requesting(map[string]string{awsv1.TagName: "node", awsv1.TagNodeClaim: "claim"})), instance...)
	if gatesOn(n.Controller.setting("aws-feature-gates"))["RebootForRepair"] {
		n.should("ec2:RebootInstances", "a node that a reboot would repair is replaced", owned, instance...)
	}
}

func (n *needs) profiles(class Class) {
	if class.Spec.Role == "" {
		return
	}
	tags := n.tagsOf(class)
	tags[corev1.LabelTopologyRegion] = n.Region
	profile := n.account.ARN("iam", path.Join("instance-profile/karpenter", n.Region, n.ClusterName, cmp.Or(string(class.UID), "uid"), n.ClusterName+"_0123456789abcdef"))
	owned := tagged("iam", tags)
	for _, verb := range []string{"Create", "Tag"} {
		n.must("iam:"+verb+"InstanceProfile", merged(owned, requesting(tags)), profile)
	}
	for _, verb := range []string{"Get", "AddRoleTo", "RemoveRoleFrom", "Delete"} {
		n.must("iam:"+verb+"InstanceProfile", owned, profile)
	}
	n.should("iam:ListInstanceProfiles", "the profile of a class's earlier role is not deleted", nil)
}
