package check_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/notice"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func TestAFreshClusterPassesWithNoFlagsAndNoCRDs(t *testing.T) {
	w := newWorld(t)
	w.SetPageSize(1)
	w.failReads(notServed, "nodepools", "ec2nodeclasses", "nodeoverlays", "capacitybuffers")
	report := w.check()
	expect(t, report.Lines)
	var got []check.ID
	for _, line := range report.Lines {
		got = append(got, line.Check)
	}
	want := []check.ID{check.KubernetesVersion, check.EKSCluster, check.AuthenticationMode, check.ControllerRole, check.ControllerRights,
		check.NodeRole, check.NodeAccess, check.Subnets, check.SecurityGroups, check.Images, check.Queue, check.QueueRules, check.SpotRole,
		check.Placement, check.DaemonSets, check.KarpenterObjects, check.KarpenterSettings}
	if !slices.Equal(got, want) || report.Result != check.Passed || report.Cluster != "sandbox" || !strings.Contains(report.Text(), "manifests/examples are assumed") {
		t.Errorf("got\n%s", report.Text())
	}
}

func TestTheKubeconfigNamesTheClusterAndRegion(t *testing.T) {
	for want, kubeconfig := range map[string]check.Kubeconfig{
		"shop eu-west-1":  {Cluster: "arn:aws:eks:eu-west-1:111122223333:cluster/shop"},
		"shop ap-south-2": {Cluster: "shop.ap-south-2.eksctl.io"},
		"a us-gov-west-1": {Server: "https://0A1B.gr7.us-gov-west-1.eks.amazonaws.com", ExecArgs: []string{"eks", "get-token", "--cluster-name", "a"}},
		"b cn-north-1":    {Server: "https://0A1B.yl4.cn-north-1.eks.amazonaws.com.cn", ExecArgs: []string{"token", "-i", "b"}},
		"c ":              {Server: "https://proxy.example", ExecArgs: []string{"--cluster-name=c"}},
	} {
		if f := (&check.Facts{Kubeconfig: kubeconfig}); f.FindClusterName()+" "+f.FindRegion() != want {
			t.Errorf("got %q and %q, want %q", f.FindClusterName(), f.FindRegion(), want)
		}
	}
}

func TestCluster(t *testing.T) {
	proxied := func(w *world) { w.Kubeconfig.Server = "https://127.0.0.1:1" }
	named := func(w *world) { w.Given.ClusterName = "sandbox" }
	tell(t, []story{
		{"too old", func(w *world) { w.discovery.FakedServerVersion.Minor = "20" }, []string{"kubernetes-version failed upgrade the cluster"}},
		{"newer", func(w *world) { w.discovery.FakedServerVersion.Minor = "99" }, []string{"kubernetes-version warning newer"}},
		{"no such cluster", func(w *world) { w.Given.ClusterName = "shop" }, []string{"eks-cluster failed no cluster shop in account", "* notChecked see eks-cluster"}},
		{"behind a proxy", all(proxied, func(w *world) { w.configMap("kube-root-ca.crt", "ca.crt", string(w.Cluster().CA)) }), []string{"eks-cluster passed cluster/sandbox"}},
		{"behind a proxy, with no CA to go by", all(proxied, named), []string{"eks-cluster notChecked kube-root-ca.crt"}},
		{"behind a proxy, with no CA and no name", proxied, []string{"eks-cluster notChecked --cluster-name", "* notChecked "}},
		{"another cluster of that name", all(proxied, named, func(w *world) { w.configMap("kube-root-ca.crt", "ca.crt", "another") }),
			[]string{"eks-cluster failed is not the kubeconfig's cluster", "* notChecked see eks-cluster"}},
		{"not EKS", func(w *world) {
			w.add(ours("CLUSTER_NAME=own", "CLUSTER_ENDPOINT="+endpoint))
			w.class("")
		},
			[]string{"eks-cluster notChecked EKS does not run", "queue passed exists", "* notChecked "}},
		{"the nodes' region is another", func(w *world) {
			w.node("c", "providerID: 'aws:///eu-west-1a/i-1'", "topology.kubernetes.io/region: eu-west-1")
		},
			[]string{"eks-cluster notChecked eu-west-1", "* notChecked "}},
		{"aws-auth alone", all(configMapMode, mapping(nodeRole, "system:bootstrappers, system:nodes")),
			[]string{"authentication-mode warning NodeAccess=none", "node-access passed aws-auth maps"}},
	})
}

