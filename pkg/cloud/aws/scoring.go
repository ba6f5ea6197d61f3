package aws

import (
	"context"
	"errors"
	"fmt"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// DefaultSchedulerScoring implements cloud.Classes. The last answer of EKS outlasts an outage, but not
// the loss of the permission to ask, after which it would never be corrected.
func (p *Provider) DefaultSchedulerScoring() cluster.ResourceScoring {
	defer p.lock()()
	return p.region.scoring
}

// noteScoring takes in the outcome of DescribeCluster.
func (p *Provider) noteScoring(described account.Cluster, err error) {
	defer p.lock()()
	if err == nil || account.FaultOf(err).Kind == account.Denied {
		p.region.scoring = described.Scoring
	}
}

// DefaultSchedulerScoring implements cloud.Classes. It is Kubernetes' default until ReadScoring has succeeded.
func (l *Listed) DefaultSchedulerScoring() cluster.ResourceScoring {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.scoring
}

// ReadScoring asks EKS how the cluster's scheduler scores. Without a name, the cluster is the one that the
// nodes with these provider IDs are tagged with, so that no other cluster of the account is mistaken for it.
func (l *Listed) ReadScoring(ctx context.Context, acct *account.Account, name string, providerIDs []string) (err error) {
	if name == "" {
		if name, err = clusterOf(ctx, acct, providerIDs); err != nil {
			return err
		}
	}
	described, err := acct.Cluster(ctx, name)
	if err == nil || account.FaultOf(err).Kind == account.Denied {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.scoring = described.Scoring
	}
	if err != nil {
		return fmt.Errorf("describing cluster %s: %w", name, account.FaultOf(err))
	}
	return nil
}

func clusterOf(ctx context.Context, acct *account.Account, providerIDs []string) (string, error) {
	// One would do, but it may just have gone.
	const asked = 20
	var ids []string
	for _, providerID := range providerIDs {
		if _, id, err := account.ParseProviderID(providerID); err == nil && len(ids) < asked {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return "", errors.New("no node is an EC2 instance, whose tags would name the cluster")
	}
	instances, err := acct.InstancesByID(ctx, ids)
	if err != nil {
		return "", fmt.Errorf("finding the cluster's name in its instances' tags: %w", account.FaultOf(err))
	}
	for _, instance := range instances {
		if name := instance.Tags[awsv1.TagEKSClusterName]; name != "" {
			return name, nil
		}
	}
	return "", fmt.Errorf("the account has none of the cluster's instances with the tag %s", awsv1.TagEKSClusterName)
}
