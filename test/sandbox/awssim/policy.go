package awssim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// access is one question to IAM: may the caller do this to that? A call may raise many.
type access struct {
	action, resource          string
	requestTags, resourceTags map[string]string
	// keys holds any other condition keys.
	keys map[string]string
}

func (s *Simulator) loadPolicies() error {
	if s.config.KarpenterPolicy {
		s.policies = append(s.policies, s.karpenterAllows)
	}
	if !s.config.ShippedPolicy {
		return nil
	}
	policy, err := ShippedPolicy(map[string]string{
		"AWS::Partition": s.partition(), "AWS::Region": s.region, "AWS::AccountId": Account,
		"ClusterName": s.config.Cluster.Name, "AMIParameters": "/*",
		"NodeRole.Arn": s.arn("iam", "role/*"), "Queue.Arn": s.arn("sqs", s.config.Cluster.Name),
	})
	s.policies = append(s.policies, policy.allows)
	return err
}

// Deny takes permissions away. A launch also needs ec2:RunInstances and iam:PassRole, whose lack
// CreateFleet reports among its Errors, and not in a dry run.
func (s *Simulator) Deny(actions ...string) {
	defer s.lock()()
	for _, action := range actions {
		s.conditions.denied[action] = true
	}
}

// DenyTypes forbids launches of some instance types, as a service control policy may.
func (s *Simulator) DenyTypes(instanceTypes ...string) { s.Deny(instanceTypes...) }

// DenyResources refuses every action on the resources whose ARN contains the text, as a policy that lists others does.
func (s *Simulator) DenyResources(text string) {
	defer s.lock()()
	s.policies = append(s.policies, func(a access) bool { return !strings.Contains(a.resource, text) })
}

// DenySharedTenancy forbids launches that are not dedicated, as a service control policy may.
func (s *Simulator) DenySharedTenancy() {
	defer s.lock()()
	s.conditions.dedicatedOnly = true
}

// Allow undoes Deny and DenyTypes.
func (s *Simulator) Allow(actions ...string) {
	defer s.lock()()
	for _, action := range actions {
		delete(s.conditions.denied, action)
	}
}

func (s *Simulator) authorize(c *call, accesses ...access) *apiError {
	for _, a := range accesses {
		a.keys = merged(a.keys, map[string]string{"aws:RequestedRegion": c.region})
		if s.conditions.denied[a.action] || slices.ContainsFunc(s.policies, func(allows func(access) bool) bool { return !allows(a) }) {
			return s.denial(c, a, "because no identity-based policy allows the "+a.action+" action")
		}
	}
	return nil
}

func (s *Simulator) denial(c *call, a access, why string) *apiError {
	message := fmt.Sprintf("User: %s is not authorized to perform: %s on resource: %s %s", s.callerARN(c), a.action, a.resource, why)
	switch protocolOf(c.service) {
	case ec2Query:
		return &apiError{http.StatusForbidden, "UnauthorizedOperation", "You are not authorized to perform this operation. " + message}
	case awsQuery:
		return &apiError{http.StatusForbidden, "AccessDenied", message}
	default:
		return &apiError{http.StatusForbidden, "AccessDeniedException", message}
	}
}

func (s *Simulator) callerARN(c *call) string {
	if c.byOperator {
		return s.operatorARN()
	}
	return "arn:" + s.partition() + ":sts::" + Account + ":assumed-role/controller/simulated"
}

// authorizeCall decides what can be decided before a handler runs. The handlers of EC2's and IAM's
// writes ask again, once they know the resources.
func (s *Simulator) authorizeCall(c *call) *apiError {
	// One permission covers single and batch deletion.
	a := access{action: strings.TrimSuffix(c.action(), "Batch"), resource: "*"}
	switch {
	case c.byOperator:
		return s.authorizeOperator(c)
	case c.service == "sts":
		return nil
	case c.service == "eks":
		a.resource = s.arn("eks", "cluster/"+c.resource)
	case c.service == "sqs":
		a.resource = s.arn("sqs", s.config.Cluster.Name)
	case c.service == "arc-zonal-shift":
		a.keys = map[string]string{"arc-zonal-shift:ResourceIdentifier": c.resource}
	case c.service == "ssm":
		var input struct{ Name string }
		_ = c.decodeJSON(&input) // The handler reports a bad body.
		a.resource = s.arn("ssm", "parameter/"+strings.TrimPrefix(input.Name, "/"))
		if strings.HasPrefix(input.Name, "/aws/service/") {
			a.resource = ownerless(a.resource)
		}
	case c.name == "GetInstanceProfile":
		a = s.usingProfile(c)
	case c.service == "events", c.name == "GetRole", c.name == "GetOpenIDConnectProvider", c.name == "SimulatePrincipalPolicy":
	case c.service == "pricing", strings.HasPrefix(c.name, "Describe"), strings.HasPrefix(c.name, "List"):
	case !s.conditions.denied[a.action]:
		return nil
	}
	return s.authorize(c, a)
}

