package kinshard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
)

// Run calls handle with each batch and commits the batch when it returns nil.
// Shards are handled concurrently, and each shard's batches one after another. The
// handler's context is [ShardReader.Context].
//
// An error or a panic is logged, and the batch's records are delivered again after
// a pause: nothing is skipped. Run returns [Consumer.Err] once the consumer has
// stopped and every handler has returned.
func (c *Consumer) Run(ctx context.Context, handle func(context.Context, Batch) error) error {
	if handle == nil {
		return errors.New("kinshard: Run needs a handler")
	}
	return c.runShards(ctx, func(shard *ShardReader) error {
		for batch := range shard.Records() {
			last := batch.Last() // the handler may reorder the batch
			if err := catchPanic(func() error { return handle(shard.Context(), batch) }); err != nil {
				return err
			}
			if err := shard.Commit(last); err != nil {
				return err
			}
		}
		return nil
	})
}

// runShards calls read for each reader, and closes the reader with its error.
func (c *Consumer) runShards(ctx context.Context, read func(*ShardReader) error) error {
	if err := c.start(ctx); err != nil {
		return err
	}
	var reading sync.WaitGroup
	for shard := range c.readers {
		reading.Go(func() {
			defer shard.Close() // in case a handler ends its goroutine
			shard.CloseWithError(read(shard))
		})
	}
	reading.Wait()
	return c.Err()
}

func catchPanic(call func() error) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("panic: %w\n%s", value, debug.Stack())
		default:
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return call()
}
