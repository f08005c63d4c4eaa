package s3

import (
	"context"
	"maps"
	"sync"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/smithy-go/middleware"
)

const (
	// tombstoneLife is well above the time that a request can be under way:
	// servers refuse a signature after 15 minutes.
	tombstoneLife = time.Hour
	// sightingLife leaves most of tombstoneLife for a delayed request.
	sightingLife = 10 * time.Minute
	purgeTimeout = 10 * time.Second
)

// isExpired compares two readings of the server's clock.
func isExpired(modified *time.Time, reply middleware.Metadata) bool {
	now, ok := awsmiddleware.GetServerTime(reply)
	return ok && modified != nil && now.Sub(*modified) > tombstoneLife
}

// startPurge removes expired tombstones in the background, so that a heartbeat
// never waits for it. The next listing finds those that are left.
func (s *Store) startPurge(expired []object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(expired) == 0 || s.purging || s.closed || s.denied != nil {
		return
	}
	s.purging = true
	s.purgeDone.Go(func() {
		for _, target := range expired {
			// After a lost race, the winner is at work on the same list.
			if s.isClosed() || !s.purge(target) {
				break
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.purging = false
	})
}

func (s *Store) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// purge removes a tombstone without trusting a conditional delete. It first
// swaps in a mark, which fails if the item was created again. Nobody else writes
// over a mark before it expires, so the delete can hit nothing else.
func (s *Store) purge(target object) (removed bool) {
	ctx, cancel := context.WithTimeout(context.Background(), purgeTimeout)
	defer cancel()
	began := time.Now()
	mark, won, _ := s.write(ctx, target.path, newPurgeMark(), target.etag)
	return won && isWithin(began, purgeTimeout) && s.remove(ctx, mark) == nil
}

// isWithin also asks the wall clock, as the monotonic one stops in a suspended machine.
func isWithin(since time.Time, limit time.Duration) bool {
	return time.Since(since) < limit && time.Since(since.Round(0)) < limit
}

// sightings remembers which items were lately seen alive.
//
// MinIO accepts If-Match on a missing object, so a stale writer could bring back
// an item whose tombstone is gone. An item seen minutes ago has at least a
// tombstone, and is safe to write. Any other is read first.
type sightings struct {
	mu     sync.Mutex
	seen   map[string]time.Time
	pruned time.Time
}

func newSightings() *sightings { return &sightings{seen: map[string]time.Time{}} }

// note records an object that a request sent at the given time found or wrote.
func (s *sightings) note(found object, sent time.Time) {
	if s == nil || found.kind != live {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isWithin(s.pruned, sightingLife) {
		maps.DeleteFunc(s.seen, func(_ string, at time.Time) bool { return !isWithin(at, sightingLife) })
		s.pruned = time.Now()
	}
	s.seen[found.path] = sent
}

func (s *sightings) recent(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return isWithin(s.seen[path], sightingLife)
}
