package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// awsKinds are what goes wrong in AWS.
var awsKinds = []kind{
	{name: "AWS: throttled", cards: 10, inject: spoilAWS(anyCall, func(card) awssim.Fault { return awssim.Fault{Code: "RequestLimitExceeded"} })},
	{name: "AWS: 5xx", cards: 10, inject: spoilAWS(anyCall, func(c card) awssim.Fault {
		return awssim.Fault{Code: pick(c, "InternalError", "Unavailable")}
	})},
	{name: "AWS: reply lost after a call", cards: 12, inject: spoilAWS(mutatingCall, func(card) awssim.Fault { return awssim.Fault{LoseReply: true} })},
	{name: "AWS: reply late", cards: 6, inject: spoilAWS(anyCall, func(c card) awssim.Fault {
		return awssim.Fault{Delay: c.between(time.Second, 5*time.Second)}
	})},
	{name: "AWS: outage", cards: 1, slow: true, inject: (*mix).failAllCalls},
	{name: "AWS: new resources hidden", cards: 4, inject: (*mix).lagEC2},
	{name: "AWS: zone sold out", cards: 3, slow: true, inject: (*mix).sellOutZone},
	{name: "AWS: duplicate message", cards: 8, inject: (*mix).repeatMessage},
}

var (
	mutatingCall = []string{"ec2:CreateFleet", "ec2:CreateFleet", "ec2:TerminateInstances", "ec2:CreateTags", "ec2:CreateLaunchTemplate", "sqs:DeleteMessage*"}
	anyCall      = append([]string{"ec2:DescribeInstances", "ec2:Describe*", "sqs:ReceiveMessage"}, mutatingCall...)
)

func spoilAWS(actions []string, fault func(card) awssim.Fault) func(*mix, context.Context, card) error {
	return func(m *mix, _ context.Context, c card) error {
		f := fault(c)
		// The SDK makes three attempts.
		f.Action, f.Times = pick(c, actions...), pick(c, 1, 1, 3, 4)
		m.armAWS(c, f)
		return nil
	}
}

func (m *mix) failAllCalls(_ context.Context, c card) error {
	m.armAWS(c, awssim.Fault{Action: "*", Times: 20 + c.IntN(30), Code: "ServiceUnavailable"})
	return nil
}

func (m *mix) armAWS(c card, fault awssim.Fault) {
	if release, free := m.take(fault.Action); free {
		fault.Struck = func() {
			c.struck()
			release()
		}
		m.AWS.Inject(fault)
	}
}

func (m *mix) lagEC2(ctx context.Context, c card) error {
	m.meanwhile("EC2's lag", func() {
		before, lag := m.AWS.Withheld(), c.between(2*time.Second, 8*time.Second)
		m.AWS.SetLag(lag)
		reconcile.Sleep(ctx, m.maxFault/2)
		m.AWS.SetLag(0)
		if reconcile.Sleep(ctx, lag); m.AWS.Withheld() > before {
			c.struck()
		}
	})
	return nil
}

func (m *mix) sellOutZone(ctx context.Context, c card) error {
	m.meanwhile("capacity", func() {
		sold := awssim.Pool{Zone: pick(c, m.Catalog.Zones[:zones]...), CapacityType: pick(c, offering.Spot, offering.Spot, offering.OnDemand, "")}
		before := len(m.AWS.Fleets())
		if m.AWS.SellOut(sold) != nil {
			return
		}
		reconcile.Sleep(ctx, c.between(m.maxFault/2, m.maxFault))
		m.AWS.Restock(sold)
		if slices.ContainsFunc(m.AWS.Fleets()[before:], func(fleet awssim.Fleet) bool {
			return slices.ContainsFunc(fleet.Errors, func(code string) bool { return strings.Contains(code, "Capacity") })
		}) {
			c.struck()
		}
	})
	return nil
}

// zones is how many pool.yaml.tmpl allows.
const zones = 3

// repeatMessage delivers again a message that was acted on, and prefers a warning to a change of state.
func (m *mix) repeatMessage(_ context.Context, c card) error {
	bodies := m.AWS.DeletedMessages()
	warnings := slices.DeleteFunc(slices.Clone(bodies), func(body string) bool { return !strings.Contains(body, "Warning") })
	if len(warnings) > 0 && c.IntN(2) == 0 {
		bodies = warnings
	}
	if len(bodies) > 0 {
		m.AWS.RepeatMessage(pick(c, bodies[max(0, len(bodies)-10):]...), c.struck)
	}
	return nil
}
