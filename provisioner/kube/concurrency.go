package kube

import (
	"context"
	"net/http"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/util/flowcontrol"
)

type concurrencyLimitKey struct{}

// concurrencyLimit bounds the requests that wait for the rate limit, and apart from them those that are under way.
type concurrencyLimit struct{ waiting, inFlight *semaphore.Weighted }

// WithConcurrencyLimit returns a context whose requests to the API server are limited to so many at a time.
// A loop with a worker for each node would otherwise crowd out the purchase of their replacements.
func WithConcurrencyLimit(ctx context.Context, requests int64) context.Context {
	return context.WithValue(ctx, concurrencyLimitKey{}, concurrencyLimit{semaphore.NewWeighted(requests), semaphore.NewWeighted(requests)})
}

// withoutInFlightLimit returns a context for one request, which takes its turn at the rate limit but then waits for no other.
func withoutInFlightLimit(ctx context.Context) context.Context {
	if limit, ok := ctx.Value(concurrencyLimitKey{}).(concurrencyLimit); ok {
		return context.WithValue(ctx, concurrencyLimitKey{}, concurrencyLimit{limit.waiting, semaphore.NewWeighted(1)})
	}
	return ctx
}

// limitedRateLimiter keeps the backlog of a limited context out of the rate limit's queue, which is first come, first served.
type limitedRateLimiter struct{ flowcontrol.RateLimiter }

func (l limitedRateLimiter) Wait(ctx context.Context) error {
	if limit, ok := ctx.Value(concurrencyLimitKey{}).(concurrencyLimit); ok {
		if err := limit.waiting.Acquire(ctx, 1); err != nil {
			return err
		}
		defer limit.waiting.Release(1)
	}
	return l.RateLimiter.Wait(ctx)
}

// limitedTransport holds a request back while its context has as many under way as it may.
type limitedTransport struct{ next http.RoundTripper }

func (t limitedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if limit, ok := request.Context().Value(concurrencyLimitKey{}).(concurrencyLimit); ok {
		if err := limit.inFlight.Acquire(request.Context(), 1); err != nil {
			if request.Body != nil {
				_ = request.Body.Close()
			}
			return nil, err
		}
		defer limit.inFlight.Release(1)
	}
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the transport, to close its idle connections.
func (t limitedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