var (
	configMapMode = setup(func(_ *world, s *awssim.Setup) { s.AuthenticationMode = "CONFIG_MAP" })
	noEntry       = setup(func(_ *world, s *awssim.Setup) { clear(s.AccessEntries) })
	noAssociation = setup(func(_ *world, s *awssim.Setup) { s.PodIdentities = nil })
)

func mapping(role, groups string) func(*world) {
	return func(w *world) {
		w.configMap("aws-auth", "mapRoles", fmt.Sprintf("- {rolearn: '%s', username: 'system:node:{{EC2PrivateDNSName}}', groups: [%s]}", w.RoleARN(role), groups))
	}
}

func trusting(role, statements string) func(*world) {
	return setup(func(w *world, s *awssim.Setup) {
		statements := strings.NewReplacer("ISSUER", w.OIDCIssuer(), "ACCOUNT", awssim.Account).Replace(statements)
		s.Roles[role] = awssim.Role{Trust: `{"Statement": ` + statements + `}`}
	})
}

// irsa has the controller's role trust the service accounts that match, and no association exist.
func irsa(accounts string) func(*world) {
	return all(noAssociation, setup(func(_ *world, s *awssim.Setup) { s.OIDCProvider = true }), trusting(awssim.ControllerRole,
		`{"Effect": "Allow", "Principal": {"Federated": "arn:aws:iam::ACCOUNT:oidc-provider/ISSUER"}, "Action": "sts:AssumeRoleWithWebIdentity",
		  "Condition": {"StringEquals": {"ISSUER:aud": "sts.amazonaws.com"}, "StringLike": {"ISSUER:sub": "system:serviceaccount:`+accounts+`"}}}`))
}

func annotated(namespace, name string) func(*world) {
	return func(w *world) {
		w.add(parse[corev1.ServiceAccount](`{metadata: {namespace: %s, name: %s, annotations: {eks.amazonaws.com/role-arn: '%s'}}}`, namespace, name, w.RoleARN(awssim.ControllerRole)))
	}
}

