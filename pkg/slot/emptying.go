package slot

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
)

// EmptyingNodes are those that consolidation wants left to become empty. New pods take other room if there is any.
// It is safe for concurrent use, and its zero value has no nodes.
type EmptyingNodes struct {
	names atomic.Pointer[sets.Set[string]]
}

// Set replaces the nodes.
func (e *EmptyingNodes) Set(names []string) { e.names.Store(new(sets.New(names...))) }

// Names returns the nodes. Do not modify the result.
func (e *EmptyingNodes) Names() sets.Set[string] {
	if names := e.names.Load(); names != nil {
		return *names
	}
	return nil
}
