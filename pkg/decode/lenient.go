package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
)

// Unread lists the fields of a stored object that its Go type could not take. A later version of an API may have such fields.
type Unread []UnreadField

// UnreadField is one field that was left out of a decoded object.
type UnreadField struct {
	Path string
	// Cause is empty for a field that the object can be understood without.
	Cause string
}

// Errors returns the fields without which the object cannot be understood.
func (u Unread) Errors() (errs field.ErrorList) {
	for _, f := range u {
		if f.Cause != "" {
			errs = append(errs, &field.Error{Type: field.ErrorTypeInvalid, Field: f.Path, BadValue: field.OmitValueType{}, Detail: f.Cause})
		}
	}
	return errs
}

// Ignored returns a sentence for each of the other fields.
func (u Unread) Ignored() (notes []string) {
	for _, f := range u {
		if f.Cause == "" {
			notes = append(notes, f.Path+": this release does not know the field, so it is ignored")
		}
	}
	return notes
}

// lenient is a type whose UnmarshalJSON calls Leniently. Plain returns the same value as a type without that method.
type lenient interface{ Plain() any }

// Leniently decodes all that it can of an API object, so that one object never fails the list or the watch that it is in.
// It reports the fields of another type than into has, and the fields of the spec that into lacks.
func Leniently(data []byte, into any) (Unread, error) {
	var unread Unread
	unknown, err := kjson.UnmarshalStrict(data, into, kjson.DisallowUnknownFields)
	if err != nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		var root map[string]any
		if decoder.Decode(&root) != nil {
			return nil, err
		}
		unread = prune(nil, root, decoderLike(into))
		if data, err = json.Marshal(root); err != nil {
			return nil, err
		}
		reflect.ValueOf(into).Elem().SetZero()
		if unknown, err = kjson.UnmarshalStrict(data, into, kjson.DisallowUnknownFields); err != nil {
			return nil, err
		}
	}
	for _, each := range unknown {
		found, ok := errors.AsType[kjson.FieldError](each)
		if !ok || !strings.HasPrefix(found.FieldPath(), "spec.") {
			continue
		}
		f := UnreadField{Path: found.FieldPath()}
		// A selector term, a requirement or a budget may mean something else without one of its fields.
		if strings.Contains(f.Path, "[") {
			f.Cause = "this release does not know the field, which may change the meaning of its list's item"
		}
		unread = append(unread, f)
	}
	return unread, nil
}

// prune deletes from an object the fields that decode rejects. A list goes whole, so that none is ever taken to be shorter than it is.
func prune(path *field.Path, object map[string]any, decode func(any) error) (unread Unread) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		decodeField := func(v any) error { return decode(map[string]any{key: v}) }
		fault, found := errors.AsType[*field.Error](locate(path.Child(key), 0, object[key], decodeField))
		if !found {
			continue
		}
		if nested, ok := object[key].(map[string]any); ok && decodeField(map[string]any{}) == nil {
			unread = append(unread, prune(path.Child(key), nested, decodeField)...)
			continue
		}
		delete(object, key)
		unread = append(unread, UnreadField{Path: fault.Field, Cause: "this release cannot read it: " + fault.Detail})
	}
	return unread
}
