package handover_test

import (
	"fmt"
	"log/slog"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/examples/handover"
	"github.com/kinshard/kinshard/kinesistest"
	"github.com/kinshard/kinshard/store/memory"
)

func TestCountsSurviveAHandover(t *testing.T) {
	// In the bubble, the sleeps below take no real time.
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		kinesis := kinesistest.NewServer(kinesistest.Config{})
		defer kinesis.Close()
		check(kinesis.CreateStream("visits", 4))

		var counter handover.Counter
		leases := memory.New()
		startWorker := func() *kinshard.Consumer {
			worker, err := kinshard.NewConsumer(kinshard.Config{
				Stream: "visits", Group: "counter", Store: leases, Client: kinesis.Client(),
				Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			})
			check(err)
			go func() { _ = counter.Consume(t.Context(), worker) }() // Close returns the same error
			return worker
		}
		want := map[string]int{}
		visit := func() {
			for i := range 250 {
				key := fmt.Sprint("page-", i%20)
				_, err := kinesis.Put("visits", key, nil)
				check(err)
				want[key]++
			}
			time.Sleep(5 * time.Second)
		}

		first := startWorker()
		visit()
		second := startWorker()
		visit()
		if held := len(second.Stats().Shards); held != 2 {
			t.Errorf("the second worker took %d shards, want 2", held)
		}
		check(first.Close())
		visit()
		check(second.Close())

		if got := counter.Counts(); !maps.Equal(got, want) {
			t.Errorf("counted %v, want %v", got, want)
		}
	})
}
