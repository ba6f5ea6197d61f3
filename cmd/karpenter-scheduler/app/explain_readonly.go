package app

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
)

// onlyReads refuses every write, and reports the failures that an informer would retry for ever.
type onlyReads struct {
	next http.RoundTripper
	fail func(error)
}

// isOptional reports whether an answer can do without what is asked for. Only the objects that
// CapacityBuffers name are read from one namespace.
func isOptional(location string) bool {
	return slices.Contains([]string{"nodeoverlays", "capacitybuffers", "deployments", "jobs"}, path.Base(location)) || strings.Contains(location, "/namespaces/")
}

func (r onlyReads) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, fmt.Errorf("%s %s: explain only reads", request.Method, request.URL.Path)
	}
	response, err := r.next.RoundTrip(request)
	switch resource := path.Base(request.URL.Path); {
	case err != nil:
		r.fail(fmt.Errorf("cannot reach the API server at %s: %w", request.URL.Host, err))
	case response.StatusCode == http.StatusUnauthorized:
		r.fail(errors.New("the API server does not accept the kubeconfig's credentials"))
	case isOptional(request.URL.Path):
	case response.StatusCode == http.StatusForbidden:
		r.fail(fmt.Errorf("you may not list and watch %s in the whole cluster; docs/explain.md has a role that allows all that is needed", resource))
	case response.StatusCode == http.StatusNotFound:
		r.fail(fmt.Errorf("the cluster does not serve %s: are the CRDs of Karpenter 1.0 or later installed?", request.URL.Path))
	}
	return response, err
}
