package nodeclass

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

const (
	// EC2 allows 50 tags. We add four of ownership, the launch's token, the claim and a name.
	maxUserTags       = 50 - 7
	maxTagKeyLength   = 128
	maxTagValueLength = 256
)

// tagsFor returns the class's own tags and those of ownership, on which Karpenter's IAM policy has conditions.
func tagsFor(clusterName string, object *awsv1.EC2NodeClass, pool string) map[string]string {
	return labels.Merge(object.Spec.Tags, map[string]string{
		awsv1.TagClusterPrefix + clusterName: awsv1.TagClusterOwned,
		awsv1.TagEKSClusterName:              clusterName,
		awsv1.TagNodePool:                    pool,
		awsv1.TagEC2NodeClass:                object.Name,
	})
}

func validateTags(tags map[string]string) error {
	if len(tags) > maxUserTags {
		return fmt.Errorf("spec.tags: %d tags leave no room for those of ownership; the most is %d", len(tags), maxUserTags)
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		switch {
		case strings.HasPrefix(strings.ToLower(key), "aws:"):
			return fmt.Errorf("spec.tags[%q]: keys that begin with aws: are AWS's own", key)
		case key == api.TagLaunchToken:
			return fmt.Errorf("spec.tags[%q]: the controller sets this tag", key)
		case utf8.RuneCountInString(key) > maxTagKeyLength:
			return fmt.Errorf("spec.tags[%.40q]: the key is longer than %d characters", key, maxTagKeyLength)
		case utf8.RuneCountInString(tags[key]) > maxTagValueLength:
			return fmt.Errorf("spec.tags[%q]: the value is longer than %d characters", key, maxTagValueLength)
		}
	}
	return nil
}
