package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
)

const produceRoundTrip = 20 * time.Millisecond

var limitedKinesis = kinesistest.Config{RateLimits: true, Latency: produceRoundTrip}

func init() {
	register("produce-limits", "share of the shards' write limit, at a 20 ms round trip", func(ctx context.Context, b *bench) error {
		for _, c := range []produceCase{
			{name: "100 B, 1 shard", load: workload{size: ofSize(100), key: manyKeys}, shards: 1},
			{name: "100 B, 64 shards", load: workload{size: ofSize(100), key: manyKeys}, shards: 64},
			{name: "10 KiB, 1 shard", load: workload{size: ofSize(10 << 10), key: manyKeys}, shards: 1},
			{name: "10 KiB, keyless, 64 shards", load: workload{size: ofSize(10 << 10)}, shards: 64},
			{name: "aggregated, 100 B, one key, 1 shard", load: workload{size: ofSize(100), key: oneKey}, shards: 1, aggregate: true},
			{name: "aggregated, 100 B, keyless, 64 shards", load: workload{size: ofSize(100)}, shards: 64, aggregate: true},
			{name: "aggregated, 1 KiB, 64 shards", load: workload{size: ofSize(1024), key: manyKeys}, shards: 64, aggregate: true},
		} {
			if err := c.saturate(ctx, b); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		return nil
	})
	register("produce-latency", "what a lone message takes beyond a round trip", produceLatency)
}

// saturate sends as fast as the producer accepts. Only data counts as
// throughput, although Kinesis also charges for keys and an aggregate's framing.
func (c produceCase) saturate(ctx context.Context, b *bench) error {
	const settling = 1500 * time.Millisecond // the first burst would flatter the rate
	span := time.Duration(b.rounds()+1) * time.Second
	s, err := startServer(ctx, b, serverSpec{Shards: c.shards, Config: limitedKinesis})
	if err != nil {
		return err
	}
	defer s.stop()
	p, err := newProducer(s.client(), kinshard.ProducerConfig{Aggregate: c.aggregate})
	if err != nil {
		return err
	}
	c.load.count = 500_000
	msgs := c.load.messages()

	flooding, stop := context.WithTimeout(ctx, settling+span)
	defer stop()
	defer p.Close(flooding) // gives up on the backlog
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			err = viaSend(flooding, p, msgs)
		}
		ended <- err
	}()
	time.Sleep(settling)
	before, began := p.Stats(), time.Now()
	if err := <-ended; !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	after, shardSeconds := p.Stats(), time.Since(began).Seconds()*float64(c.shards)

	share := float64(after.StoredBytes-before.StoredBytes) / shardSeconds / (1 << 20)
	if !c.aggregate {
		share = max(share, float64(after.Stored-before.Stored)/shardSeconds/1000)
	}
	b.report(row{name: c.name, unit: "%", figure: 100 * share, higherIsBetter: true, target: atLeast(90)})
	b.report(row{name: "  throttled", unit: "%", figure: 100 * float64(after.Throttled) / float64(after.Stored+after.Throttled), target: atMost(2)})
	return nil
}

func produceLatency(ctx context.Context, b *bench) error {
	s, err := startServer(ctx, b, serverSpec{Shards: 1, Config: limitedKinesis})
	if err != nil {
		return err
	}
	client := s.client()
	p, err := newProducer(client, kinshard.ProducerConfig{})
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	m := workload{1, ofSize(100), oneKey}.messages()[0]

	timed := func(write func() error) trial {
		return func() (float64, error) {
			var took []float64
			for range 20 {
				began := time.Now()
				if err := write(); err != nil {
					return 0, err
				}
				took = append(took, time.Since(began).Seconds()*1000)
			}
			return percentile(took, 50), nil
		}
	}
	ms, err := b.medians(
		timed(func() error {
			_, err := client.PutRecord(ctx, &kinesis.PutRecordInput{StreamName: new(streamName), PartitionKey: &m.Key, Data: m.Data})
			return err
		}),
		timed(func() error { _, err := p.Put(ctx, m); return err }),
		timed(func() error {
			done := make(chan error, 1)
			if err := p.Send(ctx, m, func(r kinshard.Result) { done <- r.Err }); err != nil {
				return err
			}
			return <-done
		}))
	if err != nil {
		return err
	}
	b.report(row{name: "the SDK's round trip", unit: "ms", figure: ms[0]})
	b.report(row{name: "Put adds", unit: "ms", figure: ms[1] - ms[0], target: atMost(1)})
	b.report(row{name: "Send adds", unit: "ms", figure: ms[2] - ms[0], target: atMost(10)})
	return nil
}
