package kinshard_test

import (
	"testing"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
)

func TestReadingPollsFastWhenBehindAndSlowlyWhenIdle(t *testing.T) {
	onPolling(t, kinesistest.Config{EmptyPages: 1}, 1, func(r *reading) {
		r.put(20)
		r.start(kinshard.Config{})
		time.Sleep(10 * time.Second)
		r.put(1)
		time.Sleep(2 * time.Second)
		calls := r.callsOf("GetRecords")
		gap := func(i int) time.Duration { return calls[i+1].at.Sub(calls[i].at) }
		for when, tc := range map[string]struct{ got, want time.Duration }{
			"behind":         {gap(0), 210 * time.Millisecond},
			"at the tip":     {gap(5), 250 * time.Millisecond},
			"idle":           {gap(24), 750 * time.Millisecond},
			"after a record": {gap(len(calls) - 2), 250 * time.Millisecond},
		} {
			if tc.got != tc.want {
				r.Errorf("%s: %v between calls, want %v", when, tc.got, tc.want)
			}
		}
	})
}

func TestReadingCatchesUpNearTheShardLimitWithoutThrottles(t *testing.T) {
	onBoth(t, realistic, 1, func(r *reading) {
		const records, size = 600, 20 << 10
		r.fill(records, size)
		r.start(kinshard.Config{})
		r.awaitCount(records)
		// The last page is paid for after it is delivered.
		if took, limit := r.times[len(r.times)-1].Sub(r.times[0]), records*size*time.Second/(2<<20); took > limit*100/95 {
			r.Errorf("took %v where the service allows %v", took, limit)
		}
		r.wantEvents(kinshard.EventTrouble, 0)
	})
}

func TestReadingMakesAtMostFiveCallsInAnySecond(t *testing.T) {
	onPolling(t, unlimited, 1, func(r *reading) {
		r.put(3000)
		r.start(kinshard.Config{MaxBufferedBytes: 1})
		r.awaitCount(3000)
		calls := r.callsOf("GetRecords")
		if len(calls) < 8 {
			r.Fatalf("only %d calls", len(calls))
		}
		for i, sixth := range calls[5:] {
			if span := sixth.at.Sub(calls[i].at); span <= time.Second {
				r.Errorf("six calls within %v", span)
			}
		}
	})
}

func TestReadingAllowsForACallThatReachedTheServiceLate(t *testing.T) {
	onPolling(t, realistic, 1, func(r *reading) {
		r.fill(70, 100<<10)
		r.fault("GetRecords", -1, func(c *kinesistest.Call) error {
			if len(r.callsOf("GetRecords")) == 3 {
				return c.Delay(80 * time.Millisecond)
			}
			return nil
		})
		r.start(kinshard.Config{MaxBufferedBytes: 2 << 20})
		r.awaitCount(70)
		r.wantEvents(kinshard.EventTrouble, 0)
	})
}

func TestReadingPaysForAllOfAPageThatItCuts(t *testing.T) {
	onPolling(t, realistic, 1, func(r *reading) {
		r.fill(300, 10)
		r.fill(30, 100<<10)
		r.start(kinshard.Config{MaxBufferedBytes: 512 << 10})
		r.completeOnce()
		r.wantEvents(kinshard.EventTrouble, 0)
		if len(r.openings()) < 2 {
			r.Error("no page was cut")
		}
	})
}

func TestReadingWaitsOutAThrottleAndKeepsItsIterator(t *testing.T) {
	onPolling(t, unlimited, 1, func(r *reading) {
		r.fault("GetRecords", 5, refusing("ProvisionedThroughputExceededException"))
		r.put(3)
		c := r.start(kinshard.Config{})
		r.wantTexts(1, 4)
		r.wantHealed(c)
		calls := r.callsOf("GetRecords")
		for i := range 5 {
			if gap := calls[i+1].at.Sub(calls[i].at); gap < time.Second || gap > 1500*time.Millisecond {
				r.Errorf("waited %v after a throttle", gap)
			}
		}
		if n := len(r.openings()); n != 1 {
			r.Errorf("%d iterators", n)
		}
	})
}

func TestReadingDeliversPromptlyAtTheTip(t *testing.T) {
	onBoth(t, realistic, 1, func(r *reading) {
		limit := map[bool]time.Duration{false: 270 * time.Millisecond, true: 15 * time.Millisecond}[r.fanOut]
		c := r.handle(kinshard.Config{}, func(_ *kinshard.ShardReader, batch kinshard.Batch) {
			if late := time.Since(batch[0].Arrived); late > limit {
				r.Errorf("delivered after %v", late)
			}
		})
		r.awaitCaughtUp(c)
		for range 20 {
			r.put(3)
			time.Sleep(777 * time.Millisecond)
		}
		r.wantTexts(1, 61)
	})
}

func TestReadingManyShardsStaggersCallsAndSharesLookups(t *testing.T) {
	onBoth(t, realistic, 200, func(r *reading) {
		c := r.start(kinshard.Config{PollInterval: 2 * time.Second})
		r.awaitCaughtUp(c)
		opened := r.callsOf(r.open)
		if spread := opened[len(opened)-1].at.Sub(opened[0].at); spread < 100*time.Millisecond {
			r.Errorf("all first calls came within %v", spread)
		}
		r.must(r.srv.DeleteStream(testStream))
		_ = r.awaitFailure(c)
		if n := len(r.callsOf("DescribeStreamSummary")); n > 20 {
			r.Errorf("%d descriptions for 200 shards", n)
		}
	})
}

func TestStatusOfUnreadShardsDescribesTheStreamOnce(t *testing.T) {
	onPolling(t, realistic, 100, func(r *reading) {
		c := r.each(r.worker(kinshard.Config{MaxShards: 1}), r.commitAll)
		<-c.Ready()
		r.must(c.Close())
		before := len(r.callsOf("DescribeStreamSummary"))
		_, err := r.admin(kinshard.Config{}).Status(r.Context())
		if described, peeked := len(r.callsOf("DescribeStreamSummary"))-before, len(r.callsOf("GetRecords")); err != nil || described != 1 || peeked < 100 {
			r.Errorf("%d descriptions and %d reads; error %v", described, peeked, err)
		}
	})
}
