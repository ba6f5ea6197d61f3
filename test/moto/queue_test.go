package moto

import (
	"encoding/json"
	"net/http"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/notice"
)

// The template's rules must deliver every event that the provider acts on, and no others.
func TestEventsReachTheProviderThroughTheStack(t *testing.T) {
	createStack(t, "events")
	const stateChange = "EC2 Instance State-change Notification"
	var want []string
	for _, event := range []struct {
		source, detailType, detail string
		kind                       cloud.InterruptionKind
	}{
		{"aws.ec2", stateChange, `{"instance-id": "i-1", "state": "running"}`, ""},
		{"aws.health", "AWS Health Event", `{"service": "RDS", "eventTypeCategory": "scheduledChange"}`, ""},
		{"aws.ec2", "EC2 Spot Instance Interruption Warning", `{"instance-id": "i-1", "instance-action": "terminate"}`, cloud.SpotInterrupted},
		{"aws.ec2", "EC2 Instance Rebalance Recommendation", `{"instance-id": "i-1"}`, cloud.RebalanceRecommended},
		{"aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", `{"instance-id": "i-1"}`, cloud.ReservationInterrupted},
		{"aws.ec2", stateChange, `{"instance-id": "i-1", "state": "stopping"}`, cloud.Stopped},
		{"aws.ec2", stateChange, `{"instance-id": "i-1", "state": "stopped"}`, cloud.Stopped},
		{"aws.ec2", stateChange, `{"instance-id": "i-1", "state": "shutting-down"}`, cloud.Terminated},
		{"aws.ec2", stateChange, `{"instance-id": "i-1", "state": "terminated"}`, cloud.Terminated},
		{"aws.health", "AWS Health Event", `{"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": [{"entityValue": "i-1"}]}`, cloud.ScheduledChange},
	} {
		entries := map[string][]map[string]string{"Entries": {{"Source": event.source, "DetailType": event.detailType, "Detail": event.detail}}}
		post(t, "events", http.Header{"X-Amz-Target": {"AWSEvents.PutEvents"}, "Content-Type": {"application/x-amz-json-1.1"}}, string(must(json.Marshal(entries))))
		if event.kind != "" {
			want = append(want, string(event.kind)+" i-1")
		}
	}

	a := must(api.Connect(t.Context(), config()))
	queue := must(a.QueueURL(t.Context(), "events"))
	var got, receipts []string
	// moto delivers before PutEvents returns, so one receive has them all.
	for _, delivery := range must(a.Receive(t.Context(), queue)) {
		message := notice.Parse(delivery.Body)
		if len(message.Interruptions) != 1 || message.Sent.IsZero() {
			t.Fatalf("%s was read as %+v", delivery.Body, message)
		}
		got = append(got, string(message.Interruptions[0].Kind)+" "+message.Interruptions[0].InstanceID)
		receipts = append(receipts, delivery.Receipt)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := a.DeleteMessages(t.Context(), queue, receipts); err != nil {
		t.Fatal(err)
	}
	counts := must(sqs.NewFromConfig(config()).GetQueueAttributes(t.Context(), &sqs.GetQueueAttributesInput{
		QueueUrl: &queue, AttributeNames: []sqstypes.QueueAttributeName{sqstypes.QueueAttributeNameAll},
	})).Attributes
	if counts["ApproximateNumberOfMessages"] != "0" || counts["ApproximateNumberOfMessagesNotVisible"] != "0" {
		t.Errorf("messages are left: %v", counts)
	}
}
