package api

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// QueueSetup is how an SQS queue is set up. The zero value means none.
type QueueSetup struct {
	ARN string
	// Policy is in JSON, and Key is its KMS key. Either may be empty.
	Policy, Key string
}

// QueueSetup describes a queue, given its name or its URL. It receives no message.
func (i *Inspector) QueueSetup(ctx context.Context, queue string) (QueueSetup, error) {
	url, err := i.findQueue(ctx, queue)
	if err != nil || url == "" {
		return QueueSetup{}, err
	}
	out, err := i.sqs.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: &url, AttributeNames: []sqstypes.QueueAttributeName{sqstypes.QueueAttributeNameAll}})
	if _, missing := errors.AsType[*sqstypes.QueueDoesNotExist](err); missing {
		return QueueSetup{}, nil
	} else if err != nil {
		return QueueSetup{}, err
	}
	return QueueSetup{ARN: out.Attributes["QueueArn"], Policy: out.Attributes["Policy"], Key: out.Attributes["KmsMasterKeyId"]}, nil
}

func (i *Inspector) findQueue(ctx context.Context, name string) (url string, err error) {
	if strings.Contains(name, "://") {
		return name, nil
	}
	out, err := i.sqs.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &name})
	if _, missing := errors.AsType[*sqstypes.QueueDoesNotExist](err); !missing {
		return aws.ToString(orEmpty(out).QueueUrl), err
	}
	// SQS says the same to a caller who may not see the queue, so only a list proves that there is none.
	pages := sqs.NewListQueuesPaginator(i.sqs, &sqs.ListQueuesInput{QueueNamePrefix: &name, MaxResults: aws.Int32(maxPageSize)})
	err = eachPage(ctx, pages, func(page *sqs.ListQueuesOutput) {
		for _, listed := range page.QueueUrls {
			if path.Base(listed) == name {
				url = listed
			}
		}
	})
	return url, err
}

// Rule is an EventBridge rule, as it concerns one of its targets.
type Rule struct {
	Name, ARN string
	// Pattern is empty for a rule that runs on a schedule.
	Pattern string
	Enabled bool
	// Rewrites means that the target gets something other than the whole event.
	Rewrites bool
	// RoleARN, if set, is the role that sends to the target in place of EventBridge's own principal.
	RoleARN string
}

// RulesFor returns the rules with this target on the default bus, which is where AWS's events arrive.
func (i *Inspector) RulesFor(ctx context.Context, targetARN string) (rules []Rule, err error) {
	for input := (&eventbridge.ListRuleNamesByTargetInput{TargetArn: &targetARN}); ; {
		page, err := i.events.ListRuleNamesByTarget(ctx, input)
		if err != nil {
			return nil, err
		}
		for _, name := range page.RuleNames {
			rule, err := i.rule(ctx, name, targetARN)
			if err != nil {
				return nil, err
			}
			rules = append(rules, rule)
		}
		if input.NextToken = page.NextToken; aws.ToString(page.NextToken) == "" {
			return rules, nil
		}
	}
}

func (i *Inspector) rule(ctx context.Context, name, targetARN string) (Rule, error) {
	out, err := i.events.DescribeRule(ctx, &eventbridge.DescribeRuleInput{Name: &name})
	if err != nil {
		return Rule{}, err
	}
	rule := Rule{Name: name, ARN: aws.ToString(out.Arn), Pattern: aws.ToString(out.EventPattern), Enabled: out.State != eventtypes.RuleStateDisabled}
	// A rule has at most five targets, which is less than a page.
	targets, err := i.events.ListTargetsByRule(ctx, &eventbridge.ListTargetsByRuleInput{Rule: &name})
	for _, target := range orEmpty(targets).Targets {
		if aws.ToString(target.Arn) == targetARN {
			rule.Rewrites = target.Input != nil || target.InputTransformer != nil || target.InputPath != nil && *target.InputPath != "$"
			rule.RoleARN = aws.ToString(target.RoleArn)
		}
	}
	return rule, err
}

// Matches asks EventBridge whether a pattern matches an event. Nothing is published.
func (i *Inspector) Matches(ctx context.Context, pattern, event string) (bool, error) {
	out, err := i.events.TestEventPattern(ctx, &eventbridge.TestEventPatternInput{EventPattern: &pattern, Event: &event})
	return orEmpty(out).Result, err
}
