package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

const deployStack = "deploy manifests/aws/cloudformation.yaml"

// Rule is a rule that has the queue as a target.
type Rule struct {
	api.Rule

	// Matches has the Name of each of the Events that its pattern matches.
	Matches []string
}

// Event is a sample of an event that the controller acts on.
type Event struct {
	Name, JSON string
	// without says what is lost without such events, and vital whether that is a failure.
	without string
	vital   bool
}

// Events returns a sample of each kind that can concern the classes.
func (f *Facts) Events() []Event {
	const id = "i" + someID
	account := f.Account.Value
	sample := func(name, source, resource, detail, without string, vital bool) Event {
		detailType, _, _ := strings.Cut(name, " (")
		return Event{name, fmt.Sprintf(`{"version":"0","id":"7bf73129-1428-4cd3-a780-95db273d1602","time":"2030-01-01T00:00:00Z",`+
			`"account":%q,"region":%q,"source":%q,"detail-type":%q,"resources":[%q],"detail":{%s}}`, account.ID, account.Region, source, detailType, resource, detail), without, vital}
	}
	ofEC2 := func(name, detail, without string, vital bool) Event {
		return sample(name, "aws.ec2", account.ARN("ec2", "instance/"+id), `"instance-id":"`+id+`"`+detail, without, vital)
	}
	events := []Event{
		ofEC2("EC2 Spot Instance Interruption Warning", `,"instance-action":"terminate"`, "spot nodes end without a drain", f.Objects.buysSpot()),
		ofEC2("EC2 Instance Rebalance Recommendation", "", "no event tells of a spot node at risk", false),
		sample("AWS Health Event", "aws.health", id, `"service":"EC2","eventTypeCategory":"scheduledChange",`+
			`"eventTypeCode":"AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED","affectedEntities":[{"entityValue":"`+id+`"}]`, "scheduled maintenance is noticed later", false),
	}
	for _, state := range []string{"stopping", "stopped", "shutting-down", "terminated"} {
		events = append(events, ofEC2("EC2 Instance State-change Notification ("+state+")", `,"state":"`+state+`"`, "instances that end are noticed later", false))
	}
	if slices.ContainsFunc(f.Objects.Classes.Value, func(c Class) bool { return len(c.Spec.CapacityReservationSelectorTerms) > 0 }) {
		events = append(events, ofEC2("EC2 Capacity Reservation Instance Interruption Warning", `,"instance-action":"terminate"`, "nodes in interruptible reservations end without a drain", false))
	}
	return events
}

// QueueName returns the queue that is stated, or else the name that the stack gives it. It is empty if we are installed without one.
func (f *Facts) QueueName() (name string, stated bool) {
	name = cmp.Or(f.Given.Queue, f.Controller.setting("interruption-queue"))
	if ours := cmp.Or(f.Controller.Installed.Value.Ours, f.Controller.Planned); name != "" || ours != nil && !ours.Indirect {
		return name, true
	}
	return f.ClusterName, false
}

func judgeQueue(f *Facts) Line {
	const lost = "spot nodes end without a drain"
	name, stated := f.QueueName()
	t, queue := Topic{Queue, name}, f.Queue.Value
	switch {
	case name == "" && stated:
		return t.Warn("the controller is given no queue, so "+lost, "set the chart's settings.interruptionQueue")
	case f.Queue.Err != nil:
		return t.Skip(f.Queue.Err)
	case queue.ARN == "" && stated:
		return t.Fail("there is no such queue in "+f.Region, "correct the name, or "+deployStack)
	case queue.ARN == "" && f.Controller.Installed.Err != nil:
		return t.Skip(f.Controller.Installed.Err)
	case queue.ARN == "":
		return t.Warn("there is no queue with the cluster's name, and without one "+lost, "give --interruption-queue, or "+deployStack)
	case strings.HasSuffix(queue.Key, "alias/aws/sqs"):
		return t.Fail("the queue is encrypted with the key alias/aws/sqs, which EventBridge may not use", "encrypt it with SSE-SQS (SqsManagedSseEnabled) instead")
	case queue.Key != "":
		return t.Skip(UnknownError{"the queue exists, and the policy of its key " + queue.Key + " is not read",
			"see that it allows events.amazonaws.com kms:GenerateDataKey and kms:Decrypt, and the controller's role kms:Decrypt"})
	default:
		return t.Pass("the queue exists")
	}
}

