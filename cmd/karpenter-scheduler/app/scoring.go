package app

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// readScoring asks EKS how default-scheduler scores nodes, which decides where its pods land when they are moved.
// The cluster's name may be empty. If no node has been launched, there is nothing to move and nothing is asked.
func (v *clusterView) readScoring(ctx context.Context, clusterName string) error {
	claims, _ := v.cache.NodeClaims.List(labels.Everything()) // Listers return no errors.
	var region string
	var providerIDs []string
	for _, claim := range claims {
		if zone, _, err := api.ParseProviderID(claim.Status.ProviderID); err == nil {
			region, providerIDs = api.RegionOf(zone), append(providerIDs, claim.Status.ProviderID)
		}
	}
	if len(providerIDs) == 0 {
		return nil
	}
	client, err := api.OpenIn(ctx, region)
	if err != nil {
		return err
	}
	return v.offline.ReadScoring(ctx, client, clusterName, providerIDs)
}

// scoringNotes is readScoring for explain, which asks AWS about the scheduler only if its prices came from there.
func (v *clusterView) scoringNotes(ctx context.Context) []string {
	if !v.pricedByAccount {
		return nil
	}
	if err := v.readScoring(ctx, ""); err != nil {
		return []string{fmt.Sprintf("default-scheduler is taken to score by LeastAllocated, since EKS could not be asked (%.200s)", err)}
	}
	return nil
}
