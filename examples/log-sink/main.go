// Log-sink sends a program's structured log to a stream, a record per line.
// Logging never waits for Kinesis, and the lines stay in order although the
// stream throttles the first writes.
//
// It needs no AWS account and no server:
//
//	go run ./examples/log-sink
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
)

const requests = 1000

// serve does the program's work, with its log going to the stream.
func serve(ctx context.Context, client *kinesis.Client, out io.Writer) error {
	// One key keeps this host's lines in order, and aggregation lets one key fill a shard.
	p, err := kinshard.NewProducer(kinshard.ProducerConfig{Stream: "logs", Client: client, Aggregate: true})
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewJSONHandler(p.Writer(kinshard.WriterConfig{Key: "web-1", DropWhenFull: true}), nil))

	for n := range requests {
		logger.Info("served", "request", n)
	}

	// Close sends what is still buffered, and says whether any line failed.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = p.Close(ctx)
	stats := p.Stats()
	fmt.Fprintf(out, "stored %d lines and dropped %d\n", stats.Stored, stats.Dropped)
	return err
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	srv := kinesistest.NewServer(kinesistest.Config{})
	defer srv.Close()
	if err := srv.CreateStream("logs", 2); err != nil {
		return err
	}
	var writes atomic.Int32
	srv.Intercept(func(call *kinesistest.Call) error {
		if call.Op == "PutRecords" && writes.Add(1) <= 2 {
			return &kinesistest.Error{Code: "ProvisionedThroughputExceededException", Message: "a simulated throttle"}
		}
		return nil
	})
	if err := serve(ctx, srv.Client(), out); err != nil {
		return err
	}
	return printLastLine(ctx, srv.Client(), out)
}

func printLastLine(ctx context.Context, client *kinesis.Client, out io.Writer) error {
	c, err := kinshard.NewConsumer(kinshard.Config{Stream: "logs", Client: client, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	var read atomic.Int64
	err = c.Run(ctx, func(_ context.Context, batch kinshard.Batch) error {
		if read.Add(int64(len(batch))) == requests {
			fmt.Fprintf(out, "read them back; the last is %s\n", batch.Last().Data)
			stop()
		}
		return nil
	})
	if err == nil && read.Load() != requests {
		err = errors.New("the log is incomplete")
	}
	return err
}
