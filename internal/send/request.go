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
	touched  byte // keeps the reads ahead from being optimised away

	body wire.PutRequest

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
		growStack(0)
		s.call(r)
		s.consultBackoff(r)
		s.settle(r)
		r.recycle()
	}()
}

// growStack grows a new goroutine's stack in one step, while there is little on
// it to copy. The SDK's middleware would double it several times, from deep inside.
//
//go:noinline
func growStack(i int) byte {
	var frame [24 << 10]byte
	return frame[i]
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

func (r *request) encode() {
	for _, m := range r.messages { // see touch
		if n := len(m.buf); n > 0 {
			r.touched += m.buf[0] + m.buf[n/2] + m.buf[n-1]
		}
	}
	p := packers.Get().(*packer)
	defer packers.Put(p)
	r.body.Begin(len(r.entries), r.size)
	for i := range r.entries {
		e := &r.entries[i]
		first := r.messages[e.from]
		data := first.data()
		if e.to-e.from > 1 || first.wrapped {
			data = p.pack(e, r.messages[e.from:e.to])
		}
		r.body.Add(e.keyOf(first), first.hashKey(), data)
	}
}

// packer holds the scratch space for aggregates, which a request needs only while it is encoded.
type packer struct {
	builder kpl.Builder
	packed  []byte
}

var packers = sync.Pool{New: func() any { return new(packer) }}

func (p *packer) pack(e *entry, messages []*message) []byte {
	defer p.builder.Reset()
	for _, m := range messages {
		p.builder.Add(e.keyOf(m), m.hashKey(), m.data())
	}
	p.packed = p.builder.Append(p.packed[:0])
	return p.packed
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
