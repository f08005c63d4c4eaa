package sim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/internal/lease"
)

// Check returns the guarantees that the history breaks.
func (h *History) Check() error {
	r := replay(h)
	if err := r.outstanding(); err != nil {
		r.breaches = append(r.breaches, err)
	}
	r.checkGaps()
	r.checkProducer()
	return errors.Join(r.breaches[:min(len(r.breaches), 5)]...)
}

// referee goes through a history in order. It knows the stream and what the
// store took, and nothing of the workers' state.
type referee struct {
	*History
	now      time.Time
	breaches []error

	index       map[recordID]int // into records
	items       map[string]lease.Shard
	generations map[int64]*generation
	current     *generation
	// latestStart is the latest of all the starts that the group has had.
	latestStart time.Time
	everHandled map[recordID]bool
	gaps        map[string]bool
}

// generation is the progress made since one reset.
type generation struct {
	lease.Origin
	items            map[string]lease.Shard
	handled, applied map[recordID]bool
}

func replay(h *History) *referee {
	r := &referee{
		History: h, index: map[recordID]int{}, items: map[string]lease.Shard{}, generations: map[int64]*generation{},
		everHandled: map[recordID]bool{}, gaps: map[string]bool{},
	}
	r.current = r.generation(0)
	for i, record := range h.records {
		r.index[idOf(record)] = i
	}
	for _, f := range h.facts {
		r.now = f.at
		switch fact := f.fact.(type) {
		case breach:
			r.failf("%s", string(fact))
		case heard:
			r.heard(fact)
		case ready:
			r.ready()
		case groupWritten:
			r.groupWritten(fact)
		case shardWritten:
			r.shardWritten(fact)
		case delivered:
			r.delivered(fact)
		case handled:
			r.handled(fact)
		case applied:
			r.applied(fact)
		case committed:
			r.committed(fact)
		}
	}
	r.now = h.ended
	return r
}

func (r *referee) failf(format string, args ...any) {
	r.breaches = append(r.breaches, fmt.Errorf("%s: %s", r.now.UTC().Format(clock), fmt.Sprintf(format, args...)))
}

// require checks a guarantee that rests on a store which keeps its writes.
func (r *referee) require(kept bool, format string, args ...any) {
	if !kept && r.Climate != Lossy {
		r.failf(format, args...)
	}
}

func (r *referee) generation(number int64) *generation {
	if r.generations[number] == nil {
		r.generations[number] = &generation{items: map[string]lease.Shard{}, handled: map[recordID]bool{}, applied: map[recordID]bool{}}
	}
	return r.generations[number]
}

func (r *referee) expired(t time.Time) bool { return t.Before(r.now.Add(-retention)) }

// owes reports whether a generation has yet to handle a record that can still be read.
func (r *referee) owes(g *generation, record kinshard.Record) bool {
	return !g.handled[idOf(record)] && !record.Arrived.Before(g.Start) && !r.expired(record.Arrived)
}

// descends reports whether shard is ancestor, or comes from it.
func (r *referee) descends(shard, ancestor string) bool {
	return shard == ancestor || shard > ancestor && slices.ContainsFunc(r.parents[shard], func(parent string) bool { return r.descends(parent, ancestor) })
}

func (r *referee) heard(event heard) {
	switch {
	case event.Kind == kinshard.EventGap:
		r.gaps[event.ShardID] = true
		r.require(r.now.Sub(r.began) > retention-time.Minute, "false alarm: a gap in %s before anything could expire", event.ShardID)
	case r.Climate == Planned && (event.Kind == kinshard.EventEvicted || event.Reason == kinshard.LeaseLost):
		r.failf("a lease was lost with no fault: %v", event)
	}
}

func (r *referee) ready() {
	if first := r.generation(1); r.latest {
		r.require(first.Generation == 1 && !first.Start.After(r.now), "Latest lies after Ready: %v", first.Start)
	}
}

func (r *referee) groupWritten(written groupWritten) {
	g := r.generation(written.Generation)
	r.require(g.Generation == 0 || g.Origin == written.Origin, "the start moved from %+v to %+v", g.Origin, written.Origin)
	r.require(written.Generation >= r.current.Generation, "the generation went back to %d", written.Generation)
	g.Origin, r.current = written.Origin, g
	if g.Start.After(r.latestStart) {
		r.latestStart = g.Start
	}
}

