package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kinshard/kinshard/internal/lease"
	"github.com/kinshard/kinshard/internal/plan"
)

// pardonAfter is how long a shard may keep off a worker on which it failed.
const pardonAfter = 5 * time.Minute

var errUneven = errors.New("the shards are not spread evenly")

func (w *world) items() *lease.Items {
	return lease.NewItems(w.store, groupName, w.srv.StreamARN(streamName), leaseTimeout, nil)
}

func (w *world) awaitRecovery() {
	limit := patience
	for began := time.Now(); ; time.Sleep(pollInterval / 2) {
		group, err := w.items().ReadGroup(context.Background())
		w.must(err)
		if err = w.recovered(group); err == nil {
			return
		}
		if errors.Is(err, errUneven) && slices.ContainsFunc(group.Active(), group.Avoided) {
			limit = patience + pardonAfter
		}
		if time.Since(began) >= limit {
			w.breachf("the group did not recover: %v", err)
			return
		}
	}
}

// recovered says what keeps the group from being whole, untroubled, caught up and even.
func (w *world) recovered(group *lease.Group) error {
	if len(group.Members) != len(w.apps) {
		return fmt.Errorf("it has %d members for %d workers", len(group.Members), len(w.apps))
	}
	var held []string
	var counts []int
	for _, a := range w.apps {
		stats := a.consumer.Stats()
		if len(stats.Troubles) > 0 || !stats.CaughtUp {
			return fmt.Errorf("%s shows %+v", a.name, stats)
		}
		for _, shard := range stats.Shards {
			held = append(held, shard.ShardID)
		}
		counts = append(counts, len(stats.Shards))
	}
	open := slices.Sorted(slices.Values(w.srv.OpenShards(streamName)))
	if slices.Sort(held); !slices.Equal(held, open) || len(group.Entries) != len(open) {
		return fmt.Errorf("it reads %v and has entries %v, but the open shards are %v", held, slices.Sorted(maps.Keys(group.Entries)), open)
	}
	// Busy shards rightly count for more.
	if !w.heavy && slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Errorf("%w: %v", errUneven, counts)
	}
	return replay(w.snapshot()).outstanding()
}

// checkAllReleased looks at what a fleet leaves behind when it stops in good order.
func (w *world) checkAllReleased() {
	items, ctx := w.items(), context.Background()
	roster, err := items.ReadRoster(ctx)
	w.must(err)
	if len(roster.Members) > 0 {
		w.breachf("members %v are left", roster.Members)
	}
	for _, id := range w.srv.OpenShards(streamName) {
		shard, err := plan.ParseShard(id)
		w.must(err)
		item, err := items.ReadShard(ctx, shard)
		w.must(err)
		if item.Owner != "" && w.history.Climate != Lossy {
			w.breachf("%s is left with an owner", id)
		}
	}
}
