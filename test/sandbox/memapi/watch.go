package memapi

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// historyLength is how many of a resource's changes a watch can catch up on.
	historyLength = 200
	// watchDelay has every cache lag behind the answers to writes, as real ones do.
	watchDelay = 5 * time.Millisecond
)

// change is a write that has taken effect. Before is nil for a creation. A deleted object is in after too, at its last version.
type change struct {
	revision      int64
	before, after Object
	deleted       bool
	// encoded has after, by media type.
	encoded sync.Map
}

// watcher is an open watch. The server's lock guards unsent.
type watcher struct {
	selection
	unsent []*change
	wake   chan struct{}
}

// announce records a change, and passes it to the watches.
func (r *resource) announce(c *change) {
	if r.history = append(r.history, c); len(r.history) > historyLength {
		r.forgotten, r.history = r.history[0].revision, r.history[1:]
	}
	for w := range r.watches {
		w.unsent = append(w.unsent, c)
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

// eventFor says what a change is to a watch, or returns "" if it is nothing.
func (s selection) eventFor(c *change) watch.EventType {
	switch was, is := s.has(c.before), !c.deleted && s.has(c.after); {
	case was && is:
		return watch.Modified
	case was:
		return watch.Deleted
	case is:
		return watch.Added
	default:
		return ""
	}
}

// open starts a watch with the changes since a version, or else with every object. It returns the current revision.
func (s *Server) open(r *resource, w *watcher, since string) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, _ := strconv.ParseInt(since, 10, 64) // No version is the same as 0.
	switch {
	case from == 0:
		for _, object := range r.selected(w.selection) {
			w.unsent = append(w.unsent, &change{after: object})
		}
	case from < r.forgotten:
		return 0, apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d", from))
	default:
		for _, c := range r.history {
			if c.revision > from {
				w.unsent = append(w.unsent, c)
			}
		}
	}
	r.watches.Insert(w)
	return s.revision, nil
}

// watch lasts until the client ends it.
func (s *Server) watch(out http.ResponseWriter, asked request) error {
	wanted, err := selectionOf(asked)
	if err != nil {
		return err
	}
	w, query := &watcher{selection: wanted, wake: make(chan struct{}, 1)}, asked.URL.Query()
	since, listsFirst := query.Get("resourceVersion"), query.Get("sendInitialEvents") == "true"
	if listsFirst {
		since = ""
	}
	revision, err := s.open(asked.resource, w, since)
	if err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		asked.watches.Delete(w)
	}()

	events := newEventStream(out, asked)
	for {
		s.mu.Lock()
		changes := w.unsent
		w.unsent = nil
		s.mu.Unlock()
		for _, c := range changes {
			if listsFirst && c.revision > 0 {
				events.endList(revision)
				listsFirst = false
			}
			events.send(w.eventFor(c), c)
		}
		if listsFirst {
			events.endList(revision)
			listsFirst = false
		}
		select {
		case <-asked.Context().Done():
			return nil
		case <-w.wake:
			time.Sleep(watchDelay)
		}
	}
}

// eventStream writes a watch's events. A client that has gone ends the watch through its context, so errors are dropped.
type eventStream struct {
	resource *resource
	format   runtime.SerializerInfo
	encoder  streaming.Encoder
}

func newEventStream(out http.ResponseWriter, asked request) eventStream {
	format := serializerFor(asked.Request, asked.newObject())
	out.Header().Set("Content-Type", format.MediaType+";stream=watch")
	out.WriteHeader(http.StatusOK)
	return eventStream{asked.resource, format, streaming.NewEncoder(format.StreamSerializer.NewFrameWriter(out), format.StreamSerializer)}
}

func (e eventStream) send(kind watch.EventType, c *change) {
	if kind == "" {
		return
	}
	data, known := c.encoded.Load(e.format.MediaType)
	if !known {
		data, _ = runtime.Encode(e.format.Serializer, c.after) // It was decoded from the same format, or from JSON.
		c.encoded.Store(e.format.MediaType, data)
	}
	_ = e.encoder.Encode(&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: data.([]byte)}})
}

// endList tells a client that lists by watching that it now has every object.
func (e eventStream) endList(revision int64) {
	bookmark := e.resource.newObject()
	bookmark.SetResourceVersion(strconv.FormatInt(revision, 10))
	bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	e.send(watch.Bookmark, &change{after: bookmark})
}
