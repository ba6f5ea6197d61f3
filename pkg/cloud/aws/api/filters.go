package api

import (
	"maps"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

const maxPageSize = 1000

// filters select the resources that match all of them.
type filters []ec2types.Filter

// with adds a filter, unless its value is empty.
func (f filters) with(name string, values ...string) filters {
	if len(values) == 0 || values[0] == "" {
		return f
	}
	return append(f, ec2types.Filter{Name: &name, Values: values})
}

func tagFilters(tags map[string]string) filters {
	var f filters
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		f = append(f, ec2types.Filter{Name: new("tag:" + key), Values: []string{tags[key]}})
	}
	return f
}

// queries turns a selector's terms into one query each, except that terms with nothing but an ID
// share one. An empty term would match the whole account, so it matches nothing.
func queries(idFilter string, terms []filters) []filters {
	var ids []string
	var result []filters
	for _, term := range terms {
		if len(term) == 1 && *term[0].Name == idFilter {
			ids = append(ids, term[0].Values...)
		} else if len(term) > 0 {
			result = append(result, term)
		}
	}
	if len(ids) > 0 {
		result = append(result, filters{}.with(idFilter, ids...))
	}
	return result
}

func sortedValues[V any](byID map[string]V) []V {
	values := make([]V, 0, len(byID))
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		values = append(values, byID[id])
	}
	return values
}

func ownedBy(cluster string) filters {
	return tagFilters(map[string]string{awsv1.TagEKSClusterName: cluster})
}
