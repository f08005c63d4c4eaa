package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinshard/kinshard/internal/backoff"
	"github.com/kinshard/kinshard/internal/stream"
)

const (
	// A look is a description and a listing. An account gets 20 descriptions a
	// second, so looks are rare unless a reply shows that the map is wrong.
	lookEvery, lookSpacing = 5 * time.Minute, time.Second
	// Nothing in a reply shows that a stream has left AUTO.
	lookEveryOnAuto = time.Minute
	// lookPatience is the longest that messages wait for a look.
	lookPatience = 2 * time.Second
)

// view is what the Sender knows of the stream.
type view struct {
	shards      *shardMap // nil if unknown, and on a stream in AUTO distribution
	auto        bool
	recordLimit int // zero if unknown
	// surprise is a shard that a record landed on against the map. Nothing is
	// aggregated until a look begun after surprisedAt lists it.
	surprise    string
	surprisedAt instant
	unplanned   traffic // sent while there was no map

	status      types.StreamStatus // empty if the last description failed
	writableAt  instant            // when the stream was first seen past CREATING
	looks       int                // finished
	lookedAt    instant            // when the last finished look began
	failedLooks int

	nextLook, lastLook instant
	wanted, underWay   bool
	patience           instant       // until when messages wait for the first look
	changed            chan struct{} // closed at the end of each look
}

type traffic struct {
	since          instant
	entries, bytes int
}

// add counts an entry among those of the last second or so.
func (t *traffic) add(now instant, size int) {
	if t.entries == 0 || now-t.since > time.Second {
		*t = traffic{since: now}
	}
	t.entries++
	t.bytes += size
}

func (v *view) lists(shardID string) bool { return v.shards != nil && v.shards.listed[shardID] != nil }

func (v *view) covers(shardID string, hash stream.Hash) bool {
	if !v.lists(shardID) {
		return false
	}
	shard := v.shards.listed[shardID]
	return shard.First.Compare(hash) <= 0 && hash.Compare(shard.Last) <= 0
}

// comingUp reports whether the stream exists, and may still have been in CREATING at the given time.
func (v *view) comingUp(at instant) bool {
	return v.status == types.StreamStatusCreating || v.writable() && v.writableAt >= at
}

func (v *view) writable() bool {
	return v.status == types.StreamStatusActive || v.status == types.StreamStatusUpdating
}

func (s *Sender) aggregating() bool {
	return s.opts.Aggregate && s.view.shards != nil && s.view.surprise == ""
}

// awaitingMap reports whether messages that could be aggregated should wait for the first look.
func (s *Sender) awaitingMap(now instant) bool {
	return s.opts.Aggregate && now < s.view.patience && s.stats.Buffered > 1
}

func (s *Sender) surprised(shardID string) {
	s.view.surprise, s.view.surprisedAt = shardID, s.now()
	s.askForLook()
}

func (s *Sender) askForLook() {
	v := &s.view
	v.wanted = true
	if v.failedLooks == 0 {
		v.nextLook = min(v.nextLook, v.lastLook+lookSpacing)
	}
}

// awaitLook waits a while, without the lock, for a look that began at since or later.
func (s *Sender) awaitLook(ctx context.Context, since instant) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	for v := &s.view; (v.looks == 0 || v.lookedAt < since) && ctx.Err() == nil; {
		if !v.underWay || v.lastLook < since {
			s.askForLook()
			s.pump(s.now())
		}
		changed := v.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
}

func (s *Sender) wantsLook() bool {
	return !s.view.underWay && (s.stats.Buffered > 0 || s.view.wanted && !s.closed) && s.aborted == nil
}

func (s *Sender) lookIfDue(now instant) {
	v := &s.view
	if !s.wantsLook() || now < v.nextLook {
		return
	}
	if v.looks == 0 {
		v.patience = now + lookPatience
	}
	v.underWay, v.wanted, v.lastLook = true, false, now
	s.looking.Go(s.look)
}

func (s *Sender) look() {
	var (
		info        stream.Info
		describeErr error
		describing  sync.WaitGroup
	)
	describing.Go(func() { info, describeErr = s.opts.Client.Describe(s.calls) })
	listing, listErr := s.opts.Client.Shards(s.calls)
	describing.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	v, now := &s.view, s.now()
	if s.calls.Err() == nil {
		s.learn(now, info, describeErr, listing, listErr)
	}
	v.looks++
	v.lookedAt, v.underWay, v.patience = v.lastLook, false, 0
	close(v.changed)
	v.changed = make(chan struct{})
	s.pump(now)
}

// learn takes in a look, and plans the next.
func (s *Sender) learn(now instant, info stream.Info, describeErr error, listing []stream.Shard, listErr error) {
	v := &s.view
	wasWritable := v.writable()
	if v.status = info.Status; v.writable() && !wasWritable {
		v.writableAt = now
	}
	if describeErr == nil {
		v.recordLimit, v.auto = info.MaxRecordBytes, info.Auto
	}
	s.noteLook("DescribeStreamSummary", describeErr)
	s.noteLook("ListShards", listErr)

	pause := lookEvery
	switch err := cmp.Or(describeErr, listErr); {
	case describeErr == nil && v.auto:
		s.adopt(nil, now)
		if pause = lookEveryOnAuto; s.opts.Aggregate || !s.opts.Unordered {
			s.warn(warnAuto, errors.New("the stream is in AUTO distribution, which ignores keys: messages are neither kept in order nor aggregated"))
		}
	case err == nil:
		s.adopt(newShardMap(listing, v.shards), now)
		// A listing can lag behind the shard that took a record.
		if v.surprisedAt <= v.lastLook && v.lists(v.surprise) {
			v.surprise = ""
		}
	case hopeless(err):
		s.adopt(nil, now)
		s.warn(warnBlind, fmt.Errorf("writing without aggregation or per-shard rate limits, which need DescribeStreamSummary and ListShards: %w", err))
	default:
		v.failedLooks++
		v.nextLook = now + backoff.Between(lookSpacing, backoff.Ceiling(v.failedLooks, lookSpacing, time.Minute))
		if class := stream.Classify(err); class == stream.NotFound || class == stream.InUse {
			v.failedLooks, v.nextLook = 0, v.lastLook+lookSpacing // the stream may be about to appear
		}
		return
	}
	v.failedLooks, v.nextLook = 0, now+backoff.Between(pause/2, pause)
	if v.wanted || v.surprise != "" {
		v.nextLook = v.lastLook + lookSpacing
	}
}

func hopeless(err error) bool {
	class := stream.Classify(err)
	return class == stream.Denied || class == stream.Invalid
}

// noteLook reports as trouble only what a later look may mend, and writes do not report already.
func (s *Sender) noteLook(operation string, err error) {
	if err == nil || !hopeless(err) && stream.Classify(err) != stream.NotFound {
		s.opts.Observer.Attempt(operation, "", err)
	}
}

// adopt moves every waiting head to its queue under a new map, or under none.
func (s *Sender) adopt(shards *shardMap, now instant) {
	v := &s.view
	if shards == nil {
		v.surprise = ""
	} else if v.shards == nil {
		s.flow.congested, s.flow.limit.weight = false, s.flow.maxWindow
		for _, q := range shards.queues {
			q.bucket.penalize(v.unplanned.since, v.unplanned.entries/len(shards.queues), v.unplanned.bytes/len(shards.queues))
		}
	}
	v.shards = shards
	due := s.due
	s.requeue(func(m *message) { s.resume(m, now, false) })
	s.due = due
}
