package send

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go"

	"github.com/kinshard/kinshard/internal/kpl"
	"github.com/kinshard/kinshard/internal/stream"
	"github.com/kinshard/kinshard/internal/wire"
)

// request is one PutRecords call. Its goroutine owns its messages, except for
// their links to the messages behind them.
type request struct {
	entries  []entry
	messages []*message
	size     int
	load     load
	sent     instant
	setbacks int
	touched  byte // keeps the reads of prefetch from being optimised away

	body    wire.PutRequest
	builder kpl.Builder
	packed  []byte

	results  []wire.PutResult
	failed   *refusal            // of the whole call
	refusals map[string]*refusal // of entries, by error code
}

var requests = sync.Pool{New: func() any { return &request{refusals: map[string]*refusal{}} }}

func (r *request) recycle() {
	if r.size > 2*fullRequestBytes {
		return
	}
	clear(r.entries)
	clear(r.messages)
	clear(r.refusals)
	r.entries, r.messages, r.size, r.load, r.results, r.failed = r.entries[:0], r.messages[:0], 0, load{}, nil, nil
	requests.Put(r)
}

// refusal is one way in which entries failed.
type refusal struct {
	err         error
	class       stream.Class
	maybeStored bool
	final       error             // set if trying again cannot help
	verdicts    map[int32]verdict // by attempt
}

// verdict is the answer of Backoff. Messages that failed together share one,
// so that they are retried together.
type verdict struct {
	wait  time.Duration
	retry bool
}

func (s *Sender) launch(r *request, now instant) {
	r.sent = now
	s.flow.sent(r, now)
	s.stats.Requests++
	go func() {
		s.call(r)
		s.consultBackoff(r)
		s.settle(r)
		r.recycle()
	}()
}

func (s *Sender) call(r *request) {
	r.encode()
	client := s.opts.Client
	err := client.Do(s.calls, putRecords, "", func(ctx context.Context) (err error) {
		r.results, err = r.body.Do(ctx, client.API, client.Name, client.ARN)
		return err
	})
	if err != nil {
		class := stream.Classify(err)
		network, _ := errors.AsType[*net.OpError](err)
		unsent := network != nil && network.Op == "dial"
		r.failed = &refusal{err: err, class: class, maybeStored: class == stream.Transient && !unsent}
	}
}

// prefetch reads each message in a loop so tight that the processor overlaps
// the cache misses. In a deep buffer they would cost more than the work itself.
func (r *request) prefetch(data bool) {
	for _, m := range r.messages {
		r.touched += byte(len(m.buf)) + m.streak
		if data && len(m.buf) > 0 {
			r.touched += m.buf[0] + m.buf[len(m.buf)/2] + m.buf[len(m.buf)-1]
		}
	}
}

func (r *request) encode() {
	r.prefetch(true)
	r.body.Begin(len(r.entries), r.size)
	for i := range r.entries {
		e := &r.entries[i]
		first := r.messages[e.from]
		data := first.data()
		if e.to-e.from > 1 || first.wrapped {
			r.builder.Reset()
			for _, m := range r.messages[e.from:e.to] {
				r.builder.Add(e.keyOf(m), m.hashKey(), m.data())
			}
			r.packed = r.builder.Append(r.packed[:0])
			data = r.packed
		}
		r.body.Add(e.keyOf(first), first.hashKey(), data)
	}
}

func (e *entry) keyOf(m *message) string {
	if m.keyless() {
		return borrow(e.drawn[:])
	}
	return m.key()
}

// refusalOf returns how entry i failed, or nil if it was stored.
func (r *request) refusalOf(i int) *refusal {
	if r.failed != nil {
		return r.failed
	}
	code := r.results[i].ErrorCode
	if code == "" {
		return nil
	}
	if r.refusals[code] == nil {
		class := stream.ClassifyCode(code)
		r.refusals[code] = &refusal{err: entryError(&r.results[i]), class: class, maybeStored: class == stream.Transient}
	}
	return r.refusals[code]
}

// entryError gives an entry's failure the type that the SDK gives a whole call's.
func entryError(result *wire.PutResult) error {
	code, text := strings.Clone(result.ErrorCode), strings.Clone(result.ErrorMessage)
	var err error = &smithy.GenericAPIError{Code: code, Message: text}
	if throttled := (&types.ProvisionedThroughputExceededException{Message: &text}); code == throttled.ErrorCode() {
		err = throttled
	}
	return fmt.Errorf("PutRecords refused the entry: %w", err)
}

// consultBackoff runs the user's policy before the lock is taken.
func (s *Sender) consultBackoff(r *request) {
	for i, e := range r.entries {
		refused := r.refusalOf(i)
		if refused == nil || refused.class == stream.Invalid || s.calls.Err() != nil {
			continue
		}
		if refused.verdicts == nil {
			refused.verdicts = map[int32]verdict{}
		}
		for _, m := range r.messages[e.from:e.to] {
			if _, known := refused.verdicts[m.attempts]; m.leads && !known {
				wait, retry := s.opts.Backoff(int(m.attempts), refused.err)
				refused.verdicts[m.attempts] = verdict{wait, retry}
			}
		}
	}
}
