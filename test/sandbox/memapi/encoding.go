package memapi

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

var statusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

// serializerFor picks protocol buffers if the client prefers them and the object has them, and else JSON.
func serializerFor(r *http.Request, object runtime.Object) runtime.SerializerInfo {
	mediaType := runtime.ContentTypeJSON
	if _, custom := object.(runtime.Unstructured); !custom && strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		mediaType = runtime.ContentTypeProtobuf
	}
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType) // Both are supported.
	return info
}

// decodeInto leaves the object as it is if there are no data.
func decodeInto(data []byte, object runtime.Object) error {
	if len(data) == 0 {
		return nil
	}
	if err := runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), data, object); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

// decodeDeleteOptions takes any apiVersion, since clients send them under that of the object.
func decodeDeleteOptions(asked request) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	if asked.schema != nil && len(asked.body) > 0 {
		return options, json.Unmarshal(asked.body, options)
	}
	return options, decodeInto(asked.body, options)
}

func reply(out http.ResponseWriter, r *http.Request, object runtime.Object) error {
	info := serializerFor(r, object)
	out.Header().Set("Content-Type", info.MediaType)
	return info.Serializer.Encode(object, out)
}

func replyAsJSON[T any](out http.ResponseWriter, code int, value T) error {
	out.Header().Set("Content-Type", runtime.ContentTypeJSON)
	out.WriteHeader(code)
	return json.NewEncoder(out).Encode(value)
}

func replyWithError(out http.ResponseWriter, err error) {
	failure, known := errors.AsType[*apierrors.StatusError](err)
	if !known {
		failure = apierrors.NewInternalError(err)
	}
	status := failure.Status()
	status.TypeMeta = statusType
	_ = replyAsJSON(out, int(status.Code), status) // A client that has gone needs no reply.
}
