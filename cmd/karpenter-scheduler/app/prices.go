package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const (
	pricesAuto    = "auto"
	pricesAccount = "account"
	pricesBuiltIn = "built-in"

	builtInNote = "prices come from the built-in table: on demand they approximate us-east-1, for spot they are made up, and uncommon types have none"
)

// priceSource is where a view's instance types and prices come from.
type priceSource struct {
	kind, file string
	// isolated keeps the account from being asked for on-demand prices.
	isolated bool
	fromFile *offering.Catalog
}

func (p *priceSource) validate() error {
	switch {
	case !slices.Contains([]string{pricesAuto, pricesAccount, pricesBuiltIn}, p.kind):
		return fmt.Errorf("--prices: %q is not one of auto, account and built-in", p.kind)
	case p.file != "" && p.kind != pricesAuto:
		return errors.New("--catalog and --prices exclude each other")
	}
	return nil
}

func (p *priceSource) readFile() (err error) {
	if p.file != "" {
		p.fromFile, err = offering.LoadCatalog(p.file)
	}
	return err
}

// catalog asks about the given region or, with none, about the one that AWS's settings name.
func (p *priceSource) catalog(ctx context.Context, region string) (prices *offering.Catalog, notes []string, err error) {
	switch {
	case p.fromFile != nil:
		return p.fromFile, nil, nil
	case p.kind == pricesBuiltIn:
		return builtin.Catalog(), []string{builtInNote}, nil
	}
	client, err := api.OpenIn(ctx, region)
	if err == nil {
		prices, notes, err = catalog.Export(ctx, client, p.isolated)
	}
	switch {
	case err == nil:
		return prices, notes, nil
	case p.kind == pricesAccount:
		return nil, nil, fmt.Errorf("asking the AWS account for prices: %w", err)
	}
	return builtin.Catalog(), []string{fmt.Sprintf("the AWS account did not answer (%.200s)", err), builtInNote}, nil
}

// price gives the view its catalogue. The notes say in what way that is less than exact.
func (v *clusterView) price(ctx context.Context, source priceSource) (notes []string, err error) {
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
