// Command quickstart runs a consumer group against an embedded Kinesis. It needs
// no AWS account, server or setting.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
	"github.com/kinshard/kinshard/store/memory"
)

// consume is the loop that an application writes.
func consume(ctx context.Context, c *kinshard.Consumer, save func(kinshard.Batch) error) error {
	for shard := range c.ShardReaders(ctx) {
		go func() {
			defer shard.Close()
			for batch := range shard.Records() {
				if err := save(batch); err != nil {
					shard.CloseWithError(err)
					return
				}
				if err := shard.Commit(batch.Last()); err != nil {
					return
				}
			}
		}()
	}
	return c.Err()
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	kinesis := kinesistest.NewServer(kinesistest.Config{})
	defer kinesis.Close()
	if err := kinesis.CreateStream("orders", 4); err != nil {
		return err
	}
	producer, err := kinshard.NewProducer(kinshard.ProducerConfig{Stream: "orders", Client: kinesis.Client()})
	if err != nil {
		return err
	}
	defer producer.Close(ctx)

	d := &demo{out: out, producer: producer, next: map[string]int{}}
	leases := memory.New() // in production, the database that you already run
	for _, name := range []string{"A", "B"} {
		c, err := kinshard.NewConsumer(kinshard.Config{Stream: "orders", Group: "billing", Store: leases, Client: kinesis.Client()})
		if err != nil {
			return err
		}
		defer c.Close()
		d.workers = append(d.workers, worker{name, c})
	}
	start := func(w worker) error {
		go func() { _ = consume(ctx, w.Consumer, d.save) }() // step reports the consumer's error
		return nil
	}
	split := func() error {
		_, _, err := kinesis.Split("orders", kinesis.OpenShards("orders")[0])
		return err
	}
	a, b := d.workers[0], d.workers[1]
	for _, s := range []step{
		{"Worker A starts", func() error { return start(a) }, []int{4, 0}},
		{"Worker B joins", func() error { return start(b) }, []int{2, 2}},
		{"Worker A stops", a.Close, []int{0, 4}},
		{"Shard 0 splits", split, []int{0, 5}},
	} {
		if err := d.step(ctx, s); err != nil {
			return fmt.Errorf("%s: %w", s.title, err)
		}
	}
	fmt.Fprintf(out, "All %d records arrived once, each key's in order.\n", d.written)
	return nil
}
