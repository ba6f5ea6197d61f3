package reconcile

import (
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Handler calls changed whenever an informer's object changes: old is nil for a new object, and
// current is nil for one that is gone.
func Handler[T any](changed func(old, current *T)) cache.ResourceEventHandler {
	typed := func(object any) *T {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		return object.(*T)
	}
	// Handlers run on the informer's goroutine, where a panic would end the scheduler.
	notify := func(old, current *T) {
		if err := Safely(func() error { changed(old, current); return nil }); err != nil {
			klog.ErrorS(err, "A change went unnoticed")
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(current any) { notify(nil, typed(current)) },
		UpdateFunc: func(old, current any) { notify(typed(old), typed(current)) },
		DeleteFunc: func(old any) { notify(typed(old), nil) },
	}
}
