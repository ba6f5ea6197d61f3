package api

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/middleware"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	inspectionTimeout = 20 * time.Second
	// inspectionAttempts outlasts the throttling of IAM's policy simulator.
	inspectionAttempts = 8
)

// Inspector reads how an account is set up, with a person's credentials. The controller makes none of
// the calls in the files inspect*.go, so its policy has none of them. Every call that would write fails
// before it is sent, the Client's included.
type Inspector struct {
	*Client

	events *eventbridge.Client
	sts    *sts.Client
}

// OpenInspector connects with the SDK's default chain of settings and credentials. The region is that
// chain's unless one is given. Instance metadata is not asked for it.
func OpenInspector(ctx context.Context, region string) (*Inspector, error) {
	cfg, err := loadConfig(ctx, region, inspectionTimeout)
	if err != nil {
		return nil, err
	}
	return NewInspector(ctx, cfg)
}

// NewInspector makes the clients, and calls nothing.
func NewInspector(ctx context.Context, cfg aws.Config) (*Inspector, error) {
	if cfg.Region == "" {
		return nil, errors.New("no AWS region is configured")
	}
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), refuseWrites)
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			o.RateLimiter, o.MaxBackoff, o.MaxAttempts = ratelimit.None, 2*time.Second, inspectionAttempts
		})
	}
	client, err := Connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// The first call is to STS, and should soon tell that AWS is out of reach.
	identity := sts.NewFromConfig(cfg, func(o *sts.Options) { o.RetryMaxAttempts = 2 })
	return &Inspector{Client: client, events: eventbridge.NewFromConfig(cfg), sts: identity}, nil
}

var readsOnly = regexp.MustCompile(`^(Describe|Get|List|Simulate|TestEventPattern$)`)

func refuseWrites(stack *middleware.Stack) error {
	if !readsOnly.MatchString(stack.ID()) {
		return fmt.Errorf("%s: an inspector only reads", stack.ID())
	}
	return nil
}

// Account is the account and region of a caller.
type Account struct {
	Partition, Region, ID string
	// Caller is the ARN of the user or session.
	Caller string
}

// ARN names a resource of the account.
func (a Account) ARN(service, resource string) string {
	if service == "iam" {
		a.Region = ""
	}
	return arn.ARN{Partition: a.Partition, Service: service, Region: a.Region, AccountID: a.ID, Resource: resource}.String()
}

// PublicARN names a resource whose ARN has no account, such as an image.
func (a Account) PublicARN(service, resource string) string {
	a.ID = ""
	return a.ARN(service, resource)
}

// Owns reports whether the ARN is of this account.
func (a Account) Owns(resource string) bool {
	parsed, err := arn.Parse(resource)
	return err == nil && parsed.AccountID == a.ID
}

// Account says whose the credentials are. It needs no permission.
func (i *Inspector) Account(ctx context.Context) (Account, error) {
	out, err := i.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return Account{}, err
	}
	caller, err := arn.Parse(aws.ToString(out.Arn))
	return Account{Partition: caller.Partition, Region: i.Region, ID: aws.ToString(out.Account), Caller: aws.ToString(out.Arn)}, err
}

// SubnetsIn returns the IDs of a VPC's subnets.
func (i *Inspector) SubnetsIn(ctx context.Context, vpc string) (sets.Set[string], error) {
	ids := sets.New[string]()
	pages := ec2.NewDescribeSubnetsPaginator(i.ec2, &ec2.DescribeSubnetsInput{Filters: filters{}.with("vpc-id", vpc), MaxResults: aws.Int32(maxPageSize)})
	return ids, eachPage(ctx, pages, func(page *ec2.DescribeSubnetsOutput) {
		for _, subnet := range page.Subnets {
			ids.Insert(aws.ToString(subnet.SubnetId))
		}
	})
}

// SecurityGroupsIn returns the IDs of a VPC's security groups.
func (i *Inspector) SecurityGroupsIn(ctx context.Context, vpc string) (sets.Set[string], error) {
	ids := sets.New[string]()
	pages := ec2.NewDescribeSecurityGroupsPaginator(i.ec2, &ec2.DescribeSecurityGroupsInput{Filters: filters{}.with("vpc-id", vpc), MaxResults: aws.Int32(maxPageSize)})
	return ids, eachPage(ctx, pages, func(page *ec2.DescribeSecurityGroupsOutput) {
		for _, group := range page.SecurityGroups {
			ids.Insert(aws.ToString(group.GroupId))
		}
	})
}
