package memapi

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
)

func (s *Server) get(r *resource, key cache.ObjectName) (Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return r.get(key)
}

func (r *resource) get(key cache.ObjectName) (Object, error) {
	if object := r.objects[key]; object != nil {
		return object, nil
	}
	return nil, apierrors.NewNotFound(r.name.GroupResource(), key.Name)
}

// selection is the objects that a list or a watch asks for.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func selectionOf(asked request) (wanted selection, err error) {
	query := asked.URL.Query()
	wanted.namespace = asked.key.Namespace
	if wanted.labels, err = labels.Parse(query.Get("labelSelector")); err == nil {
		wanted.fields, err = fields.ParseSelector(query.Get("fieldSelector"))
	}
	if err != nil {
		return wanted, apierrors.NewBadRequest(err.Error())
	}
	return wanted, nil
}

func (s selection) has(object Object) bool {
	if object == nil || s.namespace != "" && s.namespace != object.GetNamespace() {
		return false
	}
	return (s.labels.Empty() || s.labels.Matches(labels.Set(object.GetLabels()))) && (s.fields.Empty() || s.fields.Matches(fieldsOf(object)))
}

func fieldsOf(object Object) fields.Set {
	set := fields.Set{"metadata.name": object.GetName(), "metadata.namespace": object.GetNamespace()}
	if pod, is := object.(*corev1.Pod); is {
		set["spec.nodeName"], set["status.phase"] = pod.Spec.NodeName, string(pod.Status.Phase)
	}
	return set
}

// selected returns objects in the order of their names.
func (r *resource) selected(wanted selection) (objects []Object) {
	for _, object := range r.objects {
		if wanted.has(object) {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// list answers in one page, whatever the limit.
func (s *Server) list(out http.ResponseWriter, asked request) error {
	wanted, err := selectionOf(asked)
	if err != nil {
		return err
	}
	s.mu.Lock()
	objects, revision := asked.selected(wanted), s.revision
	s.mu.Unlock()

	kind := asked.kind.GroupVersion().WithKind(asked.kind.Kind + "List")
	list, err := scheme.Scheme.New(kind)
	if runtime.IsNotRegisteredError(err) {
		list = &unstructured.UnstructuredList{}
	}
	list.GetObjectKind().SetGroupVersionKind(kind)
	items := make([]runtime.Object, len(objects))
	for i, object := range objects {
		items[i] = object
	}
	if err := cmp.Or(meta.SetList(list, items), meta.NewAccessor().SetResourceVersion(list, strconv.FormatInt(revision, 10))); err != nil {
		return err
	}
	return reply(out, asked.Request, list)
}
