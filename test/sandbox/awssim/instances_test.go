package awssim_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func (a *account) terminate(ids ...string) string {
	return code(a.ec2.TerminateInstances(a.ctx, &ec2.TerminateInstancesInput{InstanceIds: ids}))
}

func (a *account) tag(id string, pairs ...string) string {
	return code(a.ec2.CreateTags(a.ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: tags(pairs...)}))
}

func TestLifeOfAnInstance(t *testing.T) {
	withAccount(t, awssim.Config{PendingTime: 10 * time.Second, ShutdownTime: 20 * time.Second}, func(a *account) {
		start, history := time.Now(), make(chan string, 10)
		go func() {
			defer close(history)
			for instance := range a.Watch(a.ctx) {
				history <- fmt.Sprint(instance.State, " ", time.Since(start))
			}
		}()
		id := a.launch(1, zoneA)[0]
		time.Sleep(time.Minute)
		equal(a, "termination, twice", a.terminate(id)+a.terminate(id), "")
		time.Sleep(time.Hour)
		equal(a, "lingering", a.describe(&ec2.DescribeInstancesInput{})[0].State.Name, "terminated")
		time.Sleep(time.Minute)
		equal(a, "forgotten", a.terminate(id), "InvalidInstanceID.NotFound")

		a.Close()
		var got []string
		for line := range history {
			got = append(got, line)
		}
		equal(a, "history", got, []string{"pending 0s", "running 10s", "shutting-down 1m0s", "terminated 1m20s"})
	})
}

func TestTerminationIsAllOrNothing(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		ids := slices.Concat(a.launch(2, zoneA), a.launch(1, zoneB))
		equal(a, "one unknown ID", a.terminate(slices.Concat(ids, []string{"i-0"})...), "InvalidInstanceID.NotFound")
		equal(a, "live", len(a.LiveInstances()), 3)
		a.ok(a.Protect(ids[0], true))
		equal(a, "one protected", a.terminate(ids...), "OperationNotPermitted")
		equal(a, "states", []awssim.State{a.state(ids[1]), a.state(ids[2])}, []awssim.State{awssim.Running, awssim.Terminated})
	})
}

func TestLagHidesNewResources(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		a.fleet("plain", 1)
		a.SetLag(time.Minute)
		id, input := a.launch(1, zoneA)[0], a.fleet("fresh", 1, m5A)
		byFilter := &ec2.DescribeInstancesInput{Filters: filter("instance-id", id)}
		equal(a, "by filter", len(a.describe(byFilter)), 0)
		equal(a, "by ID", code(a.ec2.DescribeInstances(a.ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})), "InvalidInstanceID.NotFound")
		equal(a, "tagging", a.tag(id, "a", "b"), "InvalidInstanceID.NotFound")
		equal(a, "termination", a.terminate(id), "InvalidInstanceID.NotFound")
		equal(a, "template", code(a.ec2.CreateFleet(a.ctx, input)), "InvalidLaunchTemplateName.NotFoundException")
		time.Sleep(time.Minute)
		equal(a, "by filter, later", len(a.describe(byFilter)), 1)
		equal(a, "template, later", a.outcome(input), []string{m5A})
	})
}

func TestPaging(t *testing.T) {
	withAccount(t, awssim.Config{Unthrottled: true}, func(a *account) {
		ids := a.launch(1001, zoneA)
		first := must(a.ec2.DescribeInstances(a.ctx, &ec2.DescribeInstancesInput{}))
		equal(a, "a full page", len(first.Reservations[0].Instances), 1000)
		equal(a, "another action's token", code(a.ec2.DescribeSubnets(a.ctx, &ec2.DescribeSubnetsInput{NextToken: first.NextToken})), "InvalidPaginationToken")
		equal(a, "too large", code(a.ec2.DescribeInstanceTypes(a.ctx, &ec2.DescribeInstanceTypesInput{MaxResults: new(int32(101))})), "InvalidParameterValue")
		equal(a, "with IDs", code(a.ec2.DescribeInstances(a.ctx, &ec2.DescribeInstancesInput{InstanceIds: ids[:1], MaxResults: new(int32(5))})), "InvalidParameterCombination")

		a.SetPageSize(300)
		empty := must(a.ec2.DescribeInstances(a.ctx, &ec2.DescribeInstancesInput{}))
		equal(a, "an empty first page with a token", len(empty.Reservations) == 0 && empty.NextToken != nil, true)
		var listed []string
		for _, instance := range a.describe(&ec2.DescribeInstancesInput{}) {
			listed = append(listed, *instance.InstanceId)
		}
		equal(a, "all pages", slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(ids)))
	})
}