func TestControllerRole(t *testing.T) {
	withKarpenter := func(w *world) { w.add(karpenter()) }
	given := func(w *world) { w.Given.ControllerRole = awssim.ControllerRole }
	podTrust := func(rest string) func(*world) {
		return trusting(awssim.ControllerRole, `[{"Effect": "Allow", "Principal": {"Service": ["pods.eks.amazonaws.com"]}, `+rest+`}]`)
	}
	association := func(edit func(*world, *awssim.PodIdentity)) func(*world) {
		return setup(func(w *world, s *awssim.Setup) { edit(w, &s.PodIdentities[0]) })
	}
	const noRights = "controller-rights notChecked see controller-role"
	tell(t, []story{
		{"none", noAssociation, []string{"controller-role failed neither a Pod Identity association nor", noRights}},
		{"none, and yet it runs", all(noAssociation, func(w *world) { w.lease(ourHolder, 0) }), []string{"controller-role notChecked --controller-role", noRights}},
		{"deleted", setup(func(_ *world, s *awssim.Setup) { delete(s.Roles, awssim.ControllerRole) }), []string{"controller-role failed does not exist", noRights}},
		{"no agent", func(w *world) { w.remove("daemonsets", "kube-system", "eks-pod-identity-agent") }, []string{"controller-role failed create-addon"}},
		{"no session tags allowed", podTrust(`"Action": "sts:AssumeRole"`), []string{"controller-role failed sts:TagSession"}},
		{"trusts our namespace", podTrust(`"Action": "sts:*", "Condition": {"StringEquals": {"aws:RequestTag/kubernetes-namespace": "kube-system"}}`), nil},
		{"trusts another namespace", podTrust(`"Action": "sts:*", "Condition": {"StringEquals": {"aws:RequestTag/kubernetes-namespace": "karpenter"}}`), []string{"controller-role failed does not trust"}},
		{"trusts an organization", podTrust(`"Action": "sts:*", "Condition": {"StringEquals": {"aws:SourceOrgID": "o-1"}}`), []string{"controller-role notChecked conditions"}},
		{"a session policy", association(func(_ *world, p *awssim.PodIdentity) { p.SessionPolicy = "{}" }), []string{"controller-rights notChecked session policy"}},
		{"a target role in another account", association(func(_ *world, p *awssim.PodIdentity) { p.TargetRoleARN = "arn:aws:iam::444455556666:role/controller" }),
			[]string{"controller-role notChecked not in account", "controller-rights notChecked not in account"}},
		{"Karpenter's, by Pod Identity", all(withKarpenter, association(func(_ *world, p *awssim.PodIdentity) { p.Namespace, p.ServiceAccount = "karpenter", "karpenter" })),
			[]string{"controller-role failed create-pod-identity-association --cluster-name sandbox --namespace kube-system --service-account karpenter-scheduler --role-arn arn:", "controller-rights passed role/controller"}},
		{"Karpenter's, by IRSA", all(withKarpenter, irsa("karpenter:karpenter"), annotated("karpenter", "karpenter")),
			[]string{"controller-role failed system:serviceaccount:kube-system:karpenter-scheduler", "controller-rights passed role/controller"}},
		{"Karpenter's, under its own account", all(withKarpenter, irsa("karpenter:karpenter"), annotated("karpenter", "karpenter"),
			func(w *world) { w.Given.Namespace, w.Given.ServiceAccount = "karpenter", "karpenter" }), []string{"controller-role passed by IRSA"}},
		{"IRSA before the install", all(irsa("kube-system:*"), given), []string{"controller-role passed serviceAccount.annotations"}},
		{"IRSA, installed without the annotation", all(irsa("kube-system:*"), given, func(w *world) { w.add(ours()) }), []string{"controller-role failed lacks the annotation"}},
		{"IRSA without a provider", all(irsa("*"), annotated("kube-system", "karpenter-scheduler"), setup(func(_ *world, s *awssim.Setup) { s.OIDCProvider = false })),
			[]string{"controller-role failed create-open-id-connect-provider"}},
		{"IRSA, whose provider may not be read", all(irsa("*"), given, lacking("iam:GetOpenIDConnectProvider")), []string{"controller-role notChecked iam:GetOpenIDConnectProvider"}},
		{"another than the one given", func(w *world) { w.Given.ControllerRole = nodeRole }, []string{"controller-role failed has the role", "controller-rights failed ec2:CreateFleet", "controller-rights warning "}},
	})
}

// stackPolicy is the shipped policy as the stack really scopes it.
func (w *world) stackPolicy() awssim.Policy {
	policy, err := awssim.ShippedPolicy(map[string]string{
		"AWS::Partition": "aws", "AWS::Region": w.Region(), "AWS::AccountId": awssim.Account, "ClusterName": "sandbox",
		"AMIParameters": "/karpenter/*", "NodeRole.Arn": w.RoleARN(nodeRole), "Queue.Arn": w.QueueARN(),
	})
	w.must(err)
	return policy
}

func withPolicy(edit func(*awssim.Statement)) func(*world) {
	return func(w *world) {
		policy := w.stackPolicy()
		for i := range policy.Statement {
			edit(&policy.Statement[i])
		}
		w.EditSetup(func(s *awssim.Setup) {
			s.Roles[awssim.ControllerRole] = awssim.Role{Trust: s.Roles[awssim.ControllerRole].Trust, Policy: &policy}
		})
	}
}

func everyFeature(w *world) {
	w.add(ours("ENABLE_ZONAL_SHIFT=true", "AWS_FEATURE_GATES=RebootForRepair=true"))
	w.class(`tags: {team: a}, placementGroupSelector: {name: rack}, capacityReservationSelectorTerms: [{tags: {a: b}}],
 blockDeviceMappings: [{deviceName: /dev/xvdb, ebs: {snapshotID: snap-1}}]`)
}

func TestNeedsAreTheActionsOfTheShippedPolicy(t *testing.T) {
	w := newWorld(t)
	everyFeature(w)
	facts, _, err := w.Read(t.Context())
	w.must(err)
	granted, needed := sets.New[string](), sets.New[string]()
	for _, statement := range w.stackPolicy().Statement {
		granted.Insert(statement.Action...)
	}
	for _, need := range facts.Needs() {
		needed.Insert(need.Action)
	}
	if differing := granted.SymmetricDifference(needed); len(differing) > 0 {
		t.Errorf("only one of the policy and Needs has %v", sets.List(differing))
	}
}

