package provisioner

import (
	"context"
	"net/http"

	"k8s.io/client-go/util/flowcontrol"
)

type laneKey struct{}

// requestLane has so many places among the requests that wait for the rate limit, and among those under way.
type requestLane struct{ waiting, sent places }

// places is a semaphore.
type places chan struct{}

func (p places) take(ctx context.Context) error {
	select {
	case p <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p places) leave() { <-p }

// WithConcurrencyLimit returns a context whose requests to the API server go so many at a time. A loop with a
// worker for each node would otherwise crowd out the purchase of their replacements.
func WithConcurrencyLimit(ctx context.Context, width int) context.Context {
	return context.WithValue(ctx, laneKey{}, requestLane{make(places, width), make(places, width)})
}

// laneLimiter keeps a lane's backlog out of the rate limit's queue, which is first come, first served.
type laneLimiter struct{ flowcontrol.RateLimiter }

func (l laneLimiter) Wait(ctx context.Context) error {
	if in, ok := ctx.Value(laneKey{}).(requestLane); ok {
		if err := in.waiting.take(ctx); err != nil {
			return err
		}
		defer in.waiting.leave()
	}
	return l.RateLimiter.Wait(ctx)
}

type laneKeeper struct{ next http.RoundTripper }

func (k laneKeeper) RoundTrip(request *http.Request) (*http.Response, error) {
	if in, ok := request.Context().Value(laneKey{}).(requestLane); ok {
		if err := in.sent.take(request.Context()); err != nil {
			if request.Body != nil {
				_ = request.Body.Close()
			}
			return nil, err
		}
		defer in.sent.leave()
	}
	return k.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the transport, to close its idle connections.
func (k laneKeeper) WrappedRoundTripper() http.RoundTripper { return k.next }
