package api

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// SQS's limits on one call, and how long a message stays hidden from other receivers.
const (
	messagesPerCall   = 10
	longPollSeconds   = 20
	visibilitySeconds = 20
)

// Delivery is a message as one receive gave it.
type Delivery struct{ Body, Receipt string }

// QueueURL finds a queue by name.
func (c *Client) QueueURL(ctx context.Context, name string) (string, error) {
	out, err := c.sqs.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &name})
	if _, missing := errors.AsType[*sqstypes.QueueDoesNotExist](err); missing {
		return "", errors.New("no such queue in region " + c.Region)
	}
	if err != nil {
		return "", err
	}
	return aws.ToString(out.QueueUrl), nil
}

// Receive waits for messages.
func (c *Client) Receive(ctx context.Context, queueURL string) ([]Delivery, error) {
	out, err := c.sqs.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: &queueURL, MaxNumberOfMessages: messagesPerCall, WaitTimeSeconds: longPollSeconds, VisibilityTimeout: visibilitySeconds,
	})
	if err != nil {
		return nil, err
	}
	deliveries := make([]Delivery, len(out.Messages))
	for i, message := range out.Messages {
		deliveries[i] = Delivery{Body: aws.ToString(message.Body), Receipt: aws.ToString(message.ReceiptHandle)}
	}
	return deliveries, nil
}

// DeleteMessages deletes as many of the messages as it can.
func (c *Client) DeleteMessages(ctx context.Context, queueURL string, receipts []string) error {
	var errs []error
	for chunk := range slices.Chunk(receipts, messagesPerCall) {
		input := &sqs.DeleteMessageBatchInput{QueueUrl: &queueURL}
		for i := range chunk {
			input.Entries = append(input.Entries, sqstypes.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: &chunk[i]})
		}
		out, err := c.sqs.DeleteMessageBatch(ctx, input)
		errs = append(errs, err)
		for _, failed := range orEmpty(out).Failed {
			errs = append(errs, Error{Action: "sqs:DeleteMessage", Code: aws.ToString(failed.Code), Message: aws.ToString(failed.Message)})
		}
	}
	return errors.Join(errs...)
}
