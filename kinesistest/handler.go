package kinesistest

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	jsonContentType = "application/x-amz-json-1.1"
	targetPrefix    = "Kinesis_20131202."
)

// buffers holds space for replies, which run to 14 MB.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// ServeHTTP serves the Kinesis JSON protocol.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.begin() {
		panic(http.ErrAbortHandler)
	}
	defer s.running.Done()

	// A caller that has stopped reading or writing must not hold up Close.
	unblocked := make(chan struct{})
	stop := context.AfterFunc(s.closing, func() {
		defer close(unblocked)
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now())
		_ = control.SetWriteDeadline(time.Now())
	})
	defer func() {
		if !stop() {
			<-unblocked
		}
	}()

	ctx, cancel := s.callContext(r.Context())
	defer cancel()
	if err := s.serve(ctx, w, r); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// callContext also ends when the server closes.
func (s *Server) callContext(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	stop := context.AfterFunc(s.closing, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// serve answers one call. An error means that the connection must be cut.
func (s *Server) serve(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	c := &Call{server: s, ctx: ctx, Header: r.Header}
	if c.err = c.receive(w, r); c.err == nil {
		// A request that is on its way arrives even if its caller gives up.
		if err := sleep(s.closing, s.cfg.Latency/2); err != nil {
			return err
		}
		s.mu.Lock()
		c.pending = s.interceptors
		s.mu.Unlock()
		c.proceed()
	}
	if c.pooled != nil {
		defer buffers.Put(c.pooled)
	}
	w.Header().Set("Date", s.now().UTC().Format(http.TimeFormat))
	if err := sleep(ctx, s.cfg.Latency/2); err != nil {
		return err
	}
	return c.respond(w)
}

func (c *Call) receive(w http.ResponseWriter, r *http.Request) error {
	op, ok := strings.CutPrefix(r.Header.Get("X-Amz-Target"), targetPrefix)
	if !ok || r.Method != http.MethodPost {
		return refuse("UnknownOperationException", "a Kinesis call is a POST with an X-Amz-Target of %sOperation", targetPrefix)
	}
	if !strings.HasPrefix(r.Header.Get("Content-Type"), jsonContentType) {
		return refuse(codeSerialization, "kinesistest speaks only %s: turn CBOR off in the client", jsonContentType)
	}
	tooLarge := &Error{Code: codeValidation, Message: "the request is over 16 MiB", Status: http.StatusRequestEntityTooLarge}
	if r.ContentLength > maxRequestBytes {
		return tooLarge
	}
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxRequestBytes)); err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return tooLarge
		}
		return err
	}
	c.Op, c.Body = op, body.Bytes()
	return c.decode()
}

func (c *Call) respond(w http.ResponseWriter) error {
	status, body := http.StatusOK, c.reply
	switch refusal, refused := errors.AsType[*Error](c.err); {
	case refused:
		status, body, c.cut = refusal.status(), refusal.body(), false
	case c.err != nil:
		return c.err
	case c.subscription != nil && !c.cut:
		return c.subscription.serve(c, w)
	}
	w.Header().Set("Content-Type", jsonContentType)
	if c.cut {
		promised := max(len(body), 1)
		w.Header().Set("Content-Length", strconv.Itoa(promised))
		_ = send(w, body[:min(c.cutAt, promised-1)])
		return ErrDisconnect
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, err := w.Write(body)
	return err
}

// send writes and flushes.
func send(w http.ResponseWriter, b []byte) error {
	if _, err := w.Write(b); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}
