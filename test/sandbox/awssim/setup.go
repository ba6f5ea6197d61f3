package awssim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
)

// The roles that the account starts with, besides the node role.
const (
	ControllerRole = "controller"
	SpotRole       = "AWSServiceRoleForEC2Spot"
)

// Setup is what an operator prepares in the account before an install. It starts as the stack in
// manifests/aws leaves it. Only the calls that read it are affected by it: no launch and no event is.
type Setup struct {
	// AuthenticationMode is API, API_AND_CONFIG_MAP or CONFIG_MAP.
	AuthenticationMode string
	// VPC is the cluster's. It starts as that of the subnets and security groups.
	VPC string
	// Roles are by name.
	Roles map[string]Role
	// AccessEntries holds each entry's type by its role's ARN.
	AccessEntries map[string]string
	PodIdentities []PodIdentity
	// OIDCProvider is whether IAM knows the cluster's issuer.
	OIDCProvider bool
	// QueuePolicy is a policy document, and QueueKey the queue's KMS key if it has one.
	QueuePolicy, QueueKey string
	// Rules are EventBridge's, by name.
	Rules map[string]Rule
	// OrganizationDenies lists the actions that a service control policy denies in a simulation.
	OrganizationDenies []string
	// OperatorLacks lists the actions, in which * is wild, that the credentials of OperatorEnv may not call.
	OperatorLacks []string
}

// Role is an IAM role.
type Role struct {
	// Path is / by default.
	Path string
	// Trust is a policy document.
	Trust string
	// Policy is what a simulation goes by. Without one, ControllerRole may do what the simulator lets
	// the product do, and any other role nothing.
	Policy *Policy
}

// PodIdentity is a Pod Identity association.
type PodIdentity struct {
	Namespace, ServiceAccount string
	RoleARN, TargetRoleARN    string
	SessionPolicy             string
}

// Rule is an EventBridge rule on the default bus, with one target.
type Rule struct {
	Pattern   string
	Disabled  bool
	TargetARN string
	// InputPath has the target get only a part of the event.
	InputPath string
	// RoleARN is the role with which EventBridge calls the target, if any.
	RoleARN string
}

// EditSetup changes the setup. The function must call no method that locks the simulator.
func (s *Simulator) EditSetup(edit func(*Setup)) {
	defer s.lock()()
	edit(&s.setup)
}

// RoleARN returns the ARN of a role, given its path without the first slash, and its name.
func (s *Simulator) RoleARN(pathAndName string) string { return s.arn("iam", "role/"+pathAndName) }

// QueueARN is the ARN of the queue.
func (s *Simulator) QueueARN() string { return s.arn("sqs", s.config.Cluster.Name) }

// OIDCIssuer is the cluster's, without https://.
func (s *Simulator) OIDCIssuer() string {
	return "oidc.eks." + s.region + ".amazonaws.com/id/0A1B2C3D4E5F60718293A4B5C6D7E8F9"
}

func (s *Simulator) ruleARN(name string) string { return s.arn("events", "rule/"+name) }

// TrustService returns a trust policy that allows a service the actions.
func TrustService(service string, actions ...string) string {
	return fmt.Sprintf(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":{"Service":%q},"Action":%s}]}`, service, mustJSON(actions))
}

// deployStack takes the rules and the queue's policy from the CloudFormation template itself.
func (s *Simulator) deployStack() error {
	nodeRole := "KarpenterNodeRole-" + s.config.Cluster.Name
	s.setup = Setup{
		AuthenticationMode: "API_AND_CONFIG_MAP", VPC: vpcID,
		Roles: map[string]Role{
			ControllerRole: {Trust: TrustService("pods.eks.amazonaws.com", "sts:AssumeRole", "sts:TagSession")},
			nodeRole:       {Trust: TrustService("ec2.amazonaws.com", "sts:AssumeRole")},
			SpotRole:       {Path: "/aws-service-role/spot.amazonaws.com/", Trust: TrustService("spot.amazonaws.com", "sts:AssumeRole")},
		},
		AccessEntries: map[string]string{s.RoleARN(nodeRole): "EC2_LINUX"},
		PodIdentities: []PodIdentity{{Namespace: "kube-system", ServiceAccount: "karpenter-scheduler", RoleARN: s.RoleARN(ControllerRole)}},
		Rules:         map[string]Rule{},
	}
	data, err := manifests.AWS.ReadFile("aws/cloudformation.yaml")
	if err != nil {
		return err
	}
	var template struct {
		Resources map[string]struct {
			Type       string
			Properties struct{ EventPattern, PolicyDocument json.RawMessage }
		}
	}
	if err := yaml.Unmarshal(data, &template); err != nil {
		return fmt.Errorf("the CloudFormation template: %w", err)
	}
	// The parser drops the tag !GetAtt, and leaves its argument.
	attributes := []string{`"Queue.Arn"`, mustJSON(s.QueueARN())}
	for _, name := range slices.Sorted(maps.Keys(template.Resources)) {
		switch resource := template.Resources[name]; resource.Type {
		case "AWS::Events::Rule":
			s.setup.Rules[name] = Rule{Pattern: string(resource.Properties.EventPattern), TargetARN: s.QueueARN()}
			attributes = append(attributes, mustJSON(name+".Arn"), mustJSON(s.ruleARN(name)))
		case "AWS::SQS::QueuePolicy":
			s.setup.QueuePolicy = string(resource.Properties.PolicyDocument)
		}
	}
	s.setup.QueuePolicy = strings.NewReplacer(attributes...).Replace(s.setup.QueuePolicy)
	return nil
}
