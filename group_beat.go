package kinshard

import (
	"context"
	"errors"
	"time"

	"github.com/kinshard/kinshard/internal/backoff"
	"github.com/kinshard/kinshard/internal/lease"
	"github.com/kinshard/kinshard/internal/plan"
	"github.com/kinshard/kinshard/store"
)

// beat keeps the worker a member until ctx ends, and returns its last identity.
func (w *worker) beat(ctx context.Context) *lease.Member {
	self := plan.Member{
		Name: w.cfg.WorkerName, LeaseTimeout: w.cfg.LeaseTimeout, DrainTimeout: w.cfg.DrainTimeout,
		Format: lease.Format, MaxShards: w.cfg.MaxShards,
	}
	member, watch := w.items.NewMember(self), lease.NewWatch(w.period)
	for ctx.Err() == nil {
		sent := time.Now()
		err := w.items.Attempt(ctx, "Beat", "", func() error { return w.beatOnce(ctx, member, watch, sent) })
		switch {
		case err == nil:
			w.evictUntil(ctx, sent.Add(w.period), watch, member.ID)
		case errors.Is(err, lease.ErrEvicted):
			w.endTerm()
			w.events.emit(Event{Kind: EventLeft, Err: err})
			if _, stopping := w.self(); stopping {
				return member
			}
			member = w.items.NewMember(self)
			fallthrough
		default:
			watch.Blind()
			_ = backoff.Sleep(ctx, time.Until(sent.Add(backoff.Between(w.period/4, w.period/2))))
		}
	}
	return member
}

// beatOnce extends the term only once the worker knows the current assignment,
// so that a worker which cannot learn of a move also stops reading.
func (w *worker) beatOnce(ctx context.Context, member *lease.Member, watch *lease.Watch, sent time.Time) error {
	// A call that hangs must leave time for another try within the lease. A stop does
	// not cut it short, or the member's item could be created after it has left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*w.period)
	defer cancel()
	roster, err := member.Beat(ctx)
	if err != nil {
		return err
	}
	watch.Saw(roster)

	group, ticket := w.viewWithTicket()
	if roster.Group != group.Version {
		stored, err := w.items.ReadGroup(ctx)
		if err != nil {
			return err
		}
		if stored.Exists() && stored.StreamCreated.Equal(w.info.Created) && stored.Generation >= group.Generation {
			w.publish(stored, ticket)
		}
		group = stored
	}
	// Readers end a little early, so that they are gone before anyone can evict.
	w.extendTerm(member.ID, sent.Add(w.cfg.LeaseTimeout-w.period/2))
	if group.Version != w.view().Version || !group.Exists() || !roster.Matches(group) {
		w.wakeAmender()
	}
	return nil
}

// evictUntil waits for the next beat, and meanwhile evicts members whose time is up.
func (w *worker) evictUntil(ctx context.Context, nextBeat time.Time, watch *lease.Watch, self string) {
	for time.Now().Before(nextBeat) {
		group := w.view()
		id, version, due := watch.Next(group, self)
		if id == "" || due.After(nextBeat) {
			_ = backoff.Sleep(ctx, time.Until(nextBeat))
			return
		}
		if backoff.Sleep(ctx, time.Until(due)) != nil {
			return
		}
		watch.Forget(id)
		bounded, cancel := context.WithTimeout(ctx, w.period)
		err := w.items.Evict(bounded, id, version)
		cancel()
		if err == nil {
			w.events.emit(Event{Kind: EventEvicted, Err: errors.New("no heartbeat from " + group.Members[id].Name)})
		}
		if err == nil || errors.Is(err, store.ErrConflict) {
			w.wakeAmender() // a conflict most often means that another worker was first
		}
	}
}

// extendTerm and endTerm are called by one goroutine at a time.
func (w *worker) extendTerm(member string, deadline time.Time) {
	w.mu.Lock()
	previous := w.term
	w.mu.Unlock()
	if previous != nil && previous.Extend(deadline) {
		return
	}
	if previous == nil {
		w.events.emit(Event{Kind: EventJoined})
	}
	w.update(func() { w.term = lease.NewTerm(w.life, member, deadline) })
}

func (w *worker) endTerm() {
	w.update(func() {
		if w.term != nil {
			w.term.End()
		}
		w.term = nil
	})
}
