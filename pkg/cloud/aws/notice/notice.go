// Package notice reads interruption notices: the EventBridge events that arrive in an SQS queue.
package notice

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// envelope leaves out "resources", which is a list in most events and a string in some.
type envelope struct {
	Source     string          `json:"source"`
	DetailType string          `json:"detail-type"`
	Time       string          `json:"time"`
	Detail     json.RawMessage `json:"detail"`
}

// Parse reads the body of a queue message. An event of no concern gives no interruptions.
func Parse(body string) cloud.Message {
	var event envelope
	if err := json.Unmarshal([]byte(body), &event); err != nil {
		return cloud.Message{Malformed: fmt.Errorf("not an EventBridge event: %w", err)}
	}
	var message cloud.Message
	// A warning without a time is still acted on, as if it had just been given.
	if sent, err := time.Parse(time.RFC3339, event.Time); err == nil {
		message.Sent = sent
	}
	var err error
	switch {
	case event.Source == "" || event.DetailType == "":
		err = errors.New("source and detail-type are required")
	case event.Source == "aws.ec2":
		message.Interruptions, err = parseEC2(event)
	case event.Source == "aws.health" && event.DetailType == "AWS Health Event":
		message.Interruptions, err = parseHealth(event)
	}
	if err != nil {
		message.Malformed = fmt.Errorf("event %.80q: %w", event.DetailType, err)
	}
	return message
}

const (
	stateChange = "EC2 Instance State-change Notification"
	// healthTimeLayout is time.RFC1123, except that the day may have one digit.
	healthTimeLayout = "Mon, 2 Jan 2006 15:04:05 MST"
)

var (
	warnings = map[string]cloud.Interruption{
		"EC2 Spot Instance Interruption Warning":                 {Kind: cloud.SpotInterrupted, Detail: "EC2 reclaims the spot instance in two minutes"},
		"EC2 Instance Rebalance Recommendation":                  {Kind: cloud.RebalanceRecommended, Detail: "the spot instance is at high risk of interruption"},
		"EC2 Capacity Reservation Instance Interruption Warning": {Kind: cloud.ReservationInterrupted, Detail: "the reservation's owner reclaims it in two minutes"},
	}
	states = map[string]cloud.Interruption{
		"stopping":      {Kind: cloud.Stopped, Detail: "the instance is stopping"},
		"stopped":       {Kind: cloud.Stopped, Detail: "the instance has stopped"},
		"shutting-down": {Kind: cloud.Terminated, Detail: "the instance is shutting down"},
		"terminated":    {Kind: cloud.Terminated, Detail: "the instance has terminated"},
	}
)

func parseEC2(event envelope) ([]cloud.Interruption, error) {
	interruption, known := warnings[event.DetailType]
	if !known && event.DetailType != stateChange {
		return nil, nil
	}
	var detail struct {
		InstanceID string `json:"instance-id"`
		State      string `json:"state"`
	}
	if err := json.Unmarshal(event.Detail, &detail); err != nil {
		return nil, fmt.Errorf("detail: %w", err)
	}
	if detail.InstanceID == "" {
		return nil, errors.New("detail.instance-id is missing")
	}
	if !known {
		if interruption, known = states[strings.ToLower(detail.State)]; !known {
			return nil, nil
		}
	}
	interruption.InstanceID = detail.InstanceID
	return []cloud.Interruption{interruption}, nil
}

func parseHealth(event envelope) ([]cloud.Interruption, error) {
	var detail struct {
		Service  string `json:"service"`
		Category string `json:"eventTypeCategory"`
		Code     string `json:"eventTypeCode"`
		Status   string `json:"statusCode"`
		Start    string `json:"startTime"`
		Entities []struct {
			Value string `json:"entityValue"`
		} `json:"affectedEntities"`
	}
	if err := json.Unmarshal(event.Detail, &detail); err != nil {
		return nil, fmt.Errorf("detail: %w", err)
	}
	if detail.Service != "EC2" || detail.Category != "scheduledChange" || detail.Status == "closed" {
		return nil, nil
	}
	// Maintenance without a time that can be read is taken to be about to begin.
	due, _ := time.Parse(healthTimeLayout, detail.Start)
	var interruptions []cloud.Interruption
	for _, entity := range detail.Entities {
		if id := cloud.InstanceID(entity.Value); id != "" {
			interruptions = append(interruptions, cloud.Interruption{
				Kind: cloud.ScheduledChange, InstanceID: id, Due: due,
				Detail: strings.TrimSpace(fmt.Sprintf("AWS has scheduled maintenance %.80s", detail.Code)),
			})
		}
	}
	return interruptions, nil
}
