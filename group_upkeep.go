package kinshard

import (
	"context"
	"slices"
	"time"

	"github.com/kinshard/kinshard/internal/plan"
)

const (
	upkeepPeriod = 5 * time.Second
	// pardonAfter is how long shards keep off a worker on which they failed.
	pardonAfter = 5 * time.Minute
	// relistPeriod is how soon SkipReshardOrder finds the children of a slow parent.
	relistPeriod = 30 * time.Second
	// Expired shards' items are deleted a while after start-up, and then hourly.
	firstSweep, sweepPeriod = 10 * time.Minute, time.Hour
)

// keepUp does the chores that no promise depends on. One that fails waits for
// its next turn.
func (w *worker) keepUp(ctx context.Context) {
	ticker := time.NewTicker(upkeepPeriod)
	defer ticker.Stop()
	loads := newLoadSharing(w)
	lastUnblamed, nextRelist, nextSweep := time.Now(), time.Now().Add(relistPeriod), time.Now().Add(firstSweep)
	for {
		var now time.Time
		select {
		case now = <-ticker.C:
		case <-ctx.Done():
			return
		}
		self, _ := w.self()
		group := w.view()
		active := group.Active()
		if !slices.Contains(active, self) {
			continue
		}

		if !group.Avoided(self) {
			lastUnblamed = now
		} else if now.Sub(lastUnblamed) >= pardonAfter {
			lastUnblamed = now
			w.propose(func(d *draft) { d.Forgive(self); d.balance = true })
		}
		loads.sample()
		if len(active) > 1 {
			_ = w.items.Attempt(ctx, "Load", "", func() error { return loads.share(ctx, self, group, active[0] == self) })
		} else {
			w.troubles.note("Load", "", nil)
		}

		// Any worker could do the rest. The first saves the others the calls.
		if active[0] != self {
			continue
		}
		if group.SkipOrder && now.After(nextRelist) {
			nextRelist = now.Add(relistPeriod)
			w.propose(func(d *draft) { d.relist = true })
		}
		if now.After(nextSweep) {
			nextSweep = now.Add(sweepPeriod)
			w.sweep(ctx)
		}
	}
}

// rebalanceSoon evens out the counts once for all the finishes of two beats.
func (w *worker) rebalanceSoon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rebalance != nil {
		return
	}
	w.rebalance = time.AfterFunc(2*w.period, func() {
		w.mu.Lock()
		w.rebalance = nil
		w.mu.Unlock()
		w.propose(evenOut)
	})
}

// sweep deletes the items of shards that no longer exist. While a shard does, its
// item is what keeps a rebuilt group from reading it again; and one listing that
// lacks it is no proof.
func (w *worker) sweep(ctx context.Context) {
	items, err := w.items.ListShards(ctx)
	if err != nil {
		return
	}
	listed, err := w.client.Shards(ctx)
	if err != nil {
		return
	}
	for _, shard := range listed {
		if number, err := plan.ParseShard(shard.ID); err == nil {
			delete(items, number)
		}
	}
	for shard, version := range items {
		if _, entered := w.view().Entries[shard]; !entered && w.client.Expired(ctx, shard.ID()) {
			_ = w.items.DeleteShard(ctx, shard, version)
		}
	}
}
