package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRequestsAreNamedByWhatTheyDo(t *testing.T) {
	const claim = "/apis/karpenter.sh/v1/nodeclaims/a"
	for _, c := range []struct {
		describe           func(*http.Request, []byte) request
		method, path, body string
		want               request
	}{
		{apiRequest, http.MethodPatch, claim, `{"metadata":{"uid":"1","finalizers":null,"annotations":{"karpenter-scheduler/slots":null}}}`,
			request{name: "patch nodeclaims: finalizers, slots", toAPI: true, write: true}},
		{apiRequest, http.MethodPatch, claim + "/status", `{"status":{"conditions":[{"type":"Launched","status":"True"},{"type":"Ready","status":"Unknown"}]}}`,
			request{name: "patch nodeclaims/status: conditions[Launched]", toAPI: true, write: true}},
		{apiRequest, http.MethodPost, "/api/v1/namespaces/a/pods/b/eviction", "", request{name: "create pods/eviction", toAPI: true, write: true}},
		{apiRequest, http.MethodGet, "/api/v1/nodes?watch=true", "", request{name: "watch nodes", toAPI: true, watch: true}},
		{apiRequest, http.MethodPut, "/apis/coordination.k8s.io/v1/namespaces/a/leases/b", "", request{toAPI: true}},
		{awsRequest, http.MethodPost, "/", "Action=CreateFleet", request{name: "CreateFleet", write: true}},
		{awsRequest, http.MethodPost, "/", "Action=CreateFleet&DryRun=true", request{name: "CreateFleet"}},
		{awsRequest, http.MethodPost, "/", "Action=DescribeInstances", request{name: "DescribeInstances", read: true}},
	} {
		if got := c.describe(httptest.NewRequest(c.method, c.path, nil), []byte(c.body)); got != c.want {
			t.Errorf("%s %s %s is %+v, want %+v", c.method, c.path, c.body, got, c.want)
		}
	}
}

func TestAFaultCountsOnceAndOnlyIfItIsMet(t *testing.T) {
	m := newMix(&cluster{wire: &wire{}}, mixOptions{deck: []kind{{name: "lost", cards: 1}}})
	c := m.cardFor(m.draw())
	lose, _ := loseAPIReply(c)
	m.wire.set(trap{takes: func(r request) bool { return r.write }, times: 3, serve: func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		lose(c, out, r, next)
	}})
	server := httptest.NewServer(m.wire.toAPI(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == "bad" {
			out.WriteHeader(http.StatusBadRequest)
		}
	})))
	defer server.Close()
	for i, step := range []struct {
		path, body string
		status     int
		struck     int
	}{
		{"/api/v1/namespaces/a/events", "", http.StatusOK, 0},
		{"/api/v1/nodes", "bad", http.StatusBadRequest, 0},
		{"/api/v1/nodes", "", 0, 1},
		{"/api/v1/nodes", "", 0, 1},
		{"/api/v1/nodes", "", http.StatusOK, 1},
	} {
		status := 0
		if reply, err := server.Client().Post(server.URL+step.path, "", strings.NewReader(step.body)); err == nil {
			if _ = reply.Body.Close(); reply.StatusCode != http.StatusGatewayTimeout {
				status = reply.StatusCode
			}
		}
		if status != step.status || m.total() != step.struck {
			t.Errorf("request %d got the status %d with %d faults counted, want %d and %d", i+1, status, m.total(), step.status, step.struck)
		}
	}
}
