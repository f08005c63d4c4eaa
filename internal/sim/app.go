package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinshard/kinshard"
)

var errHandler = errors.New("sim: the handler failed")

// app is an application that consumes the stream.
type app struct {
	*host
	consumer *kinshard.Consumer
	stop     context.CancelFunc
	done     chan struct{}

	failing spell
	dawdles atomic.Bool // once, for longer than a lease
}

func (h *host) config() kinshard.Config {
	cfg := kinshard.Config{
		Stream: streamName, Group: groupName, Store: h, Client: h.client(), WorkerName: h.name,
		FanOut: h.fanOut, SkipReshardOrder: h.skipOrder, MaxBatchRecords: h.batchRecords, BatchWait: h.batchWait,
		LeaseTimeout: leaseTimeout, DrainTimeout: drainTimeout, RequestTimeout: requestTimeout,
		PollInterval: pollInterval, MaxBufferedBytes: bufferBytes,
		Logger: slog.New(slog.DiscardHandler), OnEvent: h.hear,
	}
	if h.latest {
		cfg.Start = kinshard.Latest
	}
	return cfg
}

func (h *host) hear(event kinshard.Event) {
	if event.Kind != kinshard.EventCall && event.Kind != kinshard.EventBatch && event.Kind != kinshard.EventStored {
		h.note(heard{h.name, event})
	}
}

// startApp starts one more worker.
func (w *world) startApp() {
	number := len(w.everyApp)
	a := &app{host: &host{world: w, name: fmt.Sprint("w", number)}, done: make(chan struct{})}
	consumer, err := kinshard.NewConsumer(a.config())
	w.must(err)
	ctx, stop := context.WithCancel(context.Background())
	a.consumer, a.stop = consumer, stop
	w.apps, w.everyApp = append(w.apps, a), append(w.everyApp, a)

	style := w.styles[number%len(w.styles)]
	w.note(remark(fmt.Sprint(a.name, " starts with ", style)))
	go func() {
		defer close(a.done)
		if err := a.consume(ctx, style); err != nil || ctx.Err() == nil {
			w.breachf("%s stopped by itself, or with an error: %v", a.name, err)
		}
	}()
	go func() {
		if <-consumer.Ready(); ctx.Err() == nil {
			w.note(ready{a.name})
		}
	}()
}

func (a *app) consume(ctx context.Context, style style) error {
	switch style {
	case withRun:
		return a.consumer.Run(ctx, func(ctx context.Context, batch kinshard.Batch) error {
			err := a.handle(ctx, batch, 300*time.Millisecond)
			if err != nil && a.dice.oneIn(2) {
				panic(err)
			}
			return err
		})
	case withRunEach:
		return a.consumer.RunEach(ctx, func(ctx context.Context, record kinshard.Record) error {
			return a.handle(ctx, kinshard.Batch{record}, 60*time.Millisecond)
		}, kinshard.EachConfig{Concurrency: 3, CommitEvery: a.batchRecords / 2})
	default:
		var readers sync.WaitGroup
		for shard := range a.consumer.ShardReaders(ctx) {
			held := a.tenureOf(shard.Context(), a.name, shard.ShardID())
			readers.Go(func() { a.read(shard, held, style) })
		}
		readers.Wait()
		return a.consumer.Err()
	}
}

func (a *app) read(shard *kinshard.ShardReader, held tenure, style style) {
	defer shard.Close()
	for batch := range shard.Records() {
		if err := a.handle(shard.Context(), batch, 300*time.Millisecond); err != nil {
			if a.dice.oneIn(2) {
				shard.CloseWithError(err)
			}
			return
		}
		// Commits in two parts put checkpoints inside aggregates.
		for part := range slices.Chunk(batch, oneOf(a.dice, len(batch), (len(batch)+1)/2)) {
			var err error
			if style == withCommitVia {
				err = shard.CommitVia(transaction{a.host, func() { a.note(applied{held, part}) }}, part.Last())
			} else {
				err = shard.Commit(part.Last())
			}
			// An application that carries on after an error must come to no harm.
			if err == nil {
				a.note(committed{held, idOf(part.Last())})
			} else if a.dice.oneIn(2) {
				return
			}
		}
	}
}

// handle ignores its context, as the worst of handlers do.
func (a *app) handle(ctx context.Context, batch kinshard.Batch, longest time.Duration) error {
	if a.dead.Load() {
		return errUnreachable
	}
	got := delivered{a.tenureOf(ctx, a.name, batch[0].ShardID), batch}
	a.note(got)
	if stats := a.consumer.Stats(); stats.BufferedBytes < 0 || stats.BufferedBytes > bufferBytes+int64(len(stats.Shards)+1)<<17 {
		a.breachf("%s buffers %d bytes", a.name, stats.BufferedBytes)
	}
	if a.dawdles.Swap(false) {
		time.Sleep(leaseTimeout * 5 / 4)
	}
	time.Sleep(a.dice.upTo(longest))
	if !a.thaw() || a.failing.on() {
		return errHandler
	}
	a.note(handled(got))
	return nil
}
