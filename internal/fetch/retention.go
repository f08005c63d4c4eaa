package fetch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kinshard/kinshard/internal/seq"
	"github.com/kinshard/kinshard/internal/stream"
)

const (
	// minRetention is the least that retention can be lowered to.
	minRetention = 24 * time.Hour
	// headStart is how long a reader that begins at the oldest record has to get
	// clear of the trim horizon before it counts as overtaken.
	headStart = time.Minute
	infoLasts = time.Minute
	// clockLag is how far the service's clock may be ahead of the estimate, which comes from a Date header.
	clockLag = 2 * time.Second
)

// expired reports whether retention has passed t, a time on the service's clock.
func (s *Source) expired(ctx context.Context, t time.Time) bool {
	age, info := s.now().Add(clockLag).Sub(later(t, s.first.Created)), s.info.Load()
	if age > min(minRetention, info.Retention) && time.Since(info.asked) > infoLasts {
		_, _ = s.description.get(ctx) // after a failure, the last answer stands
		info = s.info.Load()
	}
	return age > info.Retention
}

// overtaken reports whether an unread record may have expired.
func (c *cursor) overtaken(ctx context.Context) bool {
	if c.undated && c.known.IsZero() || !time.Now().After(c.clearBy) {
		return false
	}
	return c.src.expired(ctx, c.known)
}

func (c *cursor) lapse() error {
	return fmt.Errorf("the position is at %s, and the stream keeps records for %v", c.known.Format(time.RFC3339), c.src.info.Load().Retention)
}

// checkRetention reports a position that retention has overtaken. Kinesis does
// not: it skips the lost records silently, and may serve empty pages for many minutes.
func (c *cursor) checkRetention(ctx context.Context) error {
	if c.overtaken(ctx) {
		if !c.excused && c.gap != nil {
			c.operation = "ListShards"
			shards, err := c.src.listing.get(ctx)
			if err != nil {
				return err
			}
			c.spared = c.reportGap(shards, c.lapse())
		}
		c.transport.close()
		c.known = c.src.now().Add(-c.src.info.Load().Retention)
		// Until a start time has surely expired, the oldest record may lie before it.
		if c.from.Sequence != "" || c.from.Time.Before(c.known) {
			c.from = seq.Position{}
		}
		c.excused, c.undated, c.clearBy = true, false, time.Now().Add(headStart)
	}
	// An idle shard's last record expires too. Nothing is lost, but it is as bad a place to start.
	// A record that was just served is the exception: the service may be slow to remove
	// it, and starting over after each cut page would never get past it.
	if !c.transport.isOpen() && c.from.Sequence != "" && !c.from.Time.IsZero() && c.src.expired(ctx, c.from.Time) &&
		(time.Since(c.advanced) > headStart || !c.cut && !c.src.expired(ctx, c.known)) {
		c.from = seq.Position{}
	}
	return nil
}

// checkPage reports retention overtaking the position during the call that got
// a page. The page is kept if it has records, which may not be there a second time.
func (c *cursor) checkPage(ctx context.Context, got *page) (keep bool) {
	switch {
	case c.spared && (len(got.Records) > 0 || got.Behind == 0 || got.Next == ""):
		// The parent that proved the shard young may have expired since.
		c.spared = false
		c.reportGap(c.shardsOrSelf(ctx), c.lapse())
	case c.excused || !c.overtaken(ctx):
		c.checkUndated(ctx, got)
	case len(got.Records) == 0:
		return false // checkRetention sees to it
	default:
		c.reportGap(c.shardsOrSelf(ctx), c.lapse())
		c.undated, c.clearBy = false, time.Now().Add(headStart)
	}
	return true
}

// shardsOrSelf lists the shards. If it cannot, nothing rules a gap out.
func (c *cursor) shardsOrSelf(ctx context.Context) []stream.Shard {
	if shards, err := c.src.listing.get(ctx); err == nil {
		return shards
	}
	return []stream.Shard{{ID: c.shardID}}
}

// checkUndated judges a checkpoint that has no time by whether its own record,
// which the transport was opened at, is still there.
func (c *cursor) checkUndated(ctx context.Context, got *page) {
	empty := len(got.Records) == 0
	if !c.undated || empty && got.Behind != 0 && got.Next != "" {
		return
	}
	c.undated = false
	if (empty || seq.Compare(got.Records[0].Sequence, c.done.Sequence) > 0) && c.src.expired(ctx, time.Time{}) {
		c.reportGap(c.shardsOrSelf(ctx), fmt.Errorf("the checkpoint has no time, and its record %s is no longer in the stream", c.done.Sequence))
	}
}

// reportGap keeps quiet if the shard is too young to have lost a record, which
// a parent that has not expired proves, or if it has expired itself.
func (c *cursor) reportGap(shards []stream.Shard, detail error) (young bool) {
	own, listed := find(shards, c.shardID)
	young = slices.ContainsFunc(shards, func(s stream.Shard) bool { return slices.Contains(own.Parents, s.ID) })
	if listed && !young && c.gap != nil {
		c.gap(c.shardID, detail)
	}
	return young
}