func TestFilters(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		for _, name := range []string{"a*b", "axb", "a.c"} {
			must(a.AddSubnet(awssim.Subnet{Zone: zoneA, Tags: map[string]string{"name": name, awssim.DiscoveryTag: "other"}}))
		}
		for _, tc := range []struct {
			filters []types.Filter
			want    int
		}{
			{filter("tag:name", "a*b"), 2},
			{filter("tag:name", `a\*b`), 1},
			{filter("tag:name", "a.?"), 1},
			{filter("tag:name", "axb", "a.c"), 2},
			{filter("tag-key", "name"), 3},
			{filter("tag:"+awssim.DiscoveryTag, "any cluster"), 3},
			{slices.Concat(filter("tag:"+awssim.DiscoveryTag, "other"), filter("availability-zone", zoneA)), 4},
			{filter("subnet-id", slices.Repeat([]string{"subnet-0"}, 200)...), 0},
		} {
			got := must(a.ec2.DescribeSubnets(a.ctx, &ec2.DescribeSubnetsInput{Filters: tc.filters})).Subnets
			equal(a, *tc.filters[0].Name+" "+tc.filters[0].Values[0], len(got), tc.want)
		}
		groups := func(filters ...[]types.Filter) (*ec2.DescribeSecurityGroupsOutput, error) {
			return a.ec2.DescribeSecurityGroups(a.ctx, &ec2.DescribeSecurityGroupsInput{Filters: slices.Concat(filters...)})
		}
		equal(a, "discovered group", *must(groups(filter("tag:"+awssim.DiscoveryTag, "any"))).SecurityGroups[0].GroupName, "sandbox-nodes")
		equal(a, "201 values", code(groups(filter("group-id", slices.Repeat([]string{"sg-0"}, 200)...), filter("group-name", "a"))), "FilterLimitExceeded")
		equal(a, "a long value", code(groups(filter("group-name", strings.Repeat("x", 256)))), "FilterLimitExceeded")
		equal(a, "an unknown filter", code(groups(filter("name", "a"))), "InvalidParameterValue")
	})
}

func TestTagLimits(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		id := a.launch(1, zoneA)[0]
		before, _ := a.Instance(id)
		equal(a, "long key", a.tag(id, strings.Repeat("k", 129), ""), "InvalidParameterValue")
		equal(a, "long value", a.tag(id, "k", strings.Repeat("v", 257)), "InvalidParameterValue")
		equal(a, "reserved prefix", a.tag(id, "aws:k", ""), "InvalidParameterValue")
		for i := range 50 {
			equal(a, "within the limits", a.tag(id, fmt.Sprint(i), strings.Repeat("é", 256)), "")
		}
		equal(a, "the 51st", a.tag(id, "more", ""), "TagLimitExceeded")
		equal(a, "an earlier snapshot", before.Tags["0"], "")
	})
}

func TestBuckets(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		accepted := func() (n int) {
			for code(a.ec2.CreateFleet(a.ctx, a.fleet("plain", 1, m5A))) != "RequestLimitExceeded" {
				n++
			}
			return n
		}
		equal(a, "burst", accepted(), 50)
		time.Sleep(2 * time.Second)
		equal(a, "refill", accepted(), 10)
		time.Sleep(time.Hour)
		equal(a, "instance bucket", a.outcome(a.fleet("plain", 1001, m5A))[999:], []string{m5A, "RequestLimitExceeded"})
		equal(a, "throttled", a.Throttled(), 3)
	})
}

