package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// AnnotationIRSA gives a service account its role.
const AnnotationIRSA = "eks.amazonaws.com/role-arn"

const spotRoleName = "AWSServiceRoleForEC2Spot"

// Binding is what gives a service account a role.
type Binding struct {
	// IRSA is the value of AnnotationIRSA. The SDK prefers it to Pod Identity.
	IRSA        Fact[string]
	PodIdentity Fact[api.PodIdentity]
}

func (b Binding) role() Fact[string] {
	if role := cmp.Or(b.IRSA.Value, b.PodIdentity.Value.TargetRoleARN, b.PodIdentity.Value.RoleARN); role != "" {
		return Fact[string]{Value: role}
	}
	return Fact[string]{Err: cmp.Or(b.IRSA.Err, b.PodIdentity.Err)}
}

// usesPodIdentity reports whether that is how our service account gets the controller's role.
func (f *Facts) usesPodIdentity() bool {
	return f.Binding.IRSA.Value == "" && f.Binding.PodIdentity.Value.RoleARN != "" && sameRole(f.Binding.role().Value, f.controllerRole().Value)
}

func sameRole(a, b string) bool { return strings.EqualFold(path.Base(a), path.Base(b)) }

// controllerRole is the ARN or name of the role that is given, or else ours, or else Karpenter's.
func (f *Facts) controllerRole() Fact[string] {
	ours, karpenters := f.Binding.role(), f.KarpenterBinding.role()
	if role := cmp.Or(f.Given.ControllerRole, ours.Value, karpenters.Value); role != "" {
		return Fact[string]{Value: role}
	}
	return Fact[string]{Err: cmp.Or(ours.Err, f.Controller.Installed.Err, karpenters.Err)}
}

// RolesToRead lists the names and ARNs of the roles that Judge looks at.
func (f *Facts) RolesToRead() []string {
	roles := append(f.Objects.NodeRoles(), spotRoleName, f.controllerRole().Value, f.Binding.PodIdentity.Value.RoleARN)
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(roles))), func(role string) bool { return role == "" })
}

// ControllerRoleARN is the role whose rights to simulate.
func (f *Facts) ControllerRoleARN() (string, error) {
	name := f.controllerRole()
	switch role := f.Roles[name.Value]; {
	case role.Value.ARN != "":
		return role.Value.ARN, nil
	case name.Err != nil:
		return "", name.Err
	case role.Err == nil:
		return "", UnknownError{"no role of the controller's was found", "see " + string(ControllerRole)}
	case f.Account.Value.Owns(name.Value):
		return name.Value, nil
	default:
		return "", role.Err
	}
}

// OIDCProviderARN is what the cluster's provider is called in IAM.
func (f *Facts) OIDCProviderARN() string {
	return f.Account.Value.ARN("iam", "oidc-provider/"+f.EKS.Value.OIDCIssuer)
}

func judgeControllerRole(f *Facts) Line {
	t, name, account := Topic{Check: ControllerRole}, f.controllerRole(), f.ServiceAccount()
	role, bound := f.Roles[name.Value], f.Binding.role()
	switch err := cmp.Or(f.NoEKS(), name.Err, role.Err); {
	case err != nil:
		return t.Skip(err)
	case name.Value == "" && f.Controller.Provisioning.Value:
		return t.Skip(UnknownError{fmt.Sprintf("the controller runs, and its service account %s has no role, so any credentials come from elsewhere", account), "give --controller-role"})
	case name.Value == "":
		return t.Fail(fmt.Sprintf("the service account %s has neither a Pod Identity association nor the annotation %s", account, AnnotationIRSA),
			"deploy manifests/aws/cloudformation.yaml. For IRSA before the install, give --controller-role; for another account, --namespace and --service-account")
	case role.Value.ARN == "":
		return t.Fail("the role "+name.Value+" does not exist", "deploy manifests/aws/cloudformation.yaml, and use its output ControllerRoleArn")
	case f.Binding.IRSA.Err != nil:
		return t.Skip(f.Binding.IRSA.Err)
	case f.usesPodIdentity():
		return judgePodIdentity(f, t)
	case bound.Err != nil:
		return t.Skip(bound.Err)
	case bound.Value != "" && !sameRole(bound.Value, name.Value):
		return t.Fail(fmt.Sprintf("the service account %s has the role %s, not %s", account, bound.Value, role.Value.ARN), "change its annotation or association, or leave out --controller-role")
	case bound.Value == "" && !strings.Contains(role.Value.Trust, f.OIDCProviderARN()):
		return t.Fail(fmt.Sprintf("nothing gives %s to the service account %s", role.Value.ARN, account),
			fmt.Sprintf("aws eks create-pod-identity-association --cluster-name %s --namespace %s --service-account %s --role-arn %s", f.ClusterName, account.Namespace, account.Name, role.Value.ARN))
	default:
		return judgeIRSA(f, t, role.Value)
	}
}

