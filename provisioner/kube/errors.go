package kube

import (
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsGone reports whether a deletion that named a UID failed because that object no longer exists.
func IsGone(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsConflict(err) }

// LacksRightToPatch tells the authorizer's refusal from an admission policy's, which has the same status.
func LacksRightToPatch(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot patch resource")
}

// IgnoreNotFound drops the error of a write to an object that has gone meanwhile.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// HadNoEffect reports whether the API server has refused a request. After any other failure, the request may have taken effect.
func HadNoEffect(err error) bool {
	code := statusCode(err)
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError
}

// statusCode is 0 for a request that got no answer.
func statusCode(err error) int {
	if err == nil {
		return http.StatusOK
	}
	var answer apierrors.APIStatus
	if errors.As(err, &answer) {
		return int(answer.Status().Code)
	}
	return 0
}
