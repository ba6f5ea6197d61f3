package manifest

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/warning"
)

// source is the JSON of an object. It is read only once every file has been seen, since another may replace it.
type source struct {
	at   origin
	kind kind
	data []byte
	// exported is set if the object has fields that only a cluster gives it.
	exported bool
	// namespaceAssumed is set if the object needs a namespace and states none.
	namespaceAssumed bool
	// helmHook lists the events on which Helm creates the object, if it is a hook.
	helmHook string
}

// laterHelmEvents are no part of an install or an upgrade. Helm 2 had two events for tests.
var laterHelmEvents = []string{"test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"}

// awaitsHelm reports whether the object is a hook that `helm template` prints but an install or an upgrade does not create.
// An exported hook has been created already.
func (s *source) awaitsHelm() bool {
	for event := range strings.SplitSeq(strings.ToLower(s.helmHook), ",") {
		if !slices.Contains(laterHelmEvents, strings.TrimSpace(event)) {
			return false
		}
	}
	return !s.exported
}

// replaces reports whether s is meant as a change to other, which defines the same object.
func (s *source) replaces(other *source) bool {
	if s.exported != other.exported {
		return other.exported
	}
	return s.at.argument > other.at.argument
}

func (l *loader) addSource(s source) error {
	const replaced = "replaced by the object of that name in %s"
	if s.exported {
		name := identity{kind: s.at.kind, name: s.at.name}
		l.exportedIn[name] = append(l.exportedIn[name], s.at.namespace)
	}
	id := identity{s.at.kind, s.at.namespace, s.at.name}
	switch first := l.seen[id]; {
	case first == nil || s.at.name == "":
		l.seen[id] = &s
		l.sources = append(l.sources, &s)
	case bytes.Equal(first.data, s.data):
		l.diagnostics.notef(s.at, "skipped: the same object was read before")
		first.at.argument = s.at.argument
	case s.replaces(first):
		l.diagnostics.notef(first.at, replaced, s.at.file)
		*first = s
	case first.replaces(&s):
		l.diagnostics.notef(s.at, replaced, first.at.file)
	default:
		return fmt.Errorf("metadata.name: already defined, differently, at %s; to replace that one, give this one a later -f of its own", first.at.place)
	}
	return nil
}

// noteNamesakes tells of objects that may have been meant to replace an exported one, and missed it for want of a namespace.
func (l *loader) noteNamesakes() {
	for _, s := range l.sources {
		namespaces := l.exportedIn[identity{kind: s.at.kind, name: s.at.name}]
		if s.namespaceAssumed && len(namespaces) > 0 && !slices.Contains(namespaces, s.at.namespace) {
			l.diagnostics.notef(s.at, "states no namespace, so it is counted beside the exported one in %s; to replace that, give -n %[1]s", namespaces[0])
		}
	}
}

// readSources decodes, defaults, validates and keeps each object.
func (l *loader) readSources() {
	for _, s := range l.sources {
		if l.diagnostics.full() {
			return
		}
		ctx := warning.WithWarningRecorder(context.Background(), warnings{&l.diagnostics, s.at})
		object, err := s.kind.read(ctx, s.kind.GroupVersionKind, s.at, s.data)
		if s.data = nil; err == nil {
			err = l.keep(s, object)
		}
		if err != nil {
			l.diagnostics.fail(s.at, err)
		}
	}
}
