package api

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// minImpairment is how long a status check must have failed to count. A reboot fails them for less than this.
const minImpairment = 2 * time.Minute

// StatusProblems returns the failed status checks and the scheduled maintenance of the whole region's instances.
func (c *Client) StatusProblems(ctx context.Context) ([]cloud.Interruption, error) {
	problems := map[string]cloud.Interruption{}
	// An instance must match all of a call's filters, so each kind of problem takes a call.
	for _, query := range []filters{
		filters{}.with("system-status.status", "impaired"),
		filters{}.with("instance-status.status", "impaired"),
		filters{}.with("event.code", "instance-reboot", "instance-retirement", "instance-stop", "system-maintenance", "system-reboot"),
	} {
		pages := ec2.NewDescribeInstanceStatusPaginator(c.ec2, &ec2.DescribeInstanceStatusInput{Filters: query, MaxResults: aws.Int32(maxPageSize)})
		if err := eachPage(ctx, pages, func(page *ec2.DescribeInstanceStatusOutput) {
			for _, status := range page.InstanceStatuses {
				if problem := problemOf(status, time.Now()); problem.Kind != "" {
					problem.InstanceID = aws.ToString(status.InstanceId)
					problems[problem.InstanceID] = problem
				}
			}
		}); err != nil {
			return nil, err
		}
	}
	return sortedValues(problems), nil
}

func problemOf(status ec2types.InstanceStatus, now time.Time) cloud.Interruption {
	failing := func(summary *ec2types.InstanceStatusSummary) bool {
		return slices.ContainsFunc(orEmpty(summary).Details, func(check ec2types.InstanceStatusDetails) bool {
			return check.Status == ec2types.StatusTypeFailed && check.ImpairedSince != nil && now.Sub(*check.ImpairedSince) >= minImpairment
		})
	}
	switch {
	case failing(status.SystemStatus):
		return cloud.Interruption{Kind: cloud.StatusCheckFailed, Detail: "the system status check fails"}
	case failing(status.InstanceStatus):
		return cloud.Interruption{Kind: cloud.StatusCheckFailed, Detail: "the instance status check fails"}
	}
	var earliest cloud.Interruption
	for _, event := range status.Events {
		// Past events stay listed for a week, marked only in their text.
		text, due := aws.ToString(event.Description), aws.ToTime(event.NotBefore)
		if isPast := strings.HasPrefix(text, "[Completed]") || strings.HasPrefix(text, "[Canceled]"); !isPast && (earliest.Kind == "" || due.Before(earliest.Due)) {
			earliest = cloud.Interruption{Kind: cloud.ScheduledChange, Detail: "AWS has scheduled maintenance " + string(event.Code), Due: due}
		}
	}
	return earliest
}
