package simulator

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
)

func TestAskExtenders(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(s http.ResponseWriter, r *http.Request) {
		_, _ = s.Write([]byte(map[string]string{
			"/pass":   `{"Nodes": {"items": [{"metadata": {"name": "a"}}]}}`,
			"/refuse": `{"Nodes": {"items": []}, "FailedNodes": {"a": "no licence"}}`,
			"/fail":   `{"Error": "out of order"}`,
		}[r.URL.Path]))
	}))
	defer server.Close()
	for name, c := range map[string]struct {
		extender     config.Extender
		reason, fail string
	}{
		"passes":                 {extender: config.Extender{FilterVerb: "pass"}},
		"refuses":                {extender: config.Extender{FilterVerb: "refuse"}, reason: "no licence"},
		"fails":                  {extender: config.Extender{FilterVerb: "fail"}, fail: "out of order"},
		"fails and is ignorable": {extender: config.Extender{FilterVerb: "fail", Ignorable: true}},
		"is for other pods":      {extender: config.Extender{FilterVerb: "refuse", ManagedResources: []config.ExtenderManagedResource{{Name: "example.com/card"}}}},
	} {
		c.extender.URLPrefix = server.URL
		extender, err := scheduler.NewHTTPExtender(&c.extender)
		if err != nil {
			t.Fatal(err)
		}
		reason, err := (&Filters{extenders: []fwk.Extender{extender}}).AskExtenders(&corev1.Pod{}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		if (reason == "") != (c.reason == "") || !strings.HasSuffix(reason, c.reason) || (err == nil) != (c.fail == "") || err != nil && !strings.HasSuffix(err.Error(), c.fail) {
			t.Errorf("an extender that %s: got %q, %v", name, reason, err)
		}
	}
}
