package virtual

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"syscall"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

// network carries HTTP between goroutines. Its addresses look like loopback ones, and it opens no socket, since a
// goroutine that reads from one keeps virtual time from passing.
type network struct {
	mu       sync.Mutex
	lastPort int
	servers  map[string]listener
}

type listener struct {
	http.Handler
	// up ends with the server, and all of its connections with it.
	up context.Context
}

// serve returns the URL at which the handler answers until the context ends.
func (n *network) serve(ctx context.Context, handler http.Handler) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastPort++
	address := process.Address(n.lastPort)
	n.servers[address] = listener{handler, ctx}
	return "http://" + address
}

// RoundTrip implements http.RoundTripper.
func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	n.mu.Lock()
	target, known := n.servers[r.URL.Host]
	n.mu.Unlock()
	if !known || target.up.Err() != nil {
		return nil, fmt.Errorf("dialling %s: %w", r.URL.Host, syscall.ECONNREFUSED)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(r.Context())
	body, pipe := io.Pipe()
	stopWatching := context.AfterFunc(target.up, hangUp)
	stopBreaking := context.AfterFunc(ctx, func() { pipe.CloseWithError(io.ErrUnexpectedEOF) })
	out := &responseWriter{Writer: pipe, header: http.Header{}, begun: make(chan struct{})}
	received := r.WithContext(ctx)
	if received.Body == nil {
		received.Body = http.NoBody
	}
	go func() {
		defer hangUp()
		defer stopWatching()
		if completes(target, out, received) && stopBreaking() {
			out.WriteHeader(http.StatusOK)
			pipe.CloseWithError(nil)
		}
	}()
	select {
	case <-out.begun:
	case <-ctx.Done():
	}
	select {
	case <-out.begun:
		return &http.Response{StatusCode: out.code, Header: out.header, ContentLength: -1, Body: responseBody{body, hangUp}, Request: r}, nil
	default:
		return nil, errors.Join(r.Context().Err(), syscall.ECONNRESET)
	}
}

// completes reports false if the handler drops the connection.
func completes(handler http.Handler, out http.ResponseWriter, r *http.Request) (completed bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // This very value is thrown.
			panic(cause)
		}
	}()
	handler.ServeHTTP(out, r)
	return true
}

type responseWriter struct {
	io.Writer
	header http.Header
	code   int
	// begun is closed once the code and the header are final.
	begun chan struct{}
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(code int) {
	if w.code == 0 {
		w.code = code
		close(w.begun)
	}
}

func (w *responseWriter) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.Writer.Write(data)
}

type responseBody struct {
	io.Reader
	hangUp context.CancelFunc
}

func (b responseBody) Close() error {
	b.hangUp()
	return nil
}
