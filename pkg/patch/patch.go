// Package patch writes the difference between two versions of an object as a JSON merge patch, so
// that fields this program does not know, and fields that others wrote meanwhile, survive.
//
// A list that changes is written whole, so its items lose any field that their Go type lacks. Change
// only lists of Kubernetes' own types, such as conditions and taints, or those that are ours alone.
package patch

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Client is the part of a typed client that patches, such as CoreV1().Nodes().
type Client[T metav1.Object] interface {
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
}

// Option changes how a patch is applied.
type Option int

// OptimisticLock makes the patch fail with a conflict if the object has changed since it was read. A merge
// patch replaces a list whole, so use it whenever finalizers, taints, owners or conditions change.
const OptimisticLock Option = iota + 1

// Object writes what differs between before and after, and returns the stored object.
// If nothing differs it makes no request and returns before.
func Object[T metav1.Object](ctx context.Context, client Client[T], before, after T, options ...Option) (T, error) {
	return send(ctx, client, before, after, options)
}

// Status is Object for the status subresource.
func Status[T metav1.Object](ctx context.Context, client Client[T], before, after T, options ...Option) (T, error) {
	return send(ctx, client, before, after, options, "status")
}

// object is a JSON object.
type object = map[string]any

func send[T metav1.Object](ctx context.Context, client Client[T], before, after T, options []Option, subresources ...string) (T, error) {
	data, err := create(before, after, slices.Contains(options, OptimisticLock))
	if err != nil {
		var none T
		return none, fmt.Errorf("making a patch for %s: %w", before.GetName(), err)
	}
	if data == nil {
		return before, nil
	}
	return client.Patch(ctx, before.GetName(), types.MergePatchType, data, metav1.PatchOptions{}, subresources...)
}

// create returns the patch, or nil if it would change nothing.
func create(before, after metav1.Object, locked bool) ([]byte, error) {
	from, err := toJSON(before)
	if err != nil {
		return nil, err
	}
	to, err := toJSON(after)
	if err != nil {
		return nil, err
	}
	changes := diff(from, to)
	if len(changes) == 0 {
		return nil, nil
	}
	metadata, ok := changes["metadata"].(object)
	if !ok {
		metadata = object{}
		changes["metadata"] = metadata
	}
	// A UID cannot change, so naming it keeps the patch off a newer object of the same name.
	if uid := before.GetUID(); uid != "" {
		metadata["uid"] = uid
	}
	if locked {
		metadata["resourceVersion"] = before.GetResourceVersion()
	}
	return json.Marshal(changes)
}

func toJSON(value metav1.Object) (object, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var fields object
	if err := utiljson.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	if metadata, ok := fields["metadata"].(object); ok {
		delete(metadata, "resourceVersion")
		delete(metadata, "managedFields")
	}
	return fields, nil
}

// diff differs from the usual merge patch in one way: an object that is gone is emptied key by key
// and not set to null. Otherwise removing the last annotation we know of would remove everyone's.
func diff(from, to object) object {
	changes := object{}
	for key, value := range to {
		if _, existed := from[key]; !existed {
			changes[key] = value
		}
	}
	for key, old := range from {
		value := to[key]
		oldObject, wasObject := old.(object)
		newObject, isObject := value.(object)
		if wasObject && (isObject || value == nil) {
			if nested := diff(oldObject, newObject); len(nested) > 0 {
				changes[key] = nested
			}
		} else if !reflect.DeepEqual(old, value) {
			changes[key] = value
		}
	}
	return changes
}
