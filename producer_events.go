package kinshard

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

// producerObserver turns what the sender does into events and troubles.
type producerObserver struct {
	events   *emitter
	troubles *troubles
}

func (o producerObserver) Stored(messages, bytes int) {
	o.events.emit(Event{Kind: EventStored, Records: messages, Bytes: bytes})
}

func (o producerObserver) Failed(messages, bytes int, cause error) {
	o.events.emit(Event{Kind: EventFailed, Records: messages, Bytes: bytes, Err: cause})
}

func (o producerObserver) Attempt(operation, shardID string, err error) {
	o.troubles.note(operation, shardID, err)
}

func (o producerObserver) Abandoned(shardID string) { o.troubles.forget(shardID) }

func (o producerObserver) Warn(cause error) { o.events.warn("", cause) }

// echoInterval is how often a producer with a Writer may repeat a kind of log line.
const echoInterval = time.Minute

// producerLog stands between the emitter and the user's log handler, whose
// sink may be the producer's own Writer. Each line is then a message, which
// leads to another line: holding repeats back ends that chain.
type producerLog struct {
	slog.Handler
	hasWriter atomic.Bool
	logged    map[string]time.Time // by message; only the emitter's goroutine uses it
}

func newProducerLog(logger *slog.Logger, stream string) *producerLog {
	handler := cmp.Or(logger, slog.Default()).With("stream", stream).Handler()
	return &producerLog{Handler: handler, logged: map[string]time.Time{}}
}

func (l *producerLog) logger() *slog.Logger { return slog.New(l) }

// WithAttrs keeps the wrapper in place. The emitter calls it once, before any line.
func (l *producerLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	l.Handler = l.Handler.WithAttrs(attrs)
	return l
}

// Enabled leaves the question to Handle, since events are emitted under the
// sender's lock and must not wait on the user's handler.
func (*producerLog) Enabled(context.Context, slog.Level) bool { return true }

func (l *producerLog) Handle(ctx context.Context, line slog.Record) error {
	if !l.Handler.Enabled(ctx, line.Level) {
		return nil
	}
	// Each warning is given only once anyway.
	if l.hasWriter.Load() && line.Message != "kinshard: "+eventKinds[EventWarning].message {
		if last, ok := l.logged[line.Message]; ok && line.Time.Sub(last) < echoInterval {
			return nil
		}
		l.logged[line.Message] = line.Time
	}
	return l.Handler.Handle(ctx, line)
}
