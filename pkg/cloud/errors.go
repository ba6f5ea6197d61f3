package cloud

import (
	"errors"
	"fmt"
)

// ErrInstanceNotFound means that an instance is certainly gone, or never was.
var ErrInstanceNotFound = errors.New("instance not found")

// ErrRebootRefused means that the cloud will not reboot an instance, however often it is asked.
var ErrRebootRefused = errors.New("the reboot was refused")

// ErrUnavailable is in an error that comes from an outage of the cloud, or from its throttling, and says nothing of the request.
var ErrUnavailable = errors.New("the cloud is unavailable")

// CapacityError means that none of a claim's offerings can be had. The provider has already
// marked them unavailable, so a new plan avoids them.
type CapacityError struct {
	// Reason is one word for a condition or a metric, such as InsufficientInstanceCapacity.
	Reason  string
	Message string
}

func (e *CapacityError) Error() string {
	return fmt.Sprintf("no capacity (%s): %s", e.Reason, e.Message)
}

// ClassNotReadyError means that a node class is missing or cannot launch anything.
type ClassNotReadyError struct {
	Class   string
	Message string
}

func (e *ClassNotReadyError) Error() string {
	return fmt.Sprintf("node class %s is not ready: %s", e.Class, e.Message)
}
