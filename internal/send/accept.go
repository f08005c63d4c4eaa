package send

import (
	"context"
	"fmt"
	"time"

	"github.com/kinshard/kinshard/internal/kpl"
	"github.com/kinshard/kinshard/internal/stream"
)

const (
	// A Put takes room for this many messages at a time, and at most this part of the buffer.
	putChunk, putShare = 4000, 8
	// limitFreshness is how old the stream's size limit may be when it refuses a message.
	limitFreshness = 5 * time.Second
)

// Send accepts a message once there is room. done may be nil.
func (s *Sender) Send(ctx context.Context, in Message, done Callback) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.check(ctx, &in, true); err != nil {
		return err
	}
	if done != nil {
		if err := s.yieldToCallbacks(ctx); err != nil {
			return err
		}
	}
	cost := s.cost(in.bytes())
	if err := s.reserve(ctx, cost); err != nil {
		return err
	}
	return s.sendReserved(in, done)
}

// TrySend is Send without any waiting: it returns ErrFull instead.
func (s *Sender) TrySend(in Message) error {
	if err := s.check(context.Background(), &in, false); err != nil {
		return err
	}
	if s.room.TryAcquire(s.cost(in.bytes())) {
		return s.sendReserved(in, nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.opts.ErrClosed
	}
	s.hurry()
	return ErrFull
}

func (s *Sender) sendReserved(in Message, done Callback) error {
	m := s.newMessage(in)
	m.done = done
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		s.room.Release(s.cost(len(m.buf)))
		return s.opts.ErrClosed
	}
	s.accept(m)
	if s.needsPump() {
		s.pump(s.now())
	}
	return nil
}

// put is a call of Put in progress.
type put struct {
	set     func(int, Result) // nil once the caller has gone
	pending int
	idle    chan struct{} // closed when pending reaches zero, if the caller waits for that
	// broken holds the lanes that have failed, for the messages not yet accepted.
	broken map[stream.Hash]error
}

// Put sends messages at(0) to at(n-1), and gives each result to set, which
// must not block. If it returns an error, some messages have no result: those
// below accepted are still being sent, and the rest were not taken.
func (s *Sender) Put(ctx context.Context, n int, at func(int) Message, set func(int, Result)) (accepted int, err error) {
	p := &put{set: set}
	for accepted < n && err == nil {
		accepted, err = s.putChunk(ctx, p, accepted, n, at)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if p.pending > 0 {
		p.idle = make(chan struct{})
		s.mu.Unlock()
		select {
		case <-p.idle:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	if p.set = nil; p.pending > 0 {
		err = ctx.Err()
	}
	if err != nil && ctx.Err() != nil {
		err = s.explain(err)
	}
	return accepted, err
}

// putChunk accepts some messages from first on, and returns where it stopped.
func (s *Sender) putChunk(ctx context.Context, p *put, first, n int, at func(int) Message) (next int, err error) {
	valid := make([]int, 0, min(n-first, putChunk))
	var cost int64
	for next = first; next < n && len(valid) < putChunk; next++ {
		in := at(next)
		more := s.cost(in.bytes())
		if cost > 0 && cost+more > s.opts.MaxBufferedBytes/putShare {
			break
		}
		if err := s.check(ctx, &in, true); err != nil {
			p.set(next, Result{Err: err})
			continue
		}
		valid, cost = append(valid, next), cost+more
	}
	if err := ctx.Err(); err != nil {
		return first, err
	}
	if err := s.reserve(ctx, cost); err != nil {
		return first, err
	}
	var chunk fifo
	for _, index := range valid {
		m := s.newMessage(at(index))
		m.put, m.index = p, uint32(index)
		chunk.push(m)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		s.room.Release(cost)
		return first, s.opts.ErrClosed
	}
	p.pending += chunk.count
	chunk.drain(func(m *message) {
		if cause, broken := p.broken[m.hash]; broken && !m.keyless() {
			s.count(m)
			s.fail(m, cause)
		} else {
			s.accept(m)
		}
	})
	s.hurry()
	return next, nil
}

// check refuses what would fail the whole request that carried it.
func (s *Sender) check(ctx context.Context, in *Message, mayWait bool) error {
	if err := in.checkKeys(); err != nil {
		return err
	}
	size := recordSize(in.key(), in.HashKey, len(in.Data), kpl.Framed(in.Data))
	if size <= commonRecordBytes {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if mayWait && size > s.view.recordLimit && size <= MaxRecordBytes && !s.closed {
		s.awaitLook(ctx, s.now()-limitFreshness)
	}
	switch limit := s.view.recordLimit; {
	case limit > 0 && size > limit:
		return fmt.Errorf("%w: Data and Key take %d bytes, and the stream's limit is %d", ErrInvalid, size, limit)
	case size > MaxRecordBytes:
		return fmt.Errorf("%w: Data and Key take %d bytes, and no stream's limit is above %d", ErrInvalid, size, MaxRecordBytes)
	}
	return nil
}

// cost is the room that a message takes. One larger than the buffer takes all of it.
func (s *Sender) cost(bytes int) int64 {
	return min(int64(bytes)+messageOverhead, s.opts.MaxBufferedBytes)
}

func (s *Sender) reserve(ctx context.Context, cost int64) error {
	if s.room.TryAcquire(cost) {
		return nil
	}
	s.mu.Lock()
	s.starved++
	s.hurry()
	s.mu.Unlock()

	wait, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.admission, cancel)()
	err := s.room.Acquire(wait, cost)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.starved--
	switch {
	case err == nil:
		return nil
	case s.closed:
		return s.opts.ErrClosed
	}
	return ctx.Err()
}

// accept takes a message whose room is reserved.
func (s *Sender) accept(m *message) {
	s.count(m)
	if m.deadline = never; s.opts.DeliveryTimeout > 0 {
		now := s.now()
		m.deadline = now + min(s.opts.DeliveryTimeout, never-now)
	}
	if m.unjoined = !s.opts.Unordered && !m.keyless(); !s.joinEarly || s.join(m) {
		s.enqueue(m)
	}
}

func (s *Sender) count(m *message) {
	s.stats.Accepted++
	s.stats.Buffered++
	s.stats.BufferedBytes += s.cost(len(m.buf))
	m.serial = uint64(s.stats.Accepted)
	s.results.unfinished++
}

// explain adds what has been going wrong to an error that only says that time ran out.
func (s *Sender) explain(err error) error {
	if s.lastCause == nil {
		return err
	}
	return fmt.Errorf("%w; the last failure was: %w", err, s.lastCause)
}
