// Package memapi is a Kubernetes API server that keeps its objects in memory, opens no socket and starts no timer of
// its own, so that it can run in virtual time. Unchanged clients reach it over HTTP.
//
// It has what schedulers, controllers and kubelets depend on: resource versions, watches, patches, status, defaults,
// finalizers, graceful deletion, owners' cascading deletion, binding and eviction. It checks no rights, validates
// nothing, and drops events. The sandbox has the real server for all that.
package memapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"
)

// Server holds the objects. It never waits while it holds its lock, since that would stop virtual time.
type Server struct {
	resources map[schema.GroupVersionResource]*resource

	mu sync.Mutex
	// revision is the last resource version that was given out.
	revision int64
	// live has the UID of every object.
	live sets.Set[types.UID]
}

// Write is a change that is about to be made. Old is nil for a creation, and New for a deletion or an eviction.
type Write struct {
	Resource, Subresource string
	Old, New              Object
}

// Observer sees a write before it takes effect, as an admission webhook does. It may call the server.
type Observer func(context.Context, Write)

// New returns a server of Kubernetes' own kinds and of those that these CustomResourceDefinitions define.
func New(definitions ...[]byte) (*Server, error) {
	s := &Server{resources: builtinResources(), live: sets.New[types.UID]()}
	for _, definition := range definitions {
		custom, err := customResources(definition)
		if err != nil {
			return nil, err
		}
		for _, r := range custom {
			s.resources[r.name] = r
		}
	}
	return s, nil
}

var paths = &apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// request is a call about one resource.
type request struct {
	*http.Request
	*resource
	key         cache.ObjectName
	subresource string
	body        []byte
	observe     Observer
}

// Handler serves the API. The observer, which may be nil, sees the writes that come through this handler.
func (s *Server) Handler(observe Observer) http.Handler {
	if observe == nil {
		observe = func(context.Context, Write) {}
	}
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if err := s.serve(out, r, observe); err != nil {
			replyWithError(out, err)
		}
	})
}

func (s *Server) serve(out http.ResponseWriter, r *http.Request, observe Observer) error {
	info, err := paths.NewRequestInfo(r)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if !info.IsResourceRequest {
		return s.describe(out, r.URL.Path)
	}
	name := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	asked := request{Request: r, resource: s.resources[name], key: cache.NewObjectName(info.Namespace, info.Name), subresource: info.Subresource, observe: observe}
	if asked.resource == nil {
		return apierrors.NewGenericServerResponse(http.StatusNotFound, info.Verb, name.GroupResource(), "", "", 0, false)
	}
	if !asked.namespaced {
		asked.key.Namespace = ""
	}
	if asked.body, err = io.ReadAll(r.Body); err != nil {
		return err
	}
	var answer Object
	switch {
	case info.Verb == "watch":
		return s.watch(out, asked)
	case info.Verb == "list":
		return s.list(out, asked)
	case info.Resource == "events":
		return reply(out, r, asked.newObject())
	case info.Verb == "get" && info.Subresource == "scale":
		answer, err = s.scaleOf(asked)
	case info.Verb == "get":
		answer, err = s.get(asked.resource, asked.key)
	default:
		answer, err = s.write(info.Verb, asked)
	}
	if err != nil {
		return err
	}
	if answer == nil {
		return replyAsJSON(out, http.StatusOK, &metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess})
	}
	return reply(out, r, answer)
}

// write returns no object where the API answers with a Status.
func (s *Server) write(verb string, asked request) (Object, error) {
	switch {
	case asked.subresource == "binding":
		var binding corev1.Binding
		if err := decodeInto(asked.body, &binding); err != nil {
			return nil, err
		}
		return nil, s.bind(asked, &binding)
	case asked.subresource == "eviction":
		var eviction policyv1.Eviction
		if err := decodeInto(asked.body, &eviction); err != nil {
			return nil, err
		}
		return nil, s.evict(asked, &eviction)
	case verb == "create":
		object, err := asked.decode(asked.body)
		if err != nil {
			return nil, err
		}
		return s.create(asked, object)
	case verb == "update":
		return s.update(asked, func(Object) (Object, error) { return asked.decode(asked.body) })
	case verb == "patch":
		return s.patch(asked)
	case verb == "deletecollection":
		return nil, s.deleteSelected(asked)
	case verb == "delete":
		options, err := decodeDeleteOptions(asked)
		if err != nil {
			return nil, err
		}
		return s.delete(asked, options)
	default:
		return nil, apierrors.NewMethodNotSupported(asked.name.GroupResource(), verb)
	}
}

func (s *Server) scaleOf(asked request) (Object, error) {
	object, err := s.get(asked.resource, asked.key)
	if err != nil {
		return nil, err
	}
	replicas, has := field(object, "Spec").FieldByName("Replicas").Interface().(*int32)
	if !has {
		return nil, errors.New("the object has no replicas")
	}
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: asked.key.Name}, Spec: autoscalingv1.ScaleSpec{Replicas: *replicas}}
	scale.SetGroupVersionKind(autoscalingv1.SchemeGroupVersion.WithKind("Scale"))
	return scale, nil
}