func TestInjectedFaults(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		a.Inject(awssim.Fault{Action: "ec2:Describe*", Skip: 1, Times: 2, Code: "InternalError"})
		var codes []string
		for range 4 {
			codes = append(codes, code(a.ec2.DescribeSubnets(a.ctx, &ec2.DescribeSubnetsInput{})))
		}
		equal(a, "codes", codes, []string{"", "InternalError", "InternalError", ""})
		equal(a, "calls", a.Calls(), map[string]int{"ec2:DescribeSubnets": 4})

		a.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: "Novel", InFleetErrors: true})
		equal(a, "inside a 200", a.outcome(a.fleet("plain", 1, m5A, m5B)), []string{"Novel", "UnfulfillableCapacity"})
		a.ClearFaults()

		a.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Delay: time.Hour})
		impatient, cancel := context.WithTimeout(a.ctx, time.Second)
		defer cancel()
		_, err := a.ec2.CreateFleet(impatient, a.fleet("plain", 1, m5A))
		equal(a, "timed out", errors.Is(err, context.DeadlineExceeded), true)
		equal(a, "launched all the same", len(a.Instances()), 1)

		a.config.Retryer = nil
		a.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, LoseReply: true})
		a.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Code: "Unavailable"})
		must(ec2.NewFromConfig(a.config).CreateFleet(a.ctx, a.fleet("plain", 1, m5A)))
		equal(a, "after the SDK's own retries", len(a.Instances()), 2)
	})
}

func TestDeniedActions(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		dryFleet := a.fleet("plain", 1, m5A)
		dryFleet.DryRun = new(true)
		run := &ec2.RunInstancesInput{DryRun: new(true), MinCount: new(int32(1)), MaxCount: new(int32(1)), LaunchTemplate: &types.LaunchTemplateSpecification{LaunchTemplateName: new("plain")}}
		equal(a, "permitted", code(a.ec2.RunInstances(a.ctx, run)), "DryRunOperation")

		a.Deny("ec2:RunInstances")
		equal(a, "a fleet's dry run does not notice", code(a.ec2.CreateFleet(a.ctx, dryFleet)), "DryRunOperation")
		equal(a, "a fleet does", a.outcome(a.fleet("plain", 1, m5A)), []string{"UnauthorizedOperation"})
		if _, err := a.ec2.RunInstances(a.ctx, run); err == nil || !strings.Contains(err.Error(), "not authorized to perform: ec2:RunInstances") {
			t.Errorf("got %v, want a denial that names the action", err)
		}
		a.Allow("ec2:RunInstances")
		equal(a, "allowed again", a.outcome(a.fleet("plain", 1, m5A)), []string{m5A})
	})
}

func TestInstanceStatus(t *testing.T) {
	withAccount(t, awssim.Config{}, func(a *account) {
		ids, since := a.launch(3, zoneA), time.Now().Add(-time.Minute)
		a.ok(errors.Join(a.FailStatusCheck(ids[0], awssim.SystemCheck, since), a.ScheduleMaintenance(ids[1]), a.Stop(ids[2])))
		synctest.Wait()
		statuses := func(filters []types.Filter) []types.InstanceStatus {
			return must(a.ec2.DescribeInstanceStatus(a.ctx, &ec2.DescribeInstanceStatusInput{Filters: filters})).InstanceStatuses
		}
		equal(a, "running", len(statuses(nil)), 2)
		impaired := statuses(filter("system-status.status", "impaired"))
		equal(a, "impaired", []string{*impaired[0].InstanceId, string(impaired[0].InstanceStatus.Status)}, []string{ids[0], "ok"})
		equal(a, "since", aws.ToTime(impaired[0].SystemStatus.Details[0].ImpairedSince), since)
		equal(a, "retiring", *statuses(filter("event.code", "instance-retirement"))[0].InstanceId, ids[1])
	})
}
