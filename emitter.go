package kinshard

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinshard/kinshard/internal/stream"
)

const (
	maxQueuedEvents = 1 << 16
	// eventFlushTimeout keeps a stuck logger, or an OnEvent that calls Close, from
	// hanging a shutdown.
	eventFlushTimeout = 5 * time.Second
)

// emitter hands events to the logger and OnEvent on a goroutine that runs only
// while some are queued, so that neither can delay records or beats.
type emitter struct {
	logger  *slog.Logger
	onEvent func(Event)
	dropped atomic.Int64

	mu      sync.Mutex
	queue   []Event
	drained chan struct{} // nil while nothing is being delivered
}

// newEmitter returns an emitter whose log lines all carry attrs.
func newEmitter(logger *slog.Logger, onEvent func(Event), attrs ...slog.Attr) *emitter {
	return &emitter{logger: slog.New(cmp.Or(logger, slog.Default()).Handler().WithAttrs(attrs)), onEvent: onEvent}
}

func (e *emitter) emit(event Event) {
	if e.onEvent == nil && !e.logger.Enabled(context.Background(), event.level()) {
		return
	}
	event.Time = time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.queue) == maxQueuedEvents {
		e.dropped.Add(1)
		return
	}
	e.queue = append(e.queue, event)
	if e.drained == nil {
		e.drained = make(chan struct{})
		go e.deliver()
	}
}

func (e *emitter) warn(shardID string, cause error) {
	e.emit(Event{Kind: EventWarning, ShardID: shardID, Err: cause})
}

func (e *emitter) call(call stream.Call) {
	e.emit(Event{Kind: EventCall, Operation: call.Operation, ShardID: call.ShardID, Duration: call.Took, Err: call.Err})
}

// flush waits until the events emitted so far are delivered.
func (e *emitter) flush() {
	e.mu.Lock()
	drained := e.drained
	e.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(eventFlushTimeout):
		}
	}
}

func (e *emitter) deliver() {
	var events []Event
	for {
		e.mu.Lock()
		events, e.queue = e.queue, events[:0]
		if len(events) == 0 {
			close(e.drained)
			e.drained = nil
			e.mu.Unlock()
			return
		}
		e.mu.Unlock()
		for _, event := range events {
			e.log(event)
			if e.onEvent != nil {
				e.onEvent(event)
			}
		}
	}
}

func (e *emitter) log(event Event) {
	ctx, level := context.Background(), event.level()
	if !e.logger.Enabled(ctx, level) {
		return
	}
	line := slog.NewRecord(event.Time, level, "kinshard: "+eventKinds[event.Kind].message, 0)
	add := func(set bool, attr slog.Attr) {
		if set {
			line.AddAttrs(attr)
		}
	}
	add(event.ShardID != "", slog.String("shard", event.ShardID))
	add(event.Operation != "", slog.String("operation", event.Operation))
	add(event.Records != 0, slog.Int("records", event.Records))
	add(event.Bytes != 0, slog.Int("bytes", event.Bytes))
	add(event.Duration != 0, slog.Duration("took", event.Duration))
	add(event.Reason != 0, slog.String("reason", event.Reason.String()))
	add(event.Err != nil, slog.Any("error", event.Err))
	_ = e.logger.Handler().Handle(ctx, line) // a log that fails has nowhere to say so
}

// level raises routine news to a warning when it comes with an error.
func (event Event) level() slog.Level {
	level := eventKinds[event.Kind].level
	if level == slog.LevelInfo && event.Err != nil {
		return slog.LevelWarn
	}
	return level
}
