package gather

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

// maxSimulations is how many simulations run at once. IAM throttles many more.
const maxSimulations = 3

// findCluster connects to AWS and finds the cluster there. If it cannot, the full cause goes into f.EKS, for
// the line eks-cluster. f.Account gets a short one, since many lines repeat it.
func (s Sources) findCluster(ctx context.Context, f *check.Facts) *api.Inspector {
	see := "see " + string(check.EKSCluster)
	f.Region, f.ClusterName = f.FindRegion(), f.FindClusterName()
	aws, err := s.OpenAWS(ctx, f.Region)
	if err == nil {
		f.Region = aws.Region
		f.Account.Value, err = aws.Account(ctx)
	}
	if err != nil {
		f.EKS.Err = check.UnknownError{Cause: "AWS could not be asked: " + api.Classify(err).Error(), Remedy: "log in to the cluster's account, or set AWS_PROFILE; give --region if none was found"}
		f.Account.Err = check.UnknownError{Cause: "AWS could not be asked", Remedy: see}
		return nil
	}
	if f.ClusterName != "" {
		f.EKS = fact(aws.ClusterSetup(ctx, f.ClusterName))
	} else {
		f.EKS = fact(searchClusters(ctx, aws, f))
		f.ClusterName = f.EKS.Value.Name
	}
	if f.Elsewhere() || f.ClusterName == "" {
		f.Account.Err = check.UnknownError{Cause: "the cluster was not found in AWS", Remedy: see}
	}
	return aws
}

// searchClusters goes on past a cluster that may not be described, which may be another team's.
func searchClusters(ctx context.Context, aws *api.Inspector, f *check.Facts) (api.ClusterSetup, error) {
	names, firstErr := aws.ClusterNames(ctx)
	for _, name := range names {
		cluster, err := aws.ClusterSetup(ctx, name)
		if firstErr = cmp.Or(firstErr, err); f.IsThisCluster(cluster) {
			return cluster, nil
		}
	}
	if len(names) > 0 && f.RootCA == "" {
		firstErr = cmp.Or(firstErr, errors.New("no cluster of EKS has its address, and its certificate authority could not be read"))
	}
	if firstErr != nil {
		return api.ClusterSetup{}, check.UnknownError{Cause: "the cluster's name is not known, and " + check.Explain(firstErr).Cause, Remedy: "give --cluster-name"}
	}
	return api.ClusterSetup{}, nil
}

func (s Sources) readBindings(ctx context.Context, aws *api.Inspector, f *check.Facts) {
	read := func(account types.NamespacedName) (b check.Binding) {
		found, err := s.Kube.CoreV1().ServiceAccounts(account.Namespace).Get(ctx, account.Name, metav1.GetOptions{})
		if b.IRSA.Err = ignoreNotFound(err); err == nil {
			b.IRSA.Value = found.Annotations[check.AnnotationIRSA]
		}
		b.PodIdentity = unless(cmp.Or(f.Account.Err, notEKS(f)), func() (api.PodIdentity, error) {
			return aws.PodIdentity(ctx, f.ClusterName, account.Namespace, account.Name)
		})
		return b
	}
	f.Binding = read(f.ServiceAccount())
	if karpenter := f.Controller.Installed.Value.Karpenter; karpenter != nil {
		f.KarpenterBinding = read(karpenter.ServiceAccount())
	}
}

// notEKS is an error only if EKS has said that it does not run the cluster.
func notEKS(f *check.Facts) error {
	if f.EKS.Err != nil {
		return nil
	}
	return f.NoEKS()
}

