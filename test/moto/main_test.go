package moto

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

const (
	region   = "us-east-1"
	patience = 3 * time.Minute
)

var (
	serverPath = flag.String("moto", "", "the path of moto_server")
	// endpoint is where moto listens.
	endpoint string
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *serverPath == "" {
		fmt.Println("No tests were run: they need moto. Run `make test-moto`.")
		return
	}
	if err := withMoto(func() { m.Run() }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var listening = regexp.MustCompile(`Running on (http://127\.0\.0\.1:\d+)\n`)

func withMoto(run func()) error {
	dir, err := os.MkdirTemp("", "moto-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	images, err := filepath.Abs("testdata/images.json")
	if err != nil {
		return err
	}
	group, err := process.NewGroup()
	if err != nil {
		return err
	}
	defer group.Close()
	log := filepath.Join(dir, "log")
	server, err := group.Start(process.Spec{
		Name: "moto", Path: *serverPath, Args: []string{"-H", "127.0.0.1", "-p", "0"}, Log: log,
		Env: []string{"AWS_EC2_METADATA_DISABLED=true", "MOTO_IAM_LOAD_MANAGED_POLICIES=true", "MOTO_AMIS_PATH=" + images},
	})
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if match := listening.FindStringSubmatch(process.Tail(log, 10) + "\n"); match != nil {
			endpoint = match[1]
			run()
			return nil
		}
		if err := server.Err(); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("moto did not listen within %s:\n%s", patience, process.Tail(log, 10))
		}
	}
}

func config() aws.Config {
	return aws.Config{Region: region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
}

// must is for calls that are not under test. A panic in a test fails it, with the line.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}

// post calls a service whose SDK the project has no other use for. moto routes by the signature's scope.
func post(t *testing.T, service string, header http.Header, body string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(body)))
	request.Header = header
	header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/"+region+"/"+service+"/aws4_request, SignedHeaders=host, Signature=0")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if answer := must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s", service, response.Status, answer)
	}
}

// createStack deploys the shipped template. moto passes over the queue's policy and the EKS resources.
func createStack(t *testing.T, cluster string) {
	t.Helper()
	post(t, "cloudformation", http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}, url.Values{
		"Action": {"CreateStack"}, "Version": {"2010-05-15"}, "StackName": {cluster},
		"TemplateBody":                       {string(must(manifests.AWS.ReadFile("aws/cloudformation.yaml")))},
		"Capabilities.member.1":              {"CAPABILITY_NAMED_IAM"},
		"Parameters.member.1.ParameterKey":   {"ClusterName"},
		"Parameters.member.1.ParameterValue": {cluster},
	}.Encode())
}
