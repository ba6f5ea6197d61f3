package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	pricingtypes "github.com/aws/aws-sdk-go-v2/service/pricing/types"
)

// pricingRegion is the nearest region with a Pricing endpoint, or nothing if the partition has none.
func pricingRegion(region string) string {
	area, _, _ := strings.Cut(region, "-")
	switch {
	case strings.HasPrefix(region, "us-gov-"), strings.Contains(region, "-iso"), area == "eusc":
		return ""
	case area == "cn":
		return "cn-northwest-1"
	case area == "ap":
		return "ap-south-1"
	case area == "eu":
		return "eu-central-1"
	default:
		return "us-east-1"
	}
}

// HasPricingAPI reports whether the region's partition has the Pricing API.
func (c *Client) HasPricingAPI() bool { return pricingRegion(c.Region) != "" }

// OnDemandPrices returns the hourly price of each type with Linux. In China it is in yuan, as spot prices are.
func (c *Client) OnDemandPrices(ctx context.Context) (map[string]float64, error) {
	currency := "USD"
	if strings.HasPrefix(c.Region, "cn-") {
		currency = "CNY"
	}
	prices := map[string]float64{}
	for _, kind := range [][2]string{{"Dedicated", "Compute Instance (bare metal)"}, {"Shared", "Compute Instance"}} {
		input := &pricing.GetProductsInput{ServiceCode: new("AmazonEC2"), MaxResults: aws.Int32(100)}
		for _, term := range [][2]string{
			{"regionCode", c.Region}, {"operatingSystem", "Linux"}, {"preInstalledSw", "NA"}, {"capacitystatus", "Used"},
			{"marketoption", "OnDemand"}, {"tenancy", kind[0]}, {"productFamily", kind[1]},
		} {
			input.Filters = append(input.Filters, pricingtypes.Filter{Type: pricingtypes.FilterTypeTermMatch, Field: &term[0], Value: &term[1]})
		}
		var unreadable error
		err := eachPage(ctx, pricing.NewGetProductsPaginator(c.pricing, input), func(page *pricing.GetProductsOutput) {
			for _, item := range page.PriceList {
				if err := readProduct(item, currency, prices); err != nil {
					unreadable = err
				}
			}
		})
		if err := errors.Join(err, unreadable); err != nil {
			return nil, err
		}
	}
	if len(prices) == 0 {
		return nil, errors.New("the price list has no instances in region " + c.Region)
	}
	return prices, nil
}

func readProduct(item, currency string, prices map[string]float64) error {
	var product struct {
		Product struct {
			Attributes struct{ InstanceType string }
		}
		Terms struct {
			OnDemand map[string]struct {
				PriceDimensions map[string]struct{ PricePerUnit map[string]string }
			}
		}
	}
	if err := json.Unmarshal([]byte(item), &product); err != nil {
		return fmt.Errorf("reading the price list: %w", err)
	}
	for _, term := range product.Terms.OnDemand {
		for _, dimension := range term.PriceDimensions {
			if price, ok := parsePrice(dimension.PricePerUnit[currency]); ok {
				prices[product.Product.Attributes.InstanceType] = price
			}
		}
	}
	return nil
}

func parsePrice(text string) (float64, bool) {
	price, err := strconv.ParseFloat(text, 64)
	return price, err == nil && price > 0 && !math.IsInf(price, 0)
}

// CapacityPool is an instance type in a zone, which is the unit in which EC2 prices spot and runs out of capacity.
type CapacityPool struct{ InstanceType, Zone string }

// SpotPrices returns the current price of each pool that is sold as spot.
func (c *Client) SpotPrices(ctx context.Context) (map[CapacityPool]float64, error) {
	prices, since := map[CapacityPool]float64{}, map[CapacityPool]time.Time{}
	pages := ec2.NewDescribeSpotPriceHistoryPaginator(c.ec2, &ec2.DescribeSpotPriceHistoryInput{
		StartTime: new(time.Now()), ProductDescriptions: []string{"Linux/UNIX", "Linux/UNIX (Amazon VPC)"},
	})
	if err := eachPage(ctx, pages, func(page *ec2.DescribeSpotPriceHistoryOutput) {
		for _, entry := range page.SpotPriceHistory {
			pool, at := CapacityPool{string(entry.InstanceType), aws.ToString(entry.AvailabilityZone)}, aws.ToTime(entry.Timestamp)
			if price, ok := parsePrice(aws.ToString(entry.SpotPrice)); ok && !at.Before(since[pool]) {
				prices[pool], since[pool] = price, at
			}
		}
	}); err != nil {
		return nil, err
	}
	return prices, nil
}
