// Package kube is the access to Kubernetes that the parts of the AWS provider share.
package kube

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
)

// Recorder writes events without blocking.
type Recorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// Client has the API clients and the informers' caches. Its methods read the caches, which cannot
// fail. The objects that they return are shared, and must not be changed.
type Client struct {
	Core      kubernetes.Interface
	Karpenter versioned.Interface
	Events    Recorder

	ClassLister awslisters.EC2NodeClassLister
	ClaimLister karplisters.NodeClaimLister
	PoolLister  karplisters.NodePoolLister
}

// Classes returns all EC2NodeClasses.
func (c *Client) Classes() []*awsv1.EC2NodeClass {
	all, _ := c.ClassLister.List(labels.Everything())
	return all
}

// Claims returns the NodeClaims that refer to an EC2NodeClass.
func (c *Client) Claims() []*karpv1.NodeClaim {
	return c.ClaimsWhere(func(*karpv1.NodeClaim) bool { return true })
}

// ClaimsOf returns the NodeClaims that refer to the named EC2NodeClass.
func (c *Client) ClaimsOf(class string) []*karpv1.NodeClaim {
	return c.ClaimsWhere(func(claim *karpv1.NodeClaim) bool { return claim.Spec.NodeClassRef.Name == class })
}

// ClaimsWhere returns the NodeClaims that refer to an EC2NodeClass and match.
func (c *Client) ClaimsWhere(matches func(*karpv1.NodeClaim) bool) []*karpv1.NodeClaim {
	all, _ := c.ClaimLister.List(labels.Everything())
	return slices.DeleteFunc(all, func(claim *karpv1.NodeClaim) bool {
		return !claim.Spec.NodeClassRef.IsEC2NodeClass() || !matches(claim)
	})
}

// PoolsOf returns the NodePools that refer to the named EC2NodeClass.
func (c *Client) PoolsOf(class string) []*karpv1.NodePool {
	all, _ := c.PoolLister.List(labels.Everything())
	return slices.DeleteFunc(all, func(pool *karpv1.NodePool) bool {
		ref := pool.Spec.Template.Spec.NodeClassRef
		return !ref.IsEC2NodeClass() || ref.Name != class
	})
}

// IgnoreNotFound returns nil if the error says that the object does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
