package api

import (
	"context"
	"errors"
	"strconv"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	series = promauto.With(legacyregistry.Registerer())

	requests = series.NewCounterVec(prometheus.CounterOpts{
		Name: "aws_sdk_go_request_total", Help: "Calls to AWS, by the HTTP status of their last attempt: 0 if it had no answer.",
	}, []string{"service", "action", "code"})
	requestDuration = series.NewHistogramVec(prometheus.HistogramOpts{
		Name: "aws_sdk_go_request_duration_seconds", Help: "How long a call to AWS takes, retries included.", Buckets: prometheus.ExponentialBuckets(0.025, 2, 12),
	}, []string{"service", "action", "code"})
	requestRetries = series.NewHistogramVec(prometheus.HistogramOpts{
		Name: "aws_sdk_go_request_retry_count", Help: "How often a call to AWS was retried.", Buckets: []float64{0, 1, 2},
	}, []string{"service", "action", "code"})
	attempts = series.NewCounterVec(prometheus.CounterOpts{
		Name: "aws_sdk_go_request_attempt_total", Help: "Attempts at calls to AWS, by HTTP status. EC2 throttles with 503.",
	}, []string{"service", "action", "code"})
	attemptDuration = series.NewHistogramVec(prometheus.HistogramOpts{
		Name: "aws_sdk_go_request_attempt_duration_seconds", Help: "How long an attempt at a call to AWS takes.", Buckets: prometheus.ExponentialBuckets(0.025, 2, 12),
	}, []string{"service", "action", "code"})
)

func measureCalls(stack *middleware.Stack) error {
	return errors.Join(
		stack.Initialize.Add(middleware.InitializeMiddlewareFunc("MeasureCall", measureCall), middleware.After),
		stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("MeasureAttempt", measureAttempt), middleware.After))
}

func measureCall(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	began := time.Now()
	out, metadata, err := next.HandleInitialize(ctx, in)
	response, _ := awsmiddleware.GetRawResponse(metadata).(*smithyhttp.Response)
	if refusal, answered := errors.AsType[*smithyhttp.ResponseError](err); answered {
		response = refusal.Response
	}
	labels := callLabels(ctx, response)
	tries, _ := retry.GetAttemptResults(metadata)
	requests.WithLabelValues(labels...).Inc()
	requestDuration.WithLabelValues(labels...).Observe(time.Since(began).Seconds())
	requestRetries.WithLabelValues(labels...).Observe(float64(max(len(tries.Results)-1, 0)))
	return out, metadata, err
}

func measureAttempt(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	began := time.Now()
	out, metadata, err := next.HandleDeserialize(ctx, in)
	response, _ := out.RawResponse.(*smithyhttp.Response)
	labels := callLabels(ctx, response)
	attempts.WithLabelValues(labels...).Inc()
	attemptDuration.WithLabelValues(labels...).Observe(time.Since(began).Seconds())
	return out, metadata, err
}

func callLabels(ctx context.Context, response *smithyhttp.Response) []string {
	code := 0
	if response != nil && response.Response != nil {
		code = response.StatusCode
	}
	return []string{middleware.GetServiceID(ctx), middleware.GetOperationName(ctx), strconv.Itoa(code)}
}