func readClasses(ctx context.Context, aws *api.Inspector, f *check.Facts) {
	vpc := f.EKS.Value.VPC
	f.VPCSubnets = unless(f.NoEKS(), func() (sets.Set[string], error) { return aws.SubnetsIn(ctx, vpc) })
	f.VPCGroups = unless(f.NoEKS(), func() (sets.Set[string], error) { return aws.SecurityGroupsIn(ctx, vpc) })
	for i := range f.Objects.Classes.Value {
		class := &f.Objects.Classes.Value[i]
		class.Subnets = fact(aws.Subnets(ctx, class.Spec.SubnetSelectorTerms))
		class.Groups = fact(aws.SecurityGroups(ctx, class.Spec.SecurityGroupSelectorTerms))
		if family, version, aliased := class.Alias(); aliased {
			class.Images = fact(aws.AliasImages(ctx, family, version, f.MinorVersion()))
		} else {
			class.Images = fact(aws.SelectedImages(ctx, class.Spec.AMISelectorTerms))
		}
		if class.Role.Value = path.Base(class.Spec.Role); class.Spec.Role == "" {
			profile, err := aws.Profile(ctx, class.Spec.InstanceProfile)
			class.Role = fact(profile.Role, err)
		}
	}
}

func readRoles(ctx context.Context, aws *api.Inspector, f *check.Facts) {
	f.Roles, f.AccessEntries = map[string]check.Fact[api.Role]{}, map[string]check.Fact[string]{}
	for _, name := range f.RolesToRead() {
		f.Roles[name] = unless(foreign(f, name), func() (api.Role, error) { return aws.Role(ctx, name) })
	}
	for _, name := range f.Objects.NodeRoles() {
		if arn, err := f.NodeRoleARN(name); err == nil && f.NoEKS() == nil && f.EKS.Value.HasAccessEntries() {
			f.AccessEntries[name] = fact(aws.AccessEntryType(ctx, f.ClusterName, arn))
		}
	}
	f.OIDCProvider = unless(f.NoEKS(), func() (bool, error) { return aws.HasOIDCProvider(ctx, f.OIDCProviderARN()) })
}

// foreign is an error for an ARN of another account, where the user's credentials would find another resource or none.
func foreign(f *check.Facts, name string) error {
	if !strings.HasPrefix(name, "arn:") || f.Account.Value.Owns(name) {
		return nil
	}
	return check.UnknownError{Cause: fmt.Sprintf("%s is not in account %s", name, f.Account.Value.ID), Remedy: "look at it with credentials of its own account"}
}

func readQueue(ctx context.Context, aws *api.Inspector, f *check.Facts) {
	if name, _ := f.QueueName(); name != "" {
		f.Queue = fact(aws.QueueSetup(ctx, name))
	}
	if arn := f.Queue.Value.ARN; arn != "" {
		f.Rules = fact(readRules(ctx, aws, arn, f.Events()))
	}
}

func readRules(ctx context.Context, aws *api.Inspector, queueARN string, events []check.Event) ([]check.Rule, error) {
	found, err := aws.RulesFor(ctx, queueARN)
	rules := make([]check.Rule, len(found))
	for i, rule := range found {
		rules[i].Rule = rule
		for _, event := range events {
			if rule.Pattern == "" {
				break
			}
			if matches, err := aws.Matches(ctx, rule.Pattern, event.JSON); err != nil {
				return nil, err
			} else if matches {
				rules[i].Matches = append(rules[i].Matches, event.Name)
			}
		}
	}
	return rules, err
}

// simulate tries one call alone first, so that a user who may not simulate is refused only once.
func simulate(ctx context.Context, aws *api.Inspector, f *check.Facts) ([]check.Right, error) {
	role, err := f.ControllerRoleARN()
	if err != nil {
		return nil, err
	}
	needs := f.Needs()
	rights := make([]check.Right, len(needs))
	ask := func(i int) {
		if rights[i].Need = needs[i]; needs[i].Err == nil {
			rights[i].Decision, rights[i].Err = aws.Simulate(ctx, role, needs[i].Access)
		}
	}
	if ask(0); rights[0].Err != nil {
		return nil, rights[0].Err
	}
	workqueue.ParallelizeUntil(ctx, maxSimulations, len(needs)-1, func(i int) { ask(i + 1) })
	return rights, ctx.Err()
}
