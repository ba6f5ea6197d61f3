package app

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	awslisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/dra"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// clusterView is what explain and the dry run report on: a cluster that is only read, and the prices of its nodes.
type clusterView struct {
	*explain.Explainer
	classes awslisters.EC2NodeClassLister
	cache   *kube.Cache
	offline *aws.Offline
	// pricedByAccount is set once the AWS account has answered for prices.
	pricedByAccount bool
}

func newClusterView(clients kube.Clients, shared informers.SharedInformerFactory, filters *simulator.Filters, options explain.Options) (*clusterView, error) {
	connection, err := kube.NewCluster(clients, shared)
	if err != nil {
		return nil, err
	}
	if err := connection.Cache.UseDevices(connection.Cache.Optional.Kube, dra.HasTaintRules()); err != nil {
		return nil, fmt.Errorf("watching devices: %w", err)
	}
	filters.UseDevices(connection.Cache.Devices)
	classes := connection.Cache.KarpenterInformers.AWS().V1().EC2NodeClasses().Lister()
	view := &clusterView{cache: connection.Cache, classes: classes, offline: aws.NewOffline(classes)}
	view.Explainer, err = explain.New(connection, view.offline, filters, options)
	return view, err
}

// loadPrices fetches the instance types and prices of the cluster's region. The notes say in what way they are not exact.
func (v *clusterView) loadPrices(ctx context.Context, source priceSource) (notes []string, err error) {
	zones := sets.New[string]()
	for _, claim := range v.cache.Claims() {
		if zone := claim.Labels[corev1.LabelTopologyZone]; zone != "" {
			zones.Insert(zone)
		}
	}
	classes, _ := v.classes.List(labels.Everything()) // Listers return no errors.
	for _, class := range classes {
		for _, subnet := range class.Status.Subnets {
			zones.Insert(subnet.Zone)
		}
	}
	var region string
	if zones.Len() > 0 {
		region = api.RegionOf(sets.List(zones)[0])
	}
	prices, notes, err := source.catalog(ctx, region)
	if err != nil {
		return nil, err
	}
	if len(prices.Zones) == 0 {
		return nil, fmt.Errorf("the catalogue of %s has no zone", prices.Region)
	}
	if missing := zones.Delete(prices.Zones...); missing.Len() > 0 {
		notes = append(notes, fmt.Sprintf("the prices of %s stand in for those of %s", prices.Zones[0], strings.Join(sets.List(missing), ", ")))
	}
	v.offline.Use(prices)
	v.pricedByAccount = source.fromFile == nil && !slices.Contains(notes, builtInNote)
	return notes, nil
}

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