// ownerless drops the account, which the ARNs of images, snapshots and public parameters lack.
func ownerless(arn string) string { return strings.Replace(arn, ":"+Account+":", "::", 1) }

func (s *Simulator) using(action, resource string, tags map[string]string) access {
	return access{action: action, resource: s.arn("ec2", resource), resourceTags: tags}
}

// creating includes ec2:CreateTags, which tags given at creation need.
func (s *Simulator) creating(action, resourceType string, tags map[string]string) []access {
	create := access{action: action, resource: s.arn("ec2", resourceType+"/*"), requestTags: tags}
	if len(tags) == 0 {
		return []access{create}
	}
	tag := create
	tag.action, tag.keys = "ec2:CreateTags", map[string]string{"ec2:CreateAction": strings.TrimPrefix(action, "ec2:")}
	return []access{create, tag}
}

func (s *Simulator) passing(role string) access {
	return access{action: "iam:PassRole", resource: s.arn("iam", "role/"+role), keys: map[string]string{"iam:PassedToService": "ec2.amazonaws.com"}}
}

func (s *Simulator) usingProfile(c *call) access {
	profile := InstanceProfile{Name: c.params.text("InstanceProfileName"), Path: "/"}
	if existing := s.profiles[profile.Name]; existing != nil {
		profile = existing.InstanceProfile
	}
	return access{action: c.action(), resource: s.profileARN(profile), resourceTags: profile.Tags}
}

func (s *Simulator) creatingProfile(profile InstanceProfile) []access {
	create := access{action: "iam:CreateInstanceProfile", resource: s.profileARN(profile), requestTags: profile.Tags, resourceTags: profile.Tags}
	if len(profile.Tags) == 0 {
		return []access{create}
	}
	tag := create
	tag.action = "iam:TagInstanceProfile"
	return []access{create, tag}
}

// launchInputs are the existing resources that both CreateFleet and RunInstances are checked against.
func (s *Simulator) launchInputs(action string, o *candidate) []access {
	inputs := []access{
		{action: action, resource: ownerless(s.arn("ec2", "image/"+o.ImageID))},
		s.using(action, "subnet/"+o.SubnetID, nil),
	}
	if o.template.ID != "" {
		inputs = append(inputs, s.using(action, "launch-template/"+o.template.ID, o.template.Tags))
	}
	if group, placed := s.placementGroupOf(o); placed {
		inputs = append(inputs, s.using(action, "placement-group/"+group.Name, nil))
	}
	return inputs
}

// authorizeLaunch checks the RunInstances call that a fleet makes with the caller's rights.
func (s *Simulator) authorizeLaunch(c *call, o *candidate) *apiError {
	const action = "ec2:RunInstances"
	if s.conditions.denied[o.InstanceType] || s.conditions.dedicatedOnly && o.setting("Placement.Tenancy") != "dedicated" {
		return s.denial(c, s.using(action, "instance/*", nil), "with an explicit deny in a service control policy")
	}
	needed := s.launchInputs(action, o)
	for _, id := range o.securityGroups() {
		needed = append(needed, s.using(action, "security-group/"+id, nil))
	}
	for _, mapping := range o.template.data.items("BlockDeviceMapping") {
		if id := mapping.text("Ebs.SnapshotId"); id != "" {
			needed = append(needed, access{action: action, resource: ownerless(s.arn("ec2", "snapshot/"+id))})
		}
	}
	if id := o.reservationTarget(); id != "" {
		needed = append(needed, s.using(action, "capacity-reservation/"+id, nil))
	}
	created := []string{"instance", "volume", "network-interface"}
	if o.market == marketSpot {
		created = append(created, "spot-instances-request")
	}
	for _, resourceType := range created {
		needed = append(needed, s.creating(action, resourceType, o.tags(resourceType))...)
	}
	if name := o.profileName(); name != "" {
		needed = append(needed, s.passing(cmp.Or(s.profiles[name], &instanceProfile{}).Role))
	}
	return s.authorize(c, needed...)
}