func TestControllerRights(t *testing.T) {
	without := func(action string) func(*world) {
		return withPolicy(func(s *awssim.Statement) {
			s.Action = slices.DeleteFunc(s.Action, func(a string) bool { return a == action })
		})
	}
	in := func(sid string, edit func(*awssim.Statement)) func(*world) {
		return withPolicy(func(s *awssim.Statement) {
			if s.Sid == sid {
				edit(s)
			}
		})
	}
	parameters := func(pattern string) func(*world) {
		return in("ReadImageParameters", func(s *awssim.Statement) { s.Resource = []string{pattern} })
	}
	tell(t, []story{
		{"both ours and Karpenter's allow every feature", everyFeature, nil},
		{"the stack's allows every feature", all(everyFeature, without("")), nil},
		{"no RunInstances", without("ec2:RunInstances"), []string{"controller-rights failed the role lacks: ec2:RunInstances on arn:"}},
		{"no reading of subnets", without("ec2:DescribeSubnets"), []string{"controller-rights failed lacks: ec2:DescribeSubnets"}},
		{"no reading of the queue", func(w *world) { w.Deny("sqs:ReceiveMessage") }, []string{"controller-rights failed sqs:ReceiveMessage"}},
		{"an older role", without("ec2:DescribeInstanceStatus"), []string{"controller-rights warning status checks go unnoticed"}},
		{"an older role, which lacks what no class needs", without("ec2:DescribePlacementGroups"), nil},
		{"another cluster's policy", in("UseAndDeleteOwned", func(s *awssim.Statement) {
			s.Condition["StringEquals"]["aws:ResourceTag/eks:eks-cluster-name"] = []string{"shop"}
		}), []string{"controller-rights failed ec2:TerminateInstances"}},
		{"a tag that the class lacks", in("CreateOwned", func(s *awssim.Statement) { s.Condition["StringEquals"]["aws:RequestTag/team"] = []string{"a"} }),
			[]string{"controller-rights failed ec2:CreateLaunchTemplate"}},
		{"a tag that the class has", all(everyFeature, in("CreateOwned", func(s *awssim.Statement) { s.Condition["StringEquals"]["aws:RequestTag/team"] = []string{"a"} })), nil},
		{"a condition on what is yet to be chosen", in("LaunchWithWhatClassesSelect", func(s *awssim.Statement) {
			s.Condition = map[string]map[string][]string{"StringEquals": {"ec2:Owner": {"amazon"}}}
		}), []string{"controller-rights notChecked does not know ec2:Owner"}},
		{"a second node role", all(without(""), func(w *world) { w.class("role: second") }, setup(func(w *world, s *awssim.Setup) {
			s.Roles["second"], s.AccessEntries[w.RoleARN("second")] = s.Roles[nodeRole], "EC2_LINUX"
		})), []string{"controller-rights failed iam:PassRole on arn:aws:iam::111122223333:role/second"}},
		{"some of an alias's parameters", parameters("*/x86_64/standard/*"), []string{"controller-rights warning some instance types have no image"}},
		{"none of an alias's parameters", parameters("*/bottlerocket/*"), []string{"controller-rights failed ssm:GetParameter"}},
		{"a parameter of one's own", all(without(""), func(w *world) {
			w.SetParameter("/images/node", w.AddImage(awssim.Image{Name: "own"}))
			w.class("amiFamily: AL2023, amiSelectorTerms: [{ssmParameter: /images/node}]")
		}), []string{"controller-rights failed parameter/images/node"}},
		{"a service control policy", setup(func(_ *world, s *awssim.Setup) { s.OrganizationDenies = []string{"ec2:CreateFleet"} }),
			[]string{"controller-rights warning service control policy"}},
	})
}

