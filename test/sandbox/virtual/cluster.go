// Package virtual runs a whole cluster in one process and in virtual time: the unchanged product, the stock scheduler and
// kube-controller-manager, with the sandbox's AWS, kubelets and safety watcher, around the API server of package memapi.
// Requests take no time. An hour takes seconds.
package virtual

import (
	"context"
	"encoding/json"
	"io/fs"
	"net/http"
	"path"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/memapi"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

// Cluster is a sandbox whose components are goroutines.
type Cluster struct {
	*sandbox.Sandbox
	Product *Product
	Watcher *safety.Watcher
}

// Start brings up the one cluster that a process can have. Call it within Main. Of the options, those about binaries,
// roles and the control plane have no effect, and of the product's only the flags do. The product logs to standard output.
func Start(ctx context.Context, options sandbox.Options) (*Cluster, error) {
	server, err := newAPIServer()
	if err != nil {
		return nil, err
	}
	// client-go uses the default transport for a server without TLS.
	network := &network{servers: map[string]listener{}}
	http.DefaultTransport = network
	admin := &rest.Config{Host: network.serve(ctx, server.Handler(nil)), QPS: -1}

	c := &Cluster{}
	if c.Sandbox, err = sandbox.StartAround(ctx, admin, options); err != nil {
		return nil, err
	}
	if err := startControlPlane(ctx, c.Sandbox); err != nil {
		return nil, err
	}
	api := server.Handler(c.review)
	if options.BeforeAPI != nil {
		api = options.BeforeAPI(api)
	}
	c.Product = &Product{network: network, api: api, aws: c.AWSHandler(), region: c.Catalog.Region, dir: options.Dir, flags: options.Product.Flags}
	if c.Watcher, err = safety.WatchWithoutWebhook(ctx, c.Sandbox, c.Product); err != nil {
		return nil, err
	}
	return c, c.Product.start(ctx)
}

func newAPIServer() (*memapi.Server, error) {
	required, _ := fs.Glob(manifests.CRDs, "crds/*.yaml") // The patterns are well formed.
	optional, _ := fs.Glob(manifests.CRDs, "crds/optional/*.yaml")
	var definitions [][]byte
	for _, name := range slices.Concat(required, optional) {
		definition, err := fs.ReadFile(manifests.CRDs, name)
		if err != nil {
			return nil, err
		}
		definitions = append(definitions, definition)
	}
	return memapi.New(definitions...)
}

// review shows one of the product's writes to the safety watcher, in the form in which a webhook would get it.
func (c *Cluster) review(ctx context.Context, write memapi.Write) {
	operation, object := admissionv1.Update, write.Old
	switch {
	case write.Old == nil:
		operation, object = admissionv1.Create, write.New
	case write.Subresource == "eviction":
		operation = admissionv1.Create
	case write.New == nil:
		operation = admissionv1.Delete
	}
	if !safety.Judges(operation, path.Join(write.Resource, write.Subresource)) {
		return
	}
	request := &admissionv1.AdmissionRequest{
		Operation: operation, SubResource: write.Subresource, Namespace: object.GetNamespace(), Name: object.GetName(),
		Object: asJSON(write.New), OldObject: asJSON(write.Old),
	}
	request.Resource.Resource = write.Resource
	c.Watcher.Review(ctx, request)
}

func asJSON(object memapi.Object) runtime.RawExtension {
	data, _ := json.Marshal(object) // API objects always encode.
	return runtime.RawExtension{Raw: data}
}