func undecidedTrust(role api.Role) error {
	return UnknownError{"the trust policy of " + role.ARN + " has conditions that cannot be evaluated here", "read it, or prove it with --launch"}
}

func judgePodIdentity(f *Facts, t Topic) Line {
	association, account, cluster := f.Binding.PodIdentity.Value, f.ServiceAccount(), f.EKS.Value
	role := f.Roles[association.RoleARN]
	assume := request{kind: "Service", principal: "pods.eks.amazonaws.com", action: "sts:AssumeRole", keys: f.sessionTags("aws:RequestTag/")}
	assume.keys["aws:SourceAccount"], assume.keys["aws:SourceArn"] = f.Account.Value.ID, cluster.ARN
	trusted := assume.allowedBy(role.Value.Trust)
	if assume.action = "sts:TagSession"; !association.NoSessionTags {
		trusted = min(trusted, assume.allowedBy(role.Value.Trust))
	}
	needsAgent := !cluster.AutoMode && !f.Controller.runsOutside()
	switch {
	case role.Err != nil:
		return t.Skip(role.Err)
	case trusted == no:
		return t.Fail(fmt.Sprintf("%s does not trust Pod Identity for the service account %s", association.RoleARN, account),
			"in its trust policy, allow pods.eks.amazonaws.com sts:AssumeRole and sts:TagSession")
	case needsAgent && f.DaemonSets.Err != nil:
		return t.Skip(f.DaemonSets.Err)
	case needsAgent && !slices.ContainsFunc(f.DaemonSets.Value, func(set appsv1.DaemonSet) bool { return strings.Contains(set.Name, "pod-identity-agent") }):
		return t.Fail("the controller's role comes by Pod Identity, whose agent is not installed", "aws eks create-addon --cluster-name "+f.ClusterName+" --addon-name eks-pod-identity-agent")
	case trusted == perhaps:
		return t.Skip(undecidedTrust(role.Value))
	case association.TargetRoleARN != "":
		return t.Skip(UnknownError{"whether " + association.RoleARN + " may assume the association's target role is not evaluated", "prove it with --launch"})
	default:
		return t.Pass(fmt.Sprintf("the service account %s gets %s by Pod Identity", account, association.RoleARN))
	}
}

// sessionTags returns those that Pod Identity sets, as condition keys with a prefix.
func (f *Facts) sessionTags(prefix string) map[string]string {
	if !f.usesPodIdentity() || f.Binding.PodIdentity.Value.NoSessionTags {
		return map[string]string{}
	}
	account := f.ServiceAccount()
	return map[string]string{
		prefix + "eks-cluster-arn": f.EKS.Value.ARN, prefix + "eks-cluster-name": f.ClusterName,
		prefix + "kubernetes-namespace": account.Namespace, prefix + "kubernetes-service-account": account.Name,
	}
}

func judgeIRSA(f *Facts, t Topic, role api.Role) Line {
	account, issuer := f.ServiceAccount(), f.EKS.Value.OIDCIssuer
	subject := "system:serviceaccount:" + account.Namespace + ":" + account.Name
	trusted := request{kind: "Federated", principal: f.OIDCProviderARN(), action: "sts:AssumeRoleWithWebIdentity",
		keys: map[string]string{issuer + ":sub": subject, issuer + ":aud": "sts.amazonaws.com"}}.allowedBy(role.Trust)
	annotate := fmt.Sprintf("set the chart's serviceAccount.annotations to {%s: %s}", AnnotationIRSA, role.ARN)
	switch annotated := f.Binding.IRSA.Value != ""; {
	case trusted == no:
		return t.Fail(fmt.Sprintf("%s does not trust the service account %s", role.ARN, account),
			fmt.Sprintf("in its trust policy, allow %s sts:AssumeRoleWithWebIdentity where %s:sub is %s", f.OIDCProviderARN(), issuer, subject))
	case !annotated && f.Controller.Installed.Value.Ours != nil:
		return t.Fail(fmt.Sprintf("the service account %s lacks the annotation %s", account, AnnotationIRSA), annotate+", and restart the pods")
	case f.OIDCProvider.Err != nil:
		return t.Skip(f.OIDCProvider.Err)
	case !f.OIDCProvider.Value:
		return t.Fail("the controller's role comes by IRSA, and IAM has no OIDC provider "+issuer,
			"aws iam create-open-id-connect-provider --url https://"+issuer+" --client-id-list sts.amazonaws.com")
	case trusted == perhaps:
		return t.Skip(undecidedTrust(role))
	case !annotated:
		return t.Pass(fmt.Sprintf("%s trusts the service account %s by IRSA; at the install, %s", role.ARN, account, annotate))
	default:
		return t.Pass(fmt.Sprintf("the service account %s gets %s by IRSA", account, role.ARN))
	}
}
