package report

import (
	"fmt"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/cmd/kinshard/internal/text"
)

// ResetEffect says what a reset to the given start would repeat and skip.
func (r Report) ResetEffect(to kinshard.Start) string {
	target := to.Time()
	if to == kinshard.Latest {
		target = r.Now
	}
	var repeated, skipped int
	for _, shard := range r.Shards {
		// Where a time is not known, the worse is assumed.
		c := shard.Checkpoint
		switch undated := c.Time.IsZero() && (c.Sequence != "" || c.Finished); {
		case to != kinshard.Oldest && (shard.Err != nil || shard.Lag > 0 && r.Now.Add(-shard.Lag).Before(target)):
			skipped++
		case to != kinshard.Latest && (undated || !c.Time.IsZero() && !c.Time.Before(target)):
			repeated++
		}
	}
	effect := fmt.Sprintf("The group will forget its checkpoints and begin again at %s.\n", Start(to))
	if skipped > 0 {
		effect += fmt.Sprintf("  Unread records will be SKIPPED in %s.\n", text.Count(skipped, "shard"))
	}
	if repeated > 0 {
		effect += fmt.Sprintf("  Earlier records will be delivered again in %s.\n", text.Count(repeated, "shard"))
	}
	if live := r.Live(); live > 0 {
		effect += fmt.Sprintf("  %s will follow without a restart.\n", text.Count(live, "running worker"))
	}
	return effect
}
