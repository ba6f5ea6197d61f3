package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
)

// NotAQuantity is what is said of a field that holds none.
const NotAQuantity = "must be a quantity, such as 2, 500m or 4Gi"

const (
	// blanks may stand around a quantity.
	blanks = `[\pZ\x{85}]*`
	// maxFieldDepth is more than any API nests its fields. Finding an invalid field takes time quadratic in its depth.
	maxFieldDepth = 50
)

// hugeNumber matches a field whose value, if read as a quantity, would take minutes to parse or compare.
var hugeNumber = regexp.MustCompile(`"\s*:\s*"?` + blanks + `([-+]?[0-9.]*[eE][-+]?[0-9]{3,}|[-+]?[0-9.]{100,}[-+0-9A-Za-z]*)` + blanks + `"?(\s*[,}])`)

// Strict decodes as the API server does for kubectl: unknown and repeated fields are errors.
func Strict(data []byte, into any) error {
	if object, ok := into.(lenient); ok {
		into = object.Plain()
	}
	// Only the Go type knows which fields are quantities, so make each such number invalid and see whether a quantity refuses it.
	if replaced := hugeNumber.ReplaceAll(data, []byte(`":"$1 (out of range)"$2`)); !bytes.Equal(replaced, data) && json.Valid(replaced) {
		if err := Loosely(replaced, newLike(into)); err != nil {
			return err
		}
	}
	strictErrs, err := kjson.UnmarshalStrict(data, into)
	if err != nil {
		return withFieldPath(data, into, err)
	}
	return errors.Join(strictErrs...)
}

// Loosely ignores the fields that into lacks.
func Loosely(data []byte, into any) error {
	if err := kjson.UnmarshalCaseSensitivePreserveInts(data, into); err != nil {
		return withFieldPath(data, into, err)
	}
	return nil
}

// withFieldPath names the field behind a decoding error. The decoder gives no path for a bad quantity
// or time, and no list index ever, so the field is found by decoding ever smaller parts.
func withFieldPath(data []byte, into any, cause error) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var root any
	if decoder.Decode(&root) != nil {
		return cause
	}
	located := locate(nil, 0, root, decoderLike(into))
	if located == nil {
		return cause
	}
	return located
}

// decoderLike returns a function that reports whether a part of a document can be decoded into the type of into.
func decoderLike(into any) func(part any) error {
	return func(part any) error {
		data, err := json.Marshal(part)
		if err != nil {
			return err
		}
		return kjson.UnmarshalCaseSensitivePreserveInts(data, newLike(into))
	}
}

func newLike(pointer any) any { return reflect.New(reflect.TypeOf(pointer).Elem()).Interface() }

// locate returns an error for the innermost part of value that decode rejects, or nil.
func locate(path *field.Path, depth int, value any, decode func(any) error) error {
	err := decode(value)
	if err == nil {
		return nil
	}
	switch container := value.(type) {
	case map[string]any:
		if depth == maxFieldDepth || decode(map[string]any{}) != nil {
			break
		}
		for _, key := range slices.Sorted(maps.Keys(container)) {
			if err := locate(path.Child(key), depth+1, container[key], func(v any) error { return decode(map[string]any{key: v}) }); err != nil {
				return err
			}
		}
	case []any:
		if depth == maxFieldDepth || decode([]any{}) != nil {
			break
		}
		for i, item := range container {
			if err := locate(path.Index(i), depth+1, item, func(v any) error { return decode([]any{v}) }); err != nil {
				return err
			}
		}
	}
	return field.Invalid(path, value, describe(err))
}

func describe(err error) string {
	if errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrSuffix) || errors.Is(err, resource.ErrNumeric) {
		return NotAQuantity
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err.Error()
	}
	switch mismatch.Type.Kind() {
	case reflect.String:
		return "must be a string; put it in quotes"
	case reflect.Bool:
		return "must be true or false, without quotes"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return fmt.Sprintf("must be a whole number that fits in %d bits, without quotes", mismatch.Type.Bits())
	case reflect.Float64:
		return "must be a number, without quotes"
	case reflect.Slice:
		return "must be a list"
	case reflect.Map, reflect.Struct:
		return "must be a mapping"
	default:
		return err.Error()
	}
}
