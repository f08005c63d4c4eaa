package metrics

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// scopes holds all of a registry's consumers, or all of its producers.
type scopes[S any] struct {
	table *table[S]
	all   []*scope[S]
}

// scope holds the clients whose labels are the same.
type scope[S any] struct {
	table  *table[S]
	labels []string
	tally  *tally
	since  time.Time // zero until a client is added
	live   []func() S
	// ended has, for each row, the total of the clients that were let go.
	ended []float64
}

func (ss *scopes[S]) find(labels []string) *scope[S] {
	for _, s := range ss.all {
		if slices.Equal(s.labels, labels) {
			return s
		}
	}
	s := &scope[S]{table: ss.table, labels: labels, tally: newTally(), ended: make([]float64, len(ss.table.rows))}
	ss.all = append(ss.all, s)
	return s
}

func (ss *scopes[S]) snapshot(level Level) (families []Family) {
	stats := make([][]S, len(ss.all))
	for i, s := range ss.all {
		stats[i] = s.poll()
	}
	for index, r := range ss.table.rows {
		if r.level > level {
			continue
		}
		family := Family{Metric: ss.table.describe(r)}
		for i, s := range ss.all {
			if s.since.IsZero() {
				continue
			}
			for _, series := range s.series(index, stats[i]) {
				series.Labels = slices.Concat(s.labels, series.Labels)
				series.Since = cmp.Or(series.Since, s.since)
				family.Series = append(family.Series, series)
			}
		}
		families = append(families, family)
	}
	return families
}

func (s *scope[S]) add(stats func() S) {
	s.poll() // so that a registry which nobody reads does not grow
	s.live = append(s.live, stats)
	s.since = cmp.Or(s.since, time.Now())
}

// poll returns the stats of the live clients, and lets go of those that ended.
func (s *scope[S]) poll() (live []S) {
	s.live = slices.DeleteFunc(s.live, func(read func() S) bool {
		stats := read()
		if !s.table.ended(stats) {
			live = append(live, stats)
			return false
		}
		for i, r := range s.table.rows {
			if r.kind == Counter && r.stat != nil {
				s.ended[i] += r.stat(stats)
			}
		}
		return true
	})
	return live
}

func (s *scope[S]) series(index int, live []S) []Series {
	r := s.table.rows[index]
	switch {
	case r.events != nil:
		return s.tally.read(r.events)
	case r.shard != nil:
		return s.shardSeries(r, live)
	case r.kind == Gauge && len(live) == 0:
		return nil
	}
	value := s.ended[index]
	for _, stats := range live {
		value = r.merge(value, r.stat(stats))
	}
	return []Series{{Value: value}}
}

func (s *scope[S]) shardSeries(r row[S], live []S) (series []Series) {
	// Consumers without a group all hold the same shards.
	values := map[string]float64{}
	for _, stats := range live {
		for _, shard := range s.table.shards(stats) {
			values[shard.ShardID] = r.merge(values[shard.ShardID], r.shard(shard))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(values)) {
		series = append(series, Series{Labels: []string{id}, Since: s.tally.leasedAt(id), Value: values[id]})
	}
	return series
}
