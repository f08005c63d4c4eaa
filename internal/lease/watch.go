package lease

import (
	"time"

	"github.com/kinshard/kinshard/store"
)

// Watch measures how long each member has gone without a beat, on the watcher's
// monotonic clock and only while the watcher can reach the store.
type Watch struct {
	longestGap time.Duration
	last       time.Time // of the latest roster; zero after a failure
	silences   map[string]silence
}

type silence struct {
	version store.Version
	length  time.Duration
}

// NewWatch returns a watch that expects a roster every period.
func NewWatch(period time.Duration) *Watch {
	// A longer gap means that the store or the watcher stood still.
	return &Watch{longestGap: period * 3 / 2}
}

// Saw takes in a roster that has just arrived.
func (w *Watch) Saw(roster Roster) {
	now := time.Now()
	var gap time.Duration
	if !w.last.IsZero() {
		gap = min(now.Sub(w.last), w.longestGap)
	}
	silences := make(map[string]silence, len(roster.Members))
	for id, version := range roster.Members {
		silences[id] = silence{version: version}
		if before := w.silences[id]; before.version == version {
			silences[id] = silence{version, before.length + gap}
		}
	}
	w.last, w.silences = now, silences
}

// Blind stops the count until the next roster, so that an outage evicts nobody.
func (w *Watch) Blind() { w.last = time.Time{} }

// Next returns the member of g whose timeout runs out first, the version to
// evict it at, and when. It returns an empty id if there is none besides self.
func (w *Watch) Next(g *Group, self string) (id string, version store.Version, due time.Time) {
	if w.last.IsZero() {
		return "", "", due
	}
	for other, silent := range w.silences {
		member, admitted := g.Members[other]
		if at := w.last.Add(member.LeaseTimeout - silent.length); admitted && other != self && (id == "" || at.Before(due)) {
			id, version, due = other, silent.version, at
		}
	}
	return id, version, due
}

// Forget drops a member until the next roster.
func (w *Watch) Forget(id string) { delete(w.silences, id) }