func (r *referee) shardWritten(written shardWritten) {
	g, item, before := r.generation(written.generation), written.item, r.items[written.shard]
	r.items[written.shard], g.items[written.shard] = item, item
	r.require(item.Epoch >= before.Epoch && item.Generation >= before.Generation, "an older reader overwrote the item: %v", written)
	if item.Epoch != before.Epoch || item.Owner != before.Owner {
		r.require(len(written.alive) == 0, "two readers: the lease moved from under %v: %v", written.alive, written)
	}
	before = before.In(item.Generation)
	r.require((before.Checkpoint == nil || item.Covers(*before.Checkpoint)) && (item.Finished || !before.Finished), "the checkpoint went back: %v", written)

	for _, parent := range r.parents[written.shard] {
		r.require(r.skipOrder || item.Owner == "" || g.items[parent].Finished || r.expired(r.closedAt[parent]),
			"a child began before its parent %s was finished: %v", parent, written)
	}
	for _, record := range r.records {
		if record.ShardID == written.shard && r.owes(g, record) && (item.Finished || item.Covers(idOf(record).position())) {
			r.require(false, "skipped %v, which was not handled: %v", idOf(record), written)
		}
	}
}

func (r *referee) delivered(got delivered) {
	g := r.generation(got.generation)
	r.require(r.items[got.shard].Epoch == got.epoch, "a batch came after the lease: %v", got)
	for _, record := range got.records {
		i, exists := r.index[idOf(record)]
		if !exists || !bytes.Equal(record.Data, r.records[i].Data) || record.Key != r.records[i].Key || cap(record.Data) != len(record.Data) {
			r.failf("%v is not what the stream holds", idOf(record))
		}
		r.require(!record.Arrived.Before(g.Start), "%v is from before the start", idOf(record))
		r.require(!g.items[got.shard].Covers(idOf(record).position()), "%v was delivered after its commit", idOf(record))
	}
}

func (r *referee) handled(got handled) {
	g := r.generation(got.generation)
	for _, record := range got.records {
		id := idOf(record)
		r.require(!g.handled[id] || r.Climate != Planned, "a planned move repeated %v", id)
		for _, earlier := range r.records[:r.index[id]] {
			if earlier.Key == record.Key && r.owes(g, earlier) &&
				(earlier.ShardID == id.shard || !r.skipOrder && r.descends(id.shard, earlier.ShardID)) {
				r.require(false, "out of order: %v came before %v", id, idOf(earlier))
			}
		}
		g.handled[id], r.everHandled[id] = true, true
	}
}

func (r *referee) applied(effect applied) {
	g := r.generation(effect.generation)
	for _, record := range effect.records {
		r.require(!g.applied[idOf(record)], "the effect of %v was repeated", idOf(record))
		g.applied[idOf(record)] = true
	}
}

func (r *referee) committed(commit committed) {
	r.require(r.generation(commit.generation).items[commit.shard].Covers(commit.through.position()), "the store lacks a commit that succeeded: %v", commit)
}

// outstanding names a record that the group should have committed by now.
func (r *referee) outstanding() error {
	g, exactlyOnce := r.current, !slices.ContainsFunc(r.styles, func(s style) bool { return s != withCommitVia })
	for _, record := range r.records {
		switch id := idOf(record); {
		case r.expired(record.Arrived) || record.Arrived.Before(g.Start):
		case r.Climate == Lossy:
			// Which start holds is lost with the group item.
			if !r.everHandled[id] && !record.Arrived.Before(r.latestStart) {
				return fmt.Errorf("%v was never handled", id)
			}
		case !g.handled[id] || !g.items[id.shard].Covers(id.position()):
			return fmt.Errorf("%v was never handled and committed", id)
		case exactlyOnce && !g.applied[id]:
			return fmt.Errorf("the effect of %v is missing", id)
		}
	}
	return nil
}

// checkGaps requires a report for each record that came after the group began and
// that retention took. One for an ancestor covers the shards that expired with it.
func (r *referee) checkGaps() {
	g := r.current
	for _, record := range r.records {
		if g.handled[idOf(record)] || !r.expired(record.Arrived) || record.Arrived.Before(g.Start) || record.Arrived.Before(g.Began) {
			continue
		}
		reported := false
		for shard := range r.gaps {
			reported = reported || r.descends(record.ShardID, shard)
		}
		r.require(reported, "retention took %v, which arrived at %s, in silence", idOf(record), record.Arrived.UTC().Format(clock))
	}
}

func (r *referee) checkProducer() {
	first := map[string]int{} // where each message first stands in the stream, from 1
	for i, record := range slices.Backward(r.records) {
		first[string(record.Data)] = i + 1
	}
	latest := map[string]int{}
	for serial, m := range r.messages {
		if len(m.results) != 1 {
			r.failf("message %d has %d results", serial, len(m.results))
			continue
		}
		result, place := m.results[0], first[string(m.Data)]
		i, exists := r.index[recordID{result.ShardID, result.Sequence, result.SubSequence}]
		switch {
		case result.Err != nil && place > 0 && !result.MaybeStored:
			r.failf("message %d is stored, though it surely failed: %v", serial, result.Err)
		case result.Err != nil:
		case !exists || !bytes.Equal(r.records[i].Data, m.Data):
			r.failf("message %d is not where its result says", serial)
		case place < latest[m.Key]:
			r.failf("message %d was stored ahead of an earlier one of its key", serial)
		default:
			latest[m.Key] = place
		}
	}
}
