// Package gather reads the facts of package check from a cluster and its AWS account. It writes nothing.
package gather

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

// Sources are where facts come from.
type Sources struct {
	Given      check.Given
	Kubeconfig check.Kubeconfig
	Files      Files

	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// OpenAWS connects to a region, or to that of the user's configuration if it is given none.
	OpenAWS func(ctx context.Context, region string) (*api.Inspector, error)
}

// Files are objects that are yet to be applied. Pools stand in for all of the cluster's pools, and classes for all of its classes.
type Files struct {
	Pools   []*karpv1.NodePool
	Classes []*awsv1.EC2NodeClass
	// Deployment is ours. It stands in for the chart's default.
	Deployment *appsv1.Deployment
}

// Read fails only if the API server does not answer. Any other error becomes that of a fact.
// The Inspector is nil if AWS does not answer.
func (s Sources) Read(ctx context.Context) (*check.Facts, *api.Inspector, error) {
	f := &check.Facts{Given: s.Given, Kubeconfig: s.Kubeconfig}
	var err error
	if f.Version, err = s.Kube.Discovery().ServerVersion(); err != nil {
		return nil, nil, fmt.Errorf("asking the API server at %s for its version: %w", s.Kubeconfig.Server, err)
	}
	byDefault, err := shipped[appsv1.Deployment]("install/karpenter-scheduler.yaml", "Deployment", "")
	if err != nil {
		return nil, nil, err
	}
	if f.Controller.Default = check.NewInstallation(byDefault); s.Files.Deployment != nil {
		f.Controller.Planned = check.NewInstallation(s.Files.Deployment)
	}
	s.readCluster(ctx, f)
	s.readKarpenterObjects(ctx, f)
	aws := s.findCluster(ctx, f)
	if err := assumeExamples(f); err != nil {
		return nil, nil, err
	}
	s.readBindings(ctx, aws, f)
	if f.Account.Err != nil {
		f.Rights.Err, f.Queue.Err = f.Account.Err, f.Account.Err
		return f, nil, context.Cause(ctx)
	}
	readClasses(ctx, aws, f)
	readRoles(ctx, aws, f)
	readQueue(ctx, aws, f)
	f.Rights = fact(simulate(ctx, aws, f))
	return f, aws, context.Cause(ctx)
}

func fact[T any](value T, err error) check.Fact[T] {
	if err != nil {
		return check.Fact[T]{Err: err}
	}
	return check.Fact[T]{Value: value}
}

// unless reads a fact, unless something that it depends on is unknown. The fact then has that error.
func unless[T any](unknown error, read func() (T, error)) check.Fact[T] {
	if unknown != nil {
		return check.Fact[T]{Err: unknown}
	}
	return fact(read())
}

// assumeExamples supplies the pool and the class of manifests/examples, where there are none.
func assumeExamples(f *check.Facts) error {
	if f.Objects.Pools.Err != nil || slices.ContainsFunc(f.Objects.Pools.Value, func(p karpv1.NodePool) bool { return p.Spec.Template.Spec.NodeClassRef.IsEC2NodeClass() }) {
		return nil
	}
	pool, poolErr := shipped[karpv1.NodePool]("examples/nodepool.yaml", karpv1.KindNodePool, f.ClusterName)
	class, classErr := shipped[awsv1.EC2NodeClass]("examples/ec2nodeclass.yaml", awsv1.KindEC2NodeClass, f.ClusterName)
	if err := errors.Join(poolErr, classErr); err != nil {
		return err
	}
	note := "There is no NodePool, so that of manifests/examples is assumed. -f checks your own."
	switch {
	case len(f.Objects.Classes.Value) > 0:
		pool.Spec.Template.Spec.NodeClassRef.Name = f.Objects.Classes.Value[0].Name
		note = "No NodePool names the EC2NodeClass " + f.Objects.Classes.Value[0].Name + ", so that of manifests/examples is assumed. -f checks your own."
	case f.Objects.Classes.Err != nil:
	case f.ClusterName == "":
		f.Objects.Classes.Err = check.UnknownError{Cause: "there is no EC2NodeClass", Remedy: "give its file with -f, or give --cluster-name"}
	default:
		f.Objects.Classes.Value = []check.Class{{EC2NodeClass: class}}
		note = "There is no NodePool or EC2NodeClass, so those of manifests/examples are assumed. -f checks your own."
	}
	f.Objects.Pools.Value, f.Notes = append(f.Objects.Pools.Value, *pool), append(f.Notes, note)
	return nil
}

// shipped returns the first object of a kind in one of the project's manifests, written for the named cluster.
func shipped[T any](file, kind, clusterName string) (*T, error) {
	text, err := manifests.Install.ReadFile(file)
	if err != nil {
		return nil, err
	}
	for document := range bytes.SplitSeq(text, []byte("\n---\n")) {
		if bytes.Contains(document, []byte("\nkind: "+kind+"\n")) {
			// The quotes keep a name such as 123 a string.
			document = bytes.ReplaceAll(document, []byte(": sandbox"), fmt.Appendf(nil, ": %q", clusterName))
			object := new(T)
			return object, yaml.Unmarshal(bytes.ReplaceAll(document, []byte("-sandbox"), []byte("-"+clusterName)), object)
		}
	}
	return nil, fmt.Errorf("manifests/%s has no %s", file, kind)
}
