package aws

import (
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
)

// versionChecker refuses a patch that names an earlier resourceVersion, as a real API server does. Without that, a
// controller whose cache is a moment behind would make its write twice.
type versionChecker struct{ clienttesting.ObjectTracker }

func (v versionChecker) Patch(resource schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.PatchOptions) error {
	patched := object.(metav1.Object)
	stored, err := v.Get(resource, namespace, patched.GetName())
	if err != nil {
		return err
	}
	if patched.GetResourceVersion() != stored.(metav1.Object).GetResourceVersion() {
		return apierrors.NewConflict(resource.GroupResource(), patched.GetName(), errors.New("it has changed"))
	}
	version, _ := strconv.Atoi(patched.GetResourceVersion()) // A new object has none.
	patched.SetResourceVersion(strconv.Itoa(version + 1))
	return v.ObjectTracker.Patch(resource, object, namespace, options...)
}
