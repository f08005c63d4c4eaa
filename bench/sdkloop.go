package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"golang.org/x/sync/errgroup"
)

// An sdkLoop is the baseline for polling: the GetRecords loop one writes by
// hand, with a goroutine for each shard, default SDK settings and no pauses.
type sdkLoop struct {
	client *kinesis.Client
	limit  int32 // records a page; zero leaves it to the service

	// handle, if set, gets each page that has records, as a commit would. Shards call it concurrently.
	handle func(ctx context.Context, shardID string, records []types.Record) error
}

// drain reads the stream from its oldest record to its tip, and returns how many records it read.
func (l sdkLoop) drain(ctx context.Context) (int, error) {
	shards, err := sdkShardIDs(ctx, l.client)
	if err != nil {
		return 0, err
	}
	var total atomic.Int64
	readers, ctx := errgroup.WithContext(ctx)
	for _, shardID := range shards {
		readers.Go(func() error { return l.drainShard(ctx, shardID, &total) })
	}
	err = readers.Wait()
	return int(total.Load()), err
}

func (l sdkLoop) drainShard(ctx context.Context, shardID string, total *atomic.Int64) error {
	start, err := l.client.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{
		StreamName: new(streamName), ShardId: &shardID, ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
	})
	if err != nil {
		return err
	}
	input := &kinesis.GetRecordsInput{ShardIterator: start.ShardIterator}
	if l.limit > 0 {
		input.Limit = &l.limit
	}
	for input.ShardIterator != nil {
		page, err := l.client.GetRecords(ctx, input)
		if err != nil {
			return err
		}
		total.Add(int64(len(page.Records)))
		if l.handle != nil && len(page.Records) > 0 {
			if err := l.handle(ctx, shardID, page.Records); err != nil {
				return err
			}
		}
		if *page.MillisBehindLatest == 0 {
			break
		}
		input.ShardIterator = page.NextShardIterator
	}
	return nil
}

// sdkShardIDs lists all of the stream's shards.
func sdkShardIDs(ctx context.Context, client *kinesis.Client) (ids []string, err error) {
	for input := (&kinesis.ListShardsInput{StreamName: new(streamName)}); ; {
		page, err := client.ListShards(ctx, input)
		if err != nil {
			return nil, err
		}
		for _, shard := range page.Shards {
			ids = append(ids, *shard.ShardId)
		}
		if page.NextToken == nil {
			return ids, nil
		}
		input = &kinesis.ListShardsInput{NextToken: page.NextToken}
	}
}

// sdkLoopCPU is the trial that polling is compared with: nanoseconds of CPU for
// each record of the server's backlog, on a new client.
func sdkLoopCPU(ctx context.Context, s *server) trial {
	return cpuPerItem(func() (int, error) {
		n, err := sdkLoop{client: s.client()}.drain(ctx)
		if err == nil && n != s.spec.records() {
			err = fmt.Errorf("the SDK loop read %d records of %d", n, s.spec.records())
		}
		return n, err
	})
}

func init() {
	register("baseline", "CPU of the plain SDK GetRecords loop over TLS", func(ctx context.Context, b *bench) error {
		for _, size := range []int{100, 1 << 10, 25 << 10} {
			for _, protocol := range []string{"HTTP/2", "HTTP/1.1"} {
				s, err := startServer(ctx, b, serverSpec{
					Shards: 4, Backlog: []backlog{{Records: min(50_000, 16<<20/size), Size: size}}, HTTP1: protocol == "HTTP/1.1",
				})
				if err != nil {
					return err
				}
				figures, err := b.medians(sdkLoopCPU(ctx, s))
				if err != nil {
					return err
				}
				s.stop()
				b.report(row{name: fmt.Sprintf("%d B, %s", size, protocol), unit: "ns/record", figure: figures[0]})
			}
		}
		return nil
	})
}
