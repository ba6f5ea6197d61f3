package api

import (
	"context"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Connector returns a Client. The provider connects when it first needs to and not when it is built,
// because finding the region may take the network.
type Connector func(ctx context.Context) (*Client, error)

// Cached returns a Connector that keeps the first Client that it gets. Until then it tries at most
// once a second, and repeats the last error in between.
func (connect Connector) Cached() Connector {
	var (
		mu      sync.Mutex
		client  *Client
		err     error
		triedAt time.Time
	)
	return func(ctx context.Context) (*Client, error) {
		mu.Lock()
		defer mu.Unlock()
		if client == nil && time.Since(triedAt) > time.Second {
			client, err = connect(ctx)
			triedAt = time.Now()
		}
		return client, err
	}
}

// NewBackoff returns the delays between retries of a failed call to AWS. They double from half a second up to a minute.
func NewBackoff() wait.Backoff {
	return wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Cap: time.Minute, Steps: math.MaxInt}
}
