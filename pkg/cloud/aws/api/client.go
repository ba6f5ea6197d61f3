// Package api makes every call to AWS, and answers in plain types, so that no other package needs
// the SDK. A lookup returns either everything that matches or an error, never a partial list.
package api

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/arczonalshift"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	"k8s.io/apimachinery/pkg/util/sets"
)

// requestTimeout exceeds SQS's long poll, and the time that a large fleet takes.
const requestTimeout = time.Minute

// Client calls AWS in one region of one account. It is safe for concurrent use.
type Client struct {
	Region string

	ec2     *ec2.Client
	eks     *eks.Client
	iam     *iam.Client
	pricing *pricing.Client
	shifts  *arczonalshift.Client
	sqs     *sqs.Client
	ssm     *ssm.Client

	mu sync.Mutex
	// denied has the calls whose latest attempt was refused.
	denied map[string]denial
}

type denial struct {
	action string
	at     time.Time
}

// denialTTL is how long a denied call is remembered. It is longer than the period of the calls that are
// retried, so their denials stay listed, while that of a call which is not made again expires.
const denialTTL = 20 * time.Minute

// Open connects with the SDK's default chain of settings and credentials.
func Open(ctx context.Context) (*Client, error) { return OpenIn(ctx, "") }

// OpenIn is Open for the given region, unless that is empty.
func OpenIn(ctx context.Context, region string) (*Client, error) {
	cfg, err := loadConfig(ctx, region, requestTimeout)
	if err != nil {
		return nil, err
	}
	return Connect(ctx, cfg)
}

// loadConfig reads the SDK's default chain of settings and credentials. The timeout is for each HTTP request.
func loadConfig(ctx context.Context, region string, timeout time.Duration) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(region),
		// Its warnings about connections would go straight to standard error.
		config.WithLogger(logging.Nop{}),
		config.WithAppID("karpenter-scheduler"),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(timeout)))
	if err != nil {
		return aws.Config{}, fmt.Errorf("reading the AWS configuration: %w", err)
	}
	return cfg, nil
}

// Connect makes the clients. It uses the network only to ask the instance for a region that is not configured.
func Connect(ctx context.Context, cfg aws.Config) (*Client, error) {
	if cfg.Region == "" {
		found, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil)
		if err != nil {
			return nil, fmt.Errorf("no AWS region: set AWS_REGION (instance metadata did not give one: %w)", err)
		}
		cfg.Region = found.Region
	}
	c := &Client{Region: cfg.Region, denied: map[string]denial{}}
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), c.watchPermissions, measureCalls, readBodiesPlainly)
	if cfg.Retryer == nil {
		cfg.Retryer = func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				// The SDK's retry budget would turn a spell of throttling into instant failures.
				o.RateLimiter, o.MaxBackoff = ratelimit.None, 2*time.Second
			})
		}
	}
	c.ec2, c.eks, c.iam = ec2.NewFromConfig(cfg), eks.NewFromConfig(cfg), iam.NewFromConfig(cfg)
	c.shifts, c.sqs, c.ssm = arczonalshift.NewFromConfig(cfg), sqs.NewFromConfig(cfg), ssm.NewFromConfig(cfg)
	c.pricing = pricing.NewFromConfig(cfg, func(o *pricing.Options) { o.Region = pricingRegion(cfg.Region) })
	return c, nil
}

// MissingPermissions lists the IAM actions that were refused when last tried, if that was lately.
func (c *Client) MissingPermissions() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	actions := sets.New[string]()
	for _, refused := range c.denied {
		if time.Since(refused.at) < denialTTL {
			actions.Insert(refused.action)
		}
	}
	return sets.List(actions)
}

func (c *Client) watchPermissions(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("WatchPermissions",
		func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			out, metadata, err := next.HandleInitialize(ctx, in)
			call := actionName(middleware.GetServiceID(ctx), middleware.GetOperationName(ctx))
			c.mu.Lock()
			defer c.mu.Unlock()
			if failure := Classify(err); failure.LacksPermission() {
				c.denied[call] = denial{failure.deniedAction(call), time.Now()}
			} else if err == nil || failure.Code == codeDryRun {
				delete(c.denied, call)
			}
			return out, metadata, err
		}), middleware.After)
}

// actionName turns the SDK's names, such as "ARC Zonal Shift" and "GetManagedResource", into IAM's.
func actionName(service, operation string) string {
	return strings.ReplaceAll(strings.ToLower(service), " ", "-") + ":" + operation
}

// pager is any of the SDK's paginators.
type pager[Page, Options any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*Options)) (Page, error)
}

func eachPage[Page, Options any](ctx context.Context, pages pager[Page, Options], visit func(Page)) error {
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		visit(page)
	}
	return nil
}

func toInt64[N int32 | int64](n *N) int64 {
	if n == nil {
		return 0
	}
	return int64(*n)
}

// optional is nil for an empty string, which the SDK would otherwise send.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// orEmpty saves a nil check at each level of the SDK's answers.
func orEmpty[T any](value *T) *T {
	if value == nil {
		return new(T)
	}
	return value
}