func TestNodeRole(t *testing.T) {
	withPath := setup(func(_ *world, s *awssim.Setup) {
		s.Roles[nodeRole] = awssim.Role{Path: "/teams/", Trust: s.Roles[nodeRole].Trust}
	})
	const groups = "system:bootstrappers, system:nodes"
	tell(t, []story{
		{"missing", func(w *world) { w.class("role: typo") }, []string{"node-role failed typo: the role does not exist", "* notChecked see node-role"}},
		{"not trusting EC2", trusting(nodeRole, `[]`), []string{"node-role failed does not trust EC2"}},
		{"in a profile", func(w *world) {
			w.AddInstanceProfile(awssim.InstanceProfile{Name: "nodes", Role: nodeRole})
			w.class("instanceProfile: nodes")
		}, []string{"node-access passed " + nodeRole}},
		{"in a missing profile", func(w *world) { w.class("instanceProfile: nodes") }, []string{"node-role failed instance profile nodes", "* notChecked see node-role"}},
		{"no entry", noEntry, []string{"node-access failed aws eks create-access-entry --cluster-name sandbox --principal-arn arn:aws:iam::111122223333:role/" + nodeRole + " --type EC2_LINUX"}},
		{"an entry with the role's path", all(withPath, noEntry, setup(func(w *world, s *awssim.Setup) { s.AccessEntries[w.RoleARN("teams/"+nodeRole)] = "EC2_LINUX" })), nil},
		{"a person's entry, which hides aws-auth", all(mapping(nodeRole, groups), setup(func(w *world, s *awssim.Setup) { s.AccessEntries[w.RoleARN(nodeRole)] = "STANDARD" })),
			[]string{"node-access failed of type STANDARD"}},
		{"Windows with an entry for Linux", func(w *world) { w.class("amiSelectorTerms: [{alias: windows2022@latest}]") }, []string{"node-access failed need EC2_WINDOWS"}},
		{"in aws-auth", all(noEntry, withPath, mapping(nodeRole, groups)), []string{"node-access passed aws-auth"}},
		{"in aws-auth with its path", all(configMapMode, withPath, mapping("teams/"+nodeRole, groups)), []string{"node-access failed add to mapRoles", "authentication-mode warning "}},
		{"in aws-auth without a group", all(noEntry, mapping(nodeRole, "system:bootstrappers")), []string{"node-access failed lacks the group system:nodes"}},
		{"in aws-auth, which is not read", all(noEntry, mapping(nodeRole, groups), setup(func(_ *world, s *awssim.Setup) { s.AuthenticationMode = "API" })),
			[]string{"node-access failed has no access entry"}},
		{"perhaps in aws-auth", all(noEntry, forbidding("configmaps")), []string{"node-access notChecked forbidden"}},
	})
}

func TestSelectors(t *testing.T) {
	fill := func(n int) func(*world) {
		return func(w *world) {
			for _, subnet := range w.Subnets()[:min(n, len(w.Subnets()))] {
				w.must(w.SetFreeAddresses(subnet.ID, 0))
			}
		}
	}
	tell(t, []story{
		{"untagged subnets", func(w *world) { w.class("subnetSelectorTerms: [{tags: {tier: private}}]") }, []string{"subnets failed create-tags --resources subnet-... --tags 'Key=tier,Value=private'"}},
		{"an untagged group", func(w *world) { w.RemoveSecurityGroup(w.SecurityGroups()[0].ID) }, []string{"security-groups failed sg-... --tags 'Key=karpenter.sh/discovery,Value=sandbox'"}},
		{"another VPC", setup(func(_ *world, s *awssim.Setup) { s.VPC = "vpc-1" }), []string{"subnets failed outside the cluster's VPC", "security-groups failed outside the cluster's VPC"}},
		{"a full zone", fill(1), []string{"subnets warning us-east-1a have no free address"}},
		{"all full", fill(99), []string{"subnets failed none of its subnets"}},
		{"no such image", func(w *world) { w.class("amiFamily: AL2023, amiSelectorTerms: [{id: ami-1}]") }, []string{"images failed Kubernetes 1.37"}},
		{"files stand in for the cluster's", func(w *world) {
			w.pool("broken", "", "")
			w.Files.Classes = []*awsv1.EC2NodeClass{parse[awsv1.EC2NodeClass](`{metadata: {name: new}, spec: {role: %s,
 amiSelectorTerms: [{alias: bottlerocket@latest}], subnetSelectorTerms: [{id: subnet-1}], securityGroupSelectorTerms: [{name: sandbox-nodes}]}}`, nodeRole)}
		}, []string{"subnets failed EC2NodeClass new", "images passed bottlerocket"}},
	})
}

