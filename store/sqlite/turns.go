package sqlite

import (
	"context"
	"time"

	"github.com/kinshard/kinshard/internal/backoff"
	"github.com/kinshard/kinshard/internal/sqlstore"
	"github.com/kinshard/kinshard/store"
)

// SQLite keeps no queue for its write lock, so a steady flow of commits would
// starve every heartbeat, in this process and in others. Two rules prevent that:
// commits leave gaps, and heartbeats look for a gap more often than commits do.

const (
	longestRun = 100 * time.Millisecond // of commits without a gap
	longestGap = 50 * time.Millisecond
	runPerGap  = 25
)

func lockPause(lane store.Lane, n int) time.Duration {
	switch lane {
	case store.Beats:
		return time.Millisecond
	case store.Leases:
		return 2 * time.Millisecond
	}
	// The first looks come soon, since a heartbeat holds the lock only briefly.
	return backoff.Jittered(n, time.Millisecond, 50*time.Millisecond)
}

// commitGate admits one commit at a time, and leaves the gaps.
type commitGate struct {
	turn     sqlstore.Slots // guards the rest
	runStart time.Time
	left     time.Time
}

func (g *commitGate) Enter(ctx context.Context) error {
	if err := g.turn.Enter(ctx); err != nil {
		return err
	}
	run := g.left.Sub(g.runStart)
	gap := min(max(run, longestRun)/runPerGap, longestGap)
	if rest := gap - time.Since(g.left); rest <= 0 || run >= longestRun {
		time.Sleep(rest)
		g.runStart = time.Now()
	}
	return nil
}

func (g *commitGate) Leave() {
	g.left = time.Now()
	g.turn.Leave()
}