// delivers says whether a rule's events reach the queue whole, and if not, why.
func delivers(f *Facts, rule Rule) (_ truth, fault, remedy string) {
	send := request{kind: "Service", principal: "events.amazonaws.com", action: "sqs:SendMessage", resource: f.Queue.Value.ARN,
		keys: map[string]string{"aws:SourceArn": rule.ARN, "aws:SourceAccount": f.Account.Value.ID, "aws:SecureTransport": "true", "aws:PrincipalIsAWSService": "true"}}
	switch admitted := send.allowedBy(f.Queue.Value.Policy); {
	case !rule.Enabled:
		return no, "the rule " + rule.Name + " is disabled", "aws events enable-rule --name " + rule.Name
	case rule.Rewrites:
		return no, "the rule " + rule.Name + " does not send the whole event", "remove the input transformation from its target"
	case rule.RoleARN != "":
		return perhaps, "the rule " + rule.Name + " sends as " + rule.RoleARN + ", whose rights are not read", "see that the role may call sqs:SendMessage on the queue"
	case admitted == perhaps:
		return perhaps, "the queue's policy has conditions that cannot be evaluated here", "see that it allows events.amazonaws.com sqs:SendMessage"
	default:
		return admitted, "the queue's policy does not admit the rule " + rule.Name, "in that policy, allow events.amazonaws.com sqs:SendMessage from " + rule.ARN
	}
}

func judgeRules(f *Facts) (lines []Line) {
	t := Topic{Check: QueueRules}
	if err := cmp.Or(f.Queue.Err, f.Rules.Err); err != nil {
		return []Line{t.Skip(err)}
	} else if f.Queue.Value.ARN == "" {
		return []Line{t.Skip(UnknownError{"there is no queue", "see " + string(Queue)})}
	}
	var arriving int
	events, names := f.Events(), map[Line][]string{}
	for _, event := range events {
		best, fault, remedy := no, "no rule sends the queue such events", "add a rule for them, as in manifests/aws/cloudformation.yaml"
		for _, rule := range f.Rules.Value {
			if arrives, why, how := delivers(f, rule); slices.Contains(rule.Matches, event.Name) && arrives >= best {
				best, fault, remedy = arrives, why, how
			}
		}
		line := t.Warn(fault+", so "+event.without, remedy)
		switch {
		case best == yes:
			arriving++
			continue
		case best == perhaps:
			line = t.Skip(UnknownError{fault, remedy})
		case event.vital:
			line.Status = Failed
		}
		if names[line] == nil {
			lines = append(lines, line)
		}
		names[line] = append(names[line], event.Name)
	}
	for i, line := range lines {
		lines[i].Message += ": " + listed(names[line])
	}
	if arriving == 0 && !slices.ContainsFunc(lines, func(line Line) bool { return line.Status != Warning }) {
		lines[0].Status = Failed
	}
	return orElse(lines, t.Pass("interruptions, state changes and maintenance reach the queue"))
}

func judgeSpotRole(f *Facts) Line {
	const remedy = "aws iam create-service-linked-role --aws-service-name spot.amazonaws.com"
	t, role := Topic{Check: SpotRole}, f.Roles[spotRoleName]
	switch err := cmp.Or(f.Account.Err, role.Err); {
	case err != nil:
		return t.Skip(err)
	case role.Value.ARN != "":
		return t.Pass("the account has " + spotRoleName)
	case f.Objects.buysSpot():
		return t.Fail("the account lacks "+spotRoleName+", so no spot instance can be launched", remedy)
	default:
		return t.Warn("the account lacks "+spotRoleName+", which no pool needs yet", remedy)
	}
}
