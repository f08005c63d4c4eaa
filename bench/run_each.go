package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
)

func init() {
	register("run-each", "RunEach on one shard at 10 ms a record, with Concurrency 64 against 1", func(ctx context.Context, b *bench) error {
		for _, keys := range []int{1000, 1_000_000} {
			figure, baseline, err := b.compare(eachRate(ctx, 64, keys), eachRate(ctx, 1, keys))
			if err != nil {
				return err
			}
			b.report(row{
				name: fmt.Sprint(keys, " random keys"), unit: "records/s", figure: figure, baseline: baseline, higherIsBetter: true, target: timesBetter(50),
			})
		}
		return nil
	})
}

// eachRate is records a second, from the start of the first to the end of the last.
func eachRate(ctx context.Context, concurrency, keys int) trial {
	return func() (float64, error) {
		srv := kinesistest.NewServer(kinesistest.Config{})
		defer srv.Close()
		records, err := 300*concurrency, srv.CreateStream(streamName, 1)
		for i := 0; i < records && err == nil; i++ {
			_, err = srv.Put(streamName, strconv.Itoa(rand.N(keys)), make([]byte, 100))
		}
		if err != nil {
			return 0, err
		}
		c, err := kinshard.NewConsumer(soleWorker(kinshard.Config{Client: srv.Client()}))
		if err != nil {
			return 0, err
		}
		ctx, stop := context.WithTimeout(ctx, readTimeout)
		defer stop()
		began := sync.OnceValue(time.Now)
		var handled atomic.Int64
		var took time.Duration
		err = c.RunEach(ctx, func(context.Context, kinshard.Record) error {
			began()
			time.Sleep(10 * time.Millisecond)
			if handled.Add(1) == int64(records) {
				took = time.Since(began())
				stop()
			}
			return nil
		}, kinshard.EachConfig{Concurrency: concurrency})
		return float64(records) / took.Seconds(), errors.Join(err, checkRead(int(handled.Load()), records))
	}
}
