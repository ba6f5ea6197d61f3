package fake

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// Visibility is how long after its delivery a message that was not acknowledged comes again.
const Visibility = 30 * time.Second

// Queue is a cloud.Queue in memory.
type Queue struct {
	visible chan cloud.Message

	mu   sync.Mutex
	sent int
	kept map[string]bool
}

func newQueue() *Queue {
	return &Queue{visible: make(chan cloud.Message, 1000), kept: map[string]bool{}}
}

// Send queues a message.
func (q *Queue) Send(message cloud.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sent++
	message.Receipt, message.Sent = strconv.Itoa(q.sent), time.Now()
	q.kept[message.Receipt] = true
	q.visible <- message
}

// Notify queues a message about one instance.
func (q *Queue) Notify(kind cloud.InterruptionKind, providerID string) {
	q.Send(cloud.Message{Interruptions: []cloud.Interruption{{Kind: kind, InstanceID: cloud.InstanceID(providerID), Detail: string(kind)}}})
}

// Len counts the messages that have not been acknowledged.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.kept)
}

// Receive implements cloud.Queue. Like SQS at its worst, it takes a while and delivers one message.
func (q *Queue) Receive(ctx context.Context) ([]cloud.Message, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case message := <-q.visible:
		time.AfterFunc(Visibility, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			if q.kept[message.Receipt] {
				q.visible <- message
			}
		})
		time.Sleep(50 * time.Millisecond)
		return []cloud.Message{message}, nil
	}
}

// Acknowledge implements cloud.Queue.
func (q *Queue) Acknowledge(ctx context.Context, messages ...cloud.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, message := range messages {
		delete(q.kept, message.Receipt)
	}
	return nil
}
