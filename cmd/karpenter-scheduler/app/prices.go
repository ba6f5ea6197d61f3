package app

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const (
	pricesAuto    = "auto"
	pricesAccount = "account"
	pricesBuiltIn = "built-in"

	builtInNote  = "prices come from the built-in table: on demand they approximate us-east-1, for spot they are made up, and uncommon types have none"
	noAnswerNote = "the AWS account did not answer"
)

// priceSource is where a view's instance types and prices come from.
type priceSource struct {
	// kind is --prices, and file is --catalog.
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

// catalog returns the prices of a region. If that is empty, the AWS SDK's settings name it.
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
	return builtin.Catalog(), []string{fmt.Sprintf("%s (%.200s)", noAnswerNote, err), builtInNote}, nil
}
