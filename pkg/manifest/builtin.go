package manifest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kubernetes/pkg/api/legacyscheme"

	// The strategies convert and validate through legacyscheme.
	_ "k8s.io/kubernetes/pkg/apis/apps/install"
	_ "k8s.io/kubernetes/pkg/apis/autoscaling/install"
	_ "k8s.io/kubernetes/pkg/apis/batch/install"
	_ "k8s.io/kubernetes/pkg/apis/core/install"
	_ "k8s.io/kubernetes/pkg/apis/node/install"
	_ "k8s.io/kubernetes/pkg/apis/scheduling/install"
	_ "k8s.io/kubernetes/pkg/apis/storage/install"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// builtin reads a kind of Kubernetes' own, with the strategy that the API server creates it by.
func builtin(strategy rest.RESTCreateStrategy) reader {
	return builtinAs(schema.GroupVersion{}, strategy)
}

// builtinAs is builtin with a conversion to another version, unless that is zero.
func builtinAs(version schema.GroupVersion, strategy rest.RESTCreateStrategy) reader {
	return func(ctx context.Context, gvk schema.GroupVersionKind, at origin, data []byte) (runtime.Object, error) {
		object, err := decodeBuiltin(ctx, gvk, at, data)
		if err != nil {
			return nil, err
		}
		return createBuiltin(ctx, strategy, cmp.Or(version, gvk.GroupVersion()).WithKind(gvk.Kind), object)
	}
}

func decodeBuiltin(_ context.Context, gvk schema.GroupVersionKind, at origin, data []byte) (runtime.Object, error) {
	object, err := legacyscheme.Scheme.New(gvk)
	if err != nil {
		return nil, err
	}
	if err := decode.Strict(data, object); err != nil {
		return nil, err
	}
	metadata, err := meta.Accessor(object)
	if err != nil {
		return nil, err
	}
	metadata.SetName(at.name)
	metadata.SetNamespace(at.namespace)
	metadata.SetManagedFields(nil)
	legacyscheme.Scheme.Default(object)
	return object, nil
}

// readJob keeps the status of an exported Job, which says how much of it is left.
func readJob(read reader) reader {
	return func(ctx context.Context, gvk schema.GroupVersionKind, at origin, data []byte) (runtime.Object, error) {
		object, err := read(ctx, gvk, at, data)
		if err != nil {
			return nil, err
		}
		return object, decode.Loosely(data, &struct {
			Status *batchv1.JobStatus `json:"status"`
		}{&object.(*batchv1.Job).Status})
	}
}

// createBuiltin returns what the API server would store for a defaulted object.
func createBuiltin(ctx context.Context, strategy rest.RESTCreateStrategy, gvk schema.GroupVersionKind, object runtime.Object) (runtime.Object, error) {
	var group *corev1.PodSchedulingGroup
	if spec := podSpecOf(object); spec != nil {
		group = spec.SchedulingGroup
	}
	internal, err := legacyscheme.Scheme.UnsafeConvertToVersion(object, runtime.InternalGroupVersioner)
	if err != nil {
		return nil, err
	}
	if err := create(ctx, strategy, gvk, internal); err != nil {
		return nil, err
	}
	created, err := legacyscheme.Scheme.UnsafeConvertToVersion(internal, gvk.GroupVersion())
	if group != nil && err == nil {
		// The strategy drops the field, since its feature gate is off here. Whoever sets it has a cluster where that is on.
		podSpecOf(created).SchedulingGroup = group
	}
	return created, err
}

// create runs the API server's preparation and validation of a new object. The system's fields
// follow from the object's name, so that equal input gives equal objects.
func create(ctx context.Context, strategy rest.RESTCreateStrategy, gvk schema.GroupVersionKind, object runtime.Object) error {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return err
	}
	if metadata.GetUID() == "" {
		metadata.SetUID(uidOf(gvk.Kind, metadata.GetNamespace(), metadata.GetName()))
	}
	if created := metadata.GetCreationTimestamp(); created.IsZero() {
		metadata.SetCreationTimestamp(metav1.NewTime(time.Unix(0, 0).UTC()))
	}
	ctx = request.WithNamespace(ctx, metadata.GetNamespace())
	ctx = request.WithRequestInfo(ctx, &request.RequestInfo{
		IsResourceRequest: true, Verb: "create", APIGroup: gvk.Group, APIVersion: gvk.Version,
	})
	return rest.BeforeCreate(strategy, ctx, object)
}

func uidOf(kind, namespace, name string) types.UID {
	sum := sha256.Sum256([]byte(kind + "/" + namespace + "/" + name))
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]))
}
