package notice

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// Queue implements cloud.Queue with SQS.
type Queue struct {
	name    string
	connect api.Connector
	// url is nil until it has been looked up.
	url atomic.Pointer[string]
}

// NewQueue does no I/O. The name may also be a URL, as for a queue of another account.
func NewQueue(name string, connect api.Connector) *Queue {
	return &Queue{name: name, connect: connect}
}

// Receive implements cloud.Queue.
func (q *Queue) Receive(ctx context.Context) (messages []cloud.Message, err error) {
	err = q.call(ctx, func(client *api.Client, url string) error {
		deliveries, err := client.Receive(ctx, url)
		for _, delivery := range deliveries {
			message := Parse(delivery.Body)
			message.Receipt = delivery.Receipt
			messages = append(messages, message)
		}
		return err
	})
	return messages, err
}

// Acknowledge implements cloud.Queue.
func (q *Queue) Acknowledge(ctx context.Context, messages ...cloud.Message) error {
	receipts := make([]string, len(messages))
	for i, message := range messages {
		receipts[i] = message.Receipt
	}
	return q.call(ctx, func(client *api.Client, url string) error { return client.DeleteMessages(ctx, url, receipts) })
}

// call looks up the queue's URL the first time, and names the queue in any error.
func (q *Queue) call(ctx context.Context, do func(client *api.Client, url string) error) error {
	client, err := q.connect(ctx)
	if err == nil && q.url.Load() == nil {
		url := q.name
		if !strings.Contains(url, "://") {
			url, err = client.QueueURL(ctx, q.name)
		}
		if err == nil {
			q.url.Store(&url)
		}
	}
	if err == nil {
		err = do(client, *q.url.Load())
	}
	if err != nil {
		return fmt.Errorf("interruption queue %s: %w", q.name, api.Classify(err))
	}
	return nil
}
