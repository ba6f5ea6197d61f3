package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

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

// Offline implements cloud.Classes without AWS: from a catalogue, and from the status that Karpenter
// or a running provider has written on each class. It knows nothing of shortages. It serves the
// commands that only read a cluster.
type Offline struct {
	classes awslisters.EC2NodeClassLister
	// edits, if set, lie over the lister's classes.
	edits atomic.Pointer[ClassEdits]

	mu      sync.Mutex
	source  *offering.Catalog
	scoring cluster.ResourceScoring
	// computed has each class's instance types, which hold for as long as the lister has the same version of the class.
	computed map[string]classTypes
}

type classTypes struct {
	class *awsv1.EC2NodeClass
	types []offering.InstanceType
}

var _ cloud.Classes = (*Offline)(nil)

// NewOffline returns classes that offer nothing until they are given a catalogue.
func NewOffline(classes awslisters.EC2NodeClassLister) *Offline {
	return &Offline{classes: classes, source: &offering.Catalog{}, computed: map[string]classTypes{}}
}

// Use replaces the catalogue. A zone that it lacks gets the types and prices of its first.
func (o *Offline) Use(source *offering.Catalog) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.source = source
	clear(o.computed)
}

// ClassLabel implements cloud.Classes.
func (*Offline) ClassLabel() string { return awsv1.LabelEC2NodeClass }

// OnChange implements cloud.Classes. It never calls back.
func (*Offline) OnChange(func(class string)) {}

// Observe implements cloud.Classes. Memory stays as the catalogue has it.
func (*Offline) Observe(*karpv1.NodeClaim, *corev1.Node) {}

// Drift implements cloud.Classes. The answer is never known.
func (*Offline) Drift(*karpv1.NodeClaim) cloud.Drift { return cloud.Drift{} }

// Class implements cloud.Classes. A class that has no conditions yet counts as ready.
func (o *Offline) Class(name string) cloud.ClassStatus {
	_, status := o.classNamed(name)
	return status
}

func (o *Offline) classNamed(name string) (*awsv1.EC2NodeClass, cloud.ClassStatus) {
	class, err := o.lookUp(name)
	if err != nil {
		return nil, cloud.ClassStatus{Message: "it does not exist"}
	}
	status := cloud.ClassStatus{Exists: true, Generation: class.Generation}
	if class.DeletionTimestamp != nil {
		status.Message = "it is being deleted"
		return class, status
	}
	failing := []metav1.ConditionStatus{metav1.ConditionFalse}
	if !condition.IsTrue(class, condition.Ready) {
		failing = append(failing, metav1.ConditionUnknown)
	}
	for _, bad := range failing {
		for _, conditionType := range append(class.ReadyDependencies(), condition.Ready) {
			if found := condition.Get(class, conditionType); found != nil && found.Status == bad {
				status.Message = cmp.Or(found.Message, conditionType+" is "+string(bad))
				return class, status
			}
		}
	}
	status.Ready = true
	return class, status
}

// InstanceTypes implements cloud.Classes.
func (o *Offline) InstanceTypes(name string) ([]offering.InstanceType, error) {
	class, status := o.classNamed(name)
	if !status.Ready {
		return nil, &cloud.ClassNotReadyError{Class: name, Message: status.Message}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.computed[name].class != class {
		types, err := catalog.FromStatus(class, o.source)
		if err != nil {
			return nil, &cloud.ClassNotReadyError{Class: name, Message: err.Error()}
		}
		o.computed[name] = classTypes{class, types}
	}
	return o.computed[name].types, nil
}

// DefaultSchedulerScoring implements cloud.Classes. It is Kubernetes' default until ReadScoring has succeeded.
func (o *Offline) DefaultSchedulerScoring() cluster.ResourceScoring {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.scoring
}

// ReadScoring asks EKS how the cluster's scheduler scores. Without a name, the cluster is the one that the
// nodes with these provider IDs are tagged with, so that no other cluster of the account is mistaken for it.
func (o *Offline) ReadScoring(ctx context.Context, client *api.Client, name string, providerIDs []string) (err error) {
	if name == "" {
		if name, err = clusterOf(ctx, client, providerIDs); err != nil {
			return err
		}
	}
	described, err := client.Cluster(ctx, name)
	if err == nil || api.Classify(err).Kind == api.AccessDenied {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.scoring = described.Scoring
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
