package memapi

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/version"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"sigs.k8s.io/yaml"

	// These register the defaults of their kinds.
	_ "k8s.io/kubernetes/pkg/apis/apps/install"
	_ "k8s.io/kubernetes/pkg/apis/batch/install"
	_ "k8s.io/kubernetes/pkg/apis/core/install"
	_ "k8s.io/kubernetes/pkg/apis/resource/install"
	_ "k8s.io/kubernetes/pkg/apis/scheduling/install"
	_ "k8s.io/kubernetes/pkg/apis/storage/install"
)

// Object is one of Kubernetes' own Go types, or for a custom resource an *unstructured.Unstructured.
type Object interface {
	runtime.Object
	metav1.Object
}

// resource is the objects of one kind. The server's lock guards objects, history and watches. A stored object never changes.
type resource struct {
	name       schema.GroupVersionResource
	kind       schema.GroupVersionKind
	namespaced bool
	// schema is set for a custom resource.
	schema *structural.Structural

	objects map[cache.ObjectName]Object
	// history has the last changes, and forgotten is the revision of the last one that it has dropped.
	history   []*change
	forgotten int64
	watches   sets.Set[*watcher]
}

func newResource(name schema.GroupVersionResource, kind string, namespaced bool) *resource {
	return &resource{name: name, kind: name.GroupVersion().WithKind(kind), namespaced: namespaced, objects: map[cache.ObjectName]Object{}, watches: sets.New[*watcher]()}
}

var clusterScopedKinds = []string{
	"CSIDriver", "CSINode", "DeviceClass", "DeviceTaintRule", "Namespace", "Node", "PersistentVolume", "PriorityClass",
	"ResourceSlice", "RuntimeClass", "StorageClass", "VolumeAttachment", "VolumeAttributesClass",
}

func builtinResources() map[schema.GroupVersionResource]*resource {
	resources := map[schema.GroupVersionResource]*resource{}
	for kind := range scheme.Scheme.AllKnownTypes() {
		if kind.Version == "v1" && scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) {
			name, _ := meta.UnsafeGuessKindToResource(kind)
			resources[name] = newResource(name, kind.Kind, !slices.Contains(clusterScopedKinds, kind.Kind))
		}
	}
	return resources
}

// customResources returns a resource for each served version. They share no objects.
func customResources(manifest []byte) (resources []*resource, err error) {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(manifest, &crd); err != nil {
		return nil, err
	}
	for _, served := range crd.Spec.Versions {
		name := schema.GroupVersionResource{Group: crd.Spec.Group, Version: served.Name, Resource: crd.Spec.Names.Plural}
		r := newResource(name, crd.Spec.Names.Kind, crd.Spec.Scope == apiextensionsv1.NamespaceScoped)
		var internal apiextensions.JSONSchemaProps
		if err = apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(served.Schema.OpenAPIV3Schema, &internal, nil); err == nil {
			r.schema, err = structural.NewStructural(&internal)
		}
		if err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", crd.Name, err)
		}
		resources = append(resources, r)
	}
	return resources, nil
}

func (r *resource) newObject() Object {
	var object Object = &unstructured.Unstructured{}
	if typed, err := scheme.Scheme.New(r.kind); err == nil {
		object = typed.(Object)
	}
	object.GetObjectKind().SetGroupVersionKind(r.kind)
	return object
}

// decode reads an object, and gives it its defaults.
func (r *resource) decode(data []byte) (Object, error) {
	object := r.newObject()
	if err := decodeInto(data, object); err != nil {
		return nil, err
	}
	if custom, is := object.(*unstructured.Unstructured); is {
		pruning.Prune(custom.Object, r.schema, true)
		defaulting.PruneNonNullableNullsWithoutDefaults(custom.Object, r.schema)
		defaulting.Default(custom.Object, r.schema)
	} else {
		legacyscheme.Scheme.Default(object)
	}
	object.GetObjectKind().SetGroupVersionKind(r.kind)
	return object, nil
}

func clone[T Object](object T) T { return object.DeepCopyObject().(T) }

// field returns an object's Spec or Status, or the zero Value if it has none.
func field(object Object, name string) reflect.Value {
	if custom, is := object.(*unstructured.Unstructured); is {
		return reflect.ValueOf(custom.Object[strings.ToLower(name)])
	}
	return reflect.ValueOf(object).Elem().FieldByName(name)
}

// copyField gives an object the Spec or the Status of another of its kind.
func copyField(to, from Object, name string) {
	value := field(from, name)
	switch custom, is := to.(*unstructured.Unstructured); {
	case is && value.IsValid():
		custom.Object[strings.ToLower(name)] = value.Interface()
	case is:
		delete(custom.Object, strings.ToLower(name))
	case value.IsValid():
		field(to, name).Set(value)
	}
}

// describe answers the paths that are about no object: health, the version, and a group version's resources.
func (s *Server) describe(out http.ResponseWriter, path string) error {
	switch path {
	case "/healthz", "/readyz":
		_, err := out.Write([]byte("ok"))
		return err
	case "/version":
		major, minor, _ := strings.Cut(version.DefaultKubeBinaryVersion, ".")
		return replyAsJSON(out, http.StatusOK, apiversion.Info{Major: major, Minor: minor, GitVersion: "v" + version.DefaultKubeBinaryVersion + ".0"})
	}
	list := metav1.APIResourceList{GroupVersion: strings.TrimPrefix(strings.TrimPrefix(path, "/apis/"), "/api/")}
	for name, r := range s.resources {
		if name.GroupVersion().String() == list.GroupVersion {
			list.APIResources = append(list.APIResources, metav1.APIResource{Name: name.Resource, Kind: r.kind.Kind, Namespaced: r.namespaced})
		}
	}
	if len(list.APIResources) == 0 {
		return apierrors.NewNotFound(schema.GroupResource{}, path)
	}
	return replyAsJSON(out, http.StatusOK, list)
}
