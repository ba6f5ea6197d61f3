package main

import (
	"bytes"
	"context"
	"io"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// wire stands between the product and both the API server and AWS.
type wire struct {
	mu    sync.Mutex
	traps []*trap
	// written is the last write, and wrote its time.
	written string
	wrote   time.Time
	// watches are the open ones.
	watches map[*watch]context.CancelFunc
	// Until lagEnds, whatever a watch sends is held back until then, and lagged hears of it.
	lagEnds time.Time
	lagged  func()
}

// trap takes over some requests.
type trap struct {
	// takes is asked about each request in turn, under the wire's lock.
	takes func(request) bool
	times int
	serve func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

// set adds a trap. Where several would take a request, the earliest does.
func (w *wire) set(t trap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traps = append(w.traps, &t)
}

func (w *wire) clearTraps() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traps = nil
}

func (w *wire) lastWrite() (name string, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.written, w.wrote
}

func (w *wire) toAPI(next http.Handler) http.Handler { return w.handler(apiRequest, next) }
func (w *wire) toAWS(next http.Handler) http.Handler { return w.handler(awsRequest, next) }

func (w *wire) handler(describe func(*http.Request, []byte) request, next http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			hangUp()
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		asked := describe(r, body)
		switch t := w.trapFor(asked); {
		case t != nil:
			t.serve(out, r, next)
		case asked.watch:
			w.serveWatch(out, r, next)
		default:
			next.ServeHTTP(out, r)
		}
	})
}

func (w *wire) trapFor(asked request) *trap {
	w.mu.Lock()
	defer w.mu.Unlock()
	if asked.write {
		w.written, w.wrote = asked.name, time.Now()
	}
	for i, t := range w.traps {
		if t.takes(asked) {
			if t.times--; t.times == 0 {
				w.traps = slices.Delete(w.traps, i, i+1)
			}
			return t
		}
	}
	return nil
}

// watch is the stream of one watch.
type watch struct {
	http.ResponseWriter
	wire *wire
}

func (w *wire) serveWatch(out http.ResponseWriter, r *http.Request, next http.Handler) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stream := &watch{out, w}
	w.mu.Lock()
	if w.watches == nil {
		w.watches = map[*watch]context.CancelFunc{}
	}
	w.watches[stream] = cancel
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watches, stream)
	}()
	next.ServeHTTP(stream, r.WithContext(ctx))
}

func (s *watch) Write(data []byte) (int, error) {
	s.wire.mu.Lock()
	wait, lagged := time.Until(s.wire.lagEnds), s.wire.lagged
	s.wire.mu.Unlock()
	if wait > 0 {
		lagged()
		time.Sleep(wait)
	}
	return s.ResponseWriter.Write(data)
}

// Unwrap lets the relay flush the stream.
func (s *watch) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// lagWatches leaves the product's caches behind for a while.
func (w *wire) lagWatches(length time.Duration, lagged func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lagEnds, w.lagged = time.Now().Add(length), lagged
}

// cutWatches breaks the open watches, and reports whether there were any.
func (w *wire) cutWatches() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, cancel := range w.watches {
		cancel()
	}
	return len(w.watches) > 0
}

// refuseAPI breaks the open watches, and hangs up on every request to the API server for so long.
func (w *wire) refuseAPI(length time.Duration) {
	ends := time.Now().Add(length)
	w.set(trap{takes: func(r request) bool { return r.toAPI && time.Now().Before(ends) }, times: math.MaxInt,
		serve: func(http.ResponseWriter, *http.Request, http.Handler) { hangUp() }})
	w.cutWatches()
}

// withhold has a request served, and returns the reply in place of sending it.
func withhold(r *http.Request, next http.Handler) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	next.ServeHTTP(reply, r)
	return reply
}

func succeeded(reply *httptest.ResponseRecorder) bool { return reply.Code < http.StatusMultipleChoices }

func send(out http.ResponseWriter, reply *httptest.ResponseRecorder) {
	maps.Copy(out.Header(), reply.Header())
	out.WriteHeader(reply.Code)
	_, _ = out.Write(reply.Body.Bytes()) // A client that has gone needs no reply.
}

// hangUp ends a request without a reply.
func hangUp() { panic(http.ErrAbortHandler) }
