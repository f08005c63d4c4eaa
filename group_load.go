package kinshard

import (
	"context"
	"maps"
	"time"

	"github.com/kinshard/kinshard/internal/lease"
	"github.com/kinshard/kinshard/internal/plan"
)

const (
	// reportPeriod is the least time between two writes of a worker's loads.
	reportPeriod = 10 * time.Second
	// recordWeight is what a record counts for beyond its data, since handling one
	// has a cost however small it is.
	recordWeight = 100
	// pollingLag is the lag that a shard shows although it keeps up.
	pollingLag = 2 * time.Second
)

// loadSharing measures this worker's shards and reports them. On one worker of
// the group it also gathers all reports and asks the planner to level them.
type loadSharing struct {
	*worker
	meters map[*ShardReader]*meter

	member  string // whose report written is
	written lease.Report
	writeAt time.Time
	reports map[string]lease.Report
}

// meter measures traffic against the stream's time rather than the worker's.
// Otherwise a worker that falls behind would look idle, and be given more.
type meter struct {
	load    plan.Load
	samples int
	weight  int64
	reached time.Time
}

func newLoadSharing(w *worker) *loadSharing {
	return &loadSharing{worker: w, reports: map[string]lease.Report{}}
}

func (l *loadSharing) sample() {
	meters := map[*ShardReader]*meter{}
	l.mu.Lock()
	readers := l.openReaders()
	l.mu.Unlock()
	for _, r := range readers {
		m := l.meters[r]
		if m == nil {
			m = &meter{reached: r.opened}
		}
		meters[r] = m
		weight, lag := r.traffic()
		reached := time.Now()
		if lag > pollingLag {
			reached = reached.Add(-lag)
		}
		if span := reached.Sub(m.reached); span >= upkeepPeriod/2 {
			copy(m.load[:], m.load[1:])
			m.load[plan.Samples-1] = int(float64(weight-m.weight) / span.Seconds())
			m.samples++
		} else if span >= 0 {
			continue
		}
		m.weight, m.reached = weight, reached
	}
	l.meters = meters
}

func (l *loadSharing) share(ctx context.Context, self string, group *lease.Group, gather bool) error {
	if err := l.report(ctx, self, group); err != nil || !gather {
		return err
	}
	return l.gather(ctx, group)
}

func (l *loadSharing) report(ctx context.Context, self string, group *lease.Group) (err error) {
	loads := map[plan.Shard]plan.Load{}
	for r, m := range l.meters {
		if m.samples >= plan.Samples {
			loads[r.shard] = m.load
		} else if len(group.Entries[r.shard].Avoid) == 0 {
			return nil // a partial report would only delay the whole one
		}
	}
	if l.member == self && maps.Equal(loads, l.written.Loads) || time.Now().Before(l.writeAt) {
		return nil
	}
	if l.member != self {
		if l.written, err = l.items.ReadReport(ctx, self); err != nil {
			return err
		}
	}
	l.member, l.writeAt = "", time.Now().Add(reportPeriod-upkeepPeriod/100) // ticks wander a little
	l.written.Loads = loads
	if l.written, err = l.items.WriteReport(ctx, self, l.written); err == nil {
		l.member = self
	}
	return err
}

func (l *loadSharing) gather(ctx context.Context, group *lease.Group) error {
	versions, err := l.items.ListReports(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(l.reports, func(member string, known lease.Report) bool { return versions[member] != known.Version })
	loads, news := map[plan.Shard]plan.Load{}, false
	for member, version := range versions {
		if _, admitted := group.Members[member]; !admitted {
			if err := l.items.DeleteReport(ctx, member, version); err != nil {
				return err
			}
			continue
		}
		if _, known := l.reports[member]; !known {
			report, err := l.items.ReadReport(ctx, member)
			if err != nil {
				return err
			}
			l.reports[member], news = report, true
		}
		for shard, load := range l.reports[member].Loads {
			if group.Entries[shard].Assignee == member {
				loads[shard] = load
			}
		}
	}
	if levelled := group.Group.Clone(); news {
		if levelled.Level(loads); !levelled.Equal(group.Group) {
			l.propose(func(d *draft) { d.Level(loads) })
		}
	}
	return nil
}
