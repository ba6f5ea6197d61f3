package aws

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
)

// Options are the provider's settings. Each is the flag of like name.
type Options struct {
	nodeclass.Options
	InterruptionQueue string
	ZonalShift        bool
}

// DefaultOptions lack only the cluster's name.
func DefaultOptions() Options {
	return Options{Options: nodeclass.Options{
		Sizing: sizing.DefaultOptions, CountPodAddresses: true, ReservedCapacity: true,
		AMIRefresh: time.Minute, SubnetRefresh: time.Minute, SecurityGroupRefresh: time.Minute,
	}}
}

// The name goes into tag keys, filters and IAM paths. Dots are for clusters that EKS did not make.
var clusterName = regexp.MustCompile(`^[0-9A-Za-z][\w.-]{0,99}$`)

// Validate names the flags whose values cannot work.
func (o Options) Validate() error {
	var errs []error
	if o.ClusterName == "" {
		errs = append(errs, errors.New("--cluster-name is required"))
	} else if !clusterName.MatchString(o.ClusterName) {
		errs = append(errs, fmt.Errorf("--cluster-name=%q: must be up to 100 letters, digits, dots, hyphens and underscores", o.ClusterName))
	}
	if endpoint, err := url.Parse(o.ClusterEndpoint); o.ClusterEndpoint != "" && (err != nil || endpoint.Scheme != "https" || endpoint.Hostname() == "") {
		errs = append(errs, fmt.Errorf("--cluster-endpoint=%q: must be an https URL", o.ClusterEndpoint))
	}
	if _, err := base64.StdEncoding.DecodeString(o.ClusterCABundle); err != nil {
		errs = append(errs, fmt.Errorf("--cluster-ca-bundle: must be PEM in base64: %w", err))
	}
	if err := (sizing.Options{MemoryOverhead: o.Sizing.MemoryOverhead}).Validate(); err != nil {
		errs = append(errs, fmt.Errorf("--vm-memory-overhead-percent: %w", err))
	}
	if o.Sizing.ReservedENIs < 0 {
		errs = append(errs, fmt.Errorf("--reserved-enis=%d: must not be negative", o.Sizing.ReservedENIs))
	}
	if o.AMIRefresh < time.Second {
		errs = append(errs, fmt.Errorf("--ami-refresh-interval=%s: must be at least 1s", o.AMIRefresh))
	}
	if o.SubnetRefresh < time.Second {
		errs = append(errs, fmt.Errorf("--subnet-refresh-interval=%s: must be at least 1s", o.SubnetRefresh))
	}
	if o.SecurityGroupRefresh < time.Second {
		errs = append(errs, fmt.Errorf("--security-group-refresh-interval=%s: must be at least 1s", o.SecurityGroupRefresh))
	}
	return errors.Join(errs...)
}