func TestInterruptions(t *testing.T) {
	rule := func(name string, edit func(*awssim.Rule)) func(*world) {
		return setup(func(_ *world, s *awssim.Setup) {
			edited := s.Rules[name]
			edit(&edited)
			s.Rules[name] = edited
		})
	}
	policy := func(statements string) func(*world) {
		return setup(func(_ *world, s *awssim.Setup) { s.QueuePolicy = `{"Statement": [` + statements + `]}` })
	}
	key := func(key string) func(*world) { return setup(func(_ *world, s *awssim.Setup) { s.QueueKey = key }) }
	onDemand := func(w *world) {
		w.pool("a", "requirements: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}]", "")
	}
	noSpotRole := setup(func(_ *world, s *awssim.Setup) { delete(s.Roles, awssim.SpotRole) })
	const admit, noRules = `{"Effect": "Allow", "Principal": {"Service": ["events.amazonaws.com", "sqs.amazonaws.com"]}, "Action": "sqs:SendMessage", "Resource": "*"`, "queue-rules notChecked no queue"
	tell(t, []story{
		{"Karpenter names a missing queue", func(w *world) { w.add(karpenter("INTERRUPTION_QUEUE=sand")) }, []string{"queue failed sand: there is no such queue", noRules, "controller-rights failed sqs:"}},
		{"installed without one", func(w *world) { w.add(ours("INTERRUPTION_QUEUE=")) }, []string{"queue warning settings.interruptionQueue", noRules}},
		{"given by its URL", func(w *world) { w.Given.Queue = w.QueueURL() }, nil},
		{"AWS's key", key("alias/aws/sqs"), []string{"queue failed alias/aws/sqs"}},
		{"a key of one's own", key("alias/own"), []string{"queue notChecked kms:GenerateDataKey"}},
		{"Karpenter's policy", policy(admit + `}, {"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Condition": {"Bool": {"aws:SecureTransport": false}}}`), nil},
		{"no policy", setup(func(_ *world, s *awssim.Setup) { s.QueuePolicy = "" }), []string{"queue-rules failed does not admit the rule WarningRule", "queue-rules warning does not admit"}},
		{"a policy for other rules", policy(admit + `, "Condition": {"ArnLike": {"aws:SourceArn": "*:rule/Warn*"}}}`), []string{"queue-rules warning does not admit the rule StateRule", "queue-rules warning MaintenanceRule"}},
		{"a policy that denies", policy(admit + `}, {"Effect": "Deny", "Principal": {"AWS": "*"}, "NotAction": "sqs:Get*", "Condition": {"StringNotEquals": {"aws:SourceAccount": "1"}}}`),
			[]string{"queue-rules failed does not admit", "queue-rules warning does not admit"}},
		{"a policy for an organization", policy(admit + `, "Condition": {"StringEquals": {"aws:SourceOrgID": "o-1"}}}`), []string{"queue-rules notChecked conditions"}},
		{"no rules", setup(func(_ *world, s *awssim.Setup) { clear(s.Rules) }), []string{"queue-rules failed EC2 Spot Instance Interruption Warning", "queue-rules warning no rule sends"}},
		{"no rules and no spot", all(onDemand, setup(func(_ *world, s *awssim.Setup) { clear(s.Rules) })), []string{"queue-rules failed no rule sends", "queue-rules warning no rule sends"}},
		{"a disabled rule", rule("WarningRule", func(r *awssim.Rule) { r.Disabled = true }), []string{"queue-rules failed enable-rule --name WarningRule", "queue-rules warning Rebalance"}},
		{"a disabled rule and no spot", all(onDemand, rule("WarningRule", func(r *awssim.Rule) { r.Disabled = true })), []string{"queue-rules warning is disabled"}},
		{"a rule for another queue", rule("MaintenanceRule", func(r *awssim.Rule) { r.TargetARN += "2" }), []string{"queue-rules warning AWS Health Event"}},
		{"a narrow pattern", rule("StateRule", func(r *awssim.Rule) { r.Pattern = `{"detail": {"state": ["stopping", "stopped", "terminated"]}}` }),
			[]string{"queue-rules warning later: EC2 Instance State-change Notification (shutting-down) "}},
		{"a part of the event", rule("StateRule", func(r *awssim.Rule) { r.InputPath = "$.detail" }), []string{"queue-rules warning whole event"}},
		{"sent as a role", rule("StateRule", func(r *awssim.Rule) { r.RoleARN = "arn:aws:iam::1:role/events" }), []string{"queue-rules notChecked role/events"}},
		{"no spot role", noSpotRole, []string{"spot-role failed create-service-linked-role"}},
		{"no spot role and no spot", all(noSpotRole, onDemand), []string{"spot-role warning no pool needs"}},
	})
}

