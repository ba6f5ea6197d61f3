package api

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

func TestRequestBodyEndsWithoutAnErrorOnceTheReplyHasBegun(t *testing.T) {
	var body io.Reader
	answer := smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
		body = request.Body
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("<DescribeSpotPriceHistoryResponse/>"))}, nil
	})
	client, err := Connect(t.Context(), aws.Config{Region: "us-east-1", BaseEndpoint: new("http://127.0.0.1"), HTTPClient: answer,
		Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", "")})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := client.SpotPrices(t.Context()); err != nil {
		t.Fatal(err)
	}
	// This is how net/http checks that it has sent the whole body.
	if _, err := io.Copy(io.Discard, body); err != nil {
		t.Errorf("net/http would close the connection: %v", err)
	}
}
