package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Listed implements cloud.Classes without AWS: from a catalogue, and from the status that Karpenter
// or a running provider has written on each class. It knows nothing of shortages. It serves the
// commands that only read a cluster.
type Listed struct {
	classes awslisters.EC2NodeClassLister

	mu      sync.Mutex
	source  *offering.Catalog
	scoring cluster.ResourceScoring
	// computed has each class's instance types, which hold for as long as the lister has the same version of the class.
	computed map[string]listedTypes
}

type listedTypes struct {
	class *awsv1.EC2NodeClass
	types []offering.InstanceType
}

var _ cloud.Classes = (*Listed)(nil)

// NewListed returns classes that offer nothing until they are given a catalogue.
func NewListed(classes awslisters.EC2NodeClassLister) *Listed {
	return &Listed{classes: classes, source: &offering.Catalog{}, computed: map[string]listedTypes{}}
}

// Use replaces the catalogue. A zone that it lacks gets the types and prices of its first.
func (l *Listed) Use(source *offering.Catalog) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.source = source
	clear(l.computed)
}

// ClassLabel implements cloud.Classes.
func (*Listed) ClassLabel() string { return awsv1.LabelEC2NodeClass }

// OnChange implements cloud.Classes. It never calls back.
func (*Listed) OnChange(func(class string)) {}

// Observe implements cloud.Classes. Memory stays as the catalogue has it.
func (*Listed) Observe(*karpv1.NodeClaim, *corev1.Node) {}

// Drift implements cloud.Classes. The answer is never known.
func (*Listed) Drift(*karpv1.NodeClaim) cloud.Drift { return cloud.Drift{} }

// Class implements cloud.Classes. A class that has no conditions yet counts as ready.
func (l *Listed) Class(name string) cloud.ClassStatus {
	_, status := l.classNamed(name)
	return status
}

func (l *Listed) classNamed(name string) (*awsv1.EC2NodeClass, cloud.ClassStatus) {
	class, err := l.classes.Get(name)
	if err != nil {
		return nil, cloud.ClassStatus{Message: "it does not exist"}
	}
	status := cloud.ClassStatus{Exists: true, Generation: class.Generation}
	if class.DeletionTimestamp != nil {
		status.Message = "it is being deleted"
		return class, status
	}
	for _, conditionType := range append(class.ReadyDependencies(), condition.Ready) {
		if found := condition.Get(class, conditionType); found != nil && found.Status == metav1.ConditionFalse {
			status.Message = cmp.Or(found.Message, conditionType+" is False")
			return class, status
		}
	}
	status.Ready = true
	return class, status
}

// InstanceTypes implements cloud.Classes.
func (l *Listed) InstanceTypes(name string) ([]offering.InstanceType, error) {
	class, status := l.classNamed(name)
	if !status.Ready {
		return nil, &cloud.ClassNotReadyError{Class: name, Message: status.Message}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.computed[name].class != class {
		types, err := catalog.FromStatus(class, l.source)
		if err != nil {
			return nil, &cloud.ClassNotReadyError{Class: name, Message: err.Error()}
		}
		l.computed[name] = listedTypes{class, types}
	}
	return l.computed[name].types, nil
}

// DefaultSchedulerScoring implements cloud.Classes. It is Kubernetes' default until ReadScoring has succeeded.
func (l *Listed) DefaultSchedulerScoring() cluster.ResourceScoring {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.scoring
}

// ReadScoring asks EKS how the cluster's scheduler scores. Without a name, the cluster is the one that the
// nodes with these provider IDs are tagged with, so that no other cluster of the account is mistaken for it.
func (l *Listed) ReadScoring(ctx context.Context, client *api.Client, name string, providerIDs []string) (err error) {
	if name == "" {
		if name, err = clusterOf(ctx, client, providerIDs); err != nil {
			return err
		}
	}
	described, err := client.Cluster(ctx, name)
	if err == nil || api.Classify(err).Kind == api.AccessDenied {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.scoring = described.Scoring
	}
	if err != nil {
		return fmt.Errorf("describing cluster %s: %w", name, api.Classify(err))
	}
	return nil
}

func clusterOf(ctx context.Context, client *api.Client, providerIDs []string) (string, error) {
	// One instance would do, but it may just have been terminated.
	const maxIDs = 20
	var ids []string
	for _, providerID := range providerIDs {
		if _, id, err := api.ParseProviderID(providerID); err == nil && len(ids) < maxIDs {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return "", errors.New("no node is an EC2 instance, whose tags would name the cluster")
	}
	instances, err := client.InstancesByID(ctx, ids)
	if err != nil {
		return "", fmt.Errorf("finding the cluster's name in its instances' tags: %w", api.Classify(err))
	}
	for _, instance := range instances {
		if name := instance.Tags[awsv1.TagEKSClusterName]; name != "" {
			return name, nil
		}
	}
	return "", fmt.Errorf("the account has none of the cluster's instances with the tag %s", awsv1.TagEKSClusterName)
}