func TestTheControllerActsOnEverySampleEvent(t *testing.T) {
	w := newWorld(t)
	everyFeature(w)
	facts, _, err := w.Read(t.Context())
	w.must(err)
	for _, event := range facts.Events() {
		if message := notice.Parse(event.JSON); len(message.Interruptions) != 1 {
			t.Errorf("%s gives %+v", event.Name, message)
		}
	}
}

func TestWhatMayNotBeReadIsNotChecked(t *testing.T) {
	var stories []story
	for action, checks := range map[string]string{
		"eks:ListClusters":                   "eks-cluster authentication-mode controller-role controller-rights node-role node-access subnets security-groups images queue queue-rules spot-role karpenter-objects",
		"eks:ListPodIdentityAssociations":    "controller-role controller-rights",
		"eks:DescribePodIdentityAssociation": "controller-role controller-rights",
		"eks:DescribeAccessEntry":            "node-access",
		"iam:GetRole":                        "controller-role controller-rights node-role node-access spot-role",
		"iam:SimulatePrincipalPolicy":        "controller-rights",
		"ec2:DescribeSubnets":                "subnets controller-rights",
		"ec2:DescribeSecurityGroups":         "security-groups controller-rights",
		"ec2:DescribeImages":                 "images controller-rights",
		"ssm:GetParameter":                   "images controller-rights",
		"sqs:*":                              "queue queue-rules",
		"sqs:GetQueueAttributes":             "queue queue-rules",
		"events:ListRuleNamesByTarget":       "queue-rules",
		"events:DescribeRule":                "queue-rules",
		"events:ListTargetsByRule":           "queue-rules",
		"events:TestEventPattern":            "queue-rules",
	} {
		stories = append(stories, story{action, lacking(action), append(notChecked(checks), "* notChecked may not call "+strings.TrimSuffix(action, "*"))})
	}
	for resource, checks := range map[string]string{
		"deployments": "karpenter-settings", "serviceaccounts": "controller-role", "nodes": "placement", "pods": "placement",
		"daemonsets": "daemonsets controller-role", "nodepools": "daemonsets karpenter-objects", "nodeoverlays": "karpenter-objects", "capacitybuffers": "karpenter-objects",
		"ec2nodeclasses": "controller-rights node-role node-access subnets security-groups images karpenter-objects",
	} {
		stories = append(stories, story{resource, all(func(w *world) { w.class("") }, forbidding(resource)), notChecked(checks)})
	}
	tell(t, append(stories,
		story{"eks:DescribeCluster", all(lacking("eks:DescribeCluster"), func(w *world) { w.Given.ClusterName = "sandbox" }),
			notChecked("eks-cluster authentication-mode controller-role node-access subnets security-groups")},
		story{"a queue that is hidden from GetQueueUrl alone", lacking("sqs:GetQueueUrl"), nil},
		story{"no credentials", func(w *world) {
			w.OpenAWS = func(context.Context, string) (*api.Inspector, error) {
				return nil, errors.New("the session has expired")
			}
		}, append(notChecked("authentication-mode controller-role controller-rights node-role node-access subnets security-groups images queue queue-rules spot-role karpenter-objects"),
			"eks-cluster notChecked the session has expired")},
	))
}

func notChecked(checks string) (lines []string) {
	for id := range strings.FieldsSeq(checks) {
		lines = append(lines, id+" notChecked ")
	}
	return lines
}

func TestAnInspectorCannotWrite(t *testing.T) {
	w := newWorld(t)
	inspector, err := w.openAWS(t.Context(), "")
	w.must(err)
	_, receiving := inspector.Receive(t.Context(), w.QueueURL())
	for _, err := range []error{receiving, inspector.Reboot(t.Context(), "i-1"), inspector.DeleteTemplate(t.Context(), "name")} {
		if err == nil || !strings.Contains(err.Error(), "only reads") || len(w.Calls()) > 0 {
			t.Errorf("got %v, after the calls %v", err, w.Calls())
		}
	}
}
