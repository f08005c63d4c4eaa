package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/internal/kpl"
	"github.com/kinshard/kinshard/internal/lease"
	"github.com/kinshard/kinshard/internal/seq"
	"github.com/kinshard/kinshard/kinesistest"
)

// History is all that happened in one run. Its times are the service's.
type History struct {
	Scenario
	began, ended time.Time
	facts        []dated
	// records is every record that the stream ever held, in the order written.
	records  []kinshard.Record
	parents  map[string][]string
	closedAt map[string]time.Time
	messages []message
}

type dated struct {
	at   time.Time
	fact fmt.Stringer
}

type recordID struct {
	shard, sequence string
	sub             int
}

func idOf(r kinshard.Record) recordID { return recordID{r.ShardID, r.Sequence, r.SubSequence} }

func (id recordID) position() seq.Position { return seq.Position{Sequence: id.sequence, Sub: id.sub} }

func (id recordID) String() string {
	return fmt.Sprintf("%s/%s.%d", short(id.shard), short(id.sequence), id.sub)
}

func short(id string) string { return id[max(0, len(id)-5):] }

// tenure is one reader's lease, as the store recorded it.
type tenure struct {
	worker, shard     string
	generation, epoch int64
}

func (t tenure) String() string {
	return fmt.Sprintf("%s on %s (generation %d, epoch %d)", t.worker, short(t.shard), t.generation, t.epoch)
}

// The facts of a history.
type (
	// remark is only for the log, and breach is a fault that the run itself saw.
	remark string
	breach string
	ready  struct{ worker string }
	heard  struct {
		worker string
		kinshard.Event
	}
	groupWritten struct {
		lease.Origin
		value []byte
	}
	shardWritten struct {
		tenure
		item lease.Shard
		// alive lists the shard's readers whose contexts had not ended.
		alive []tenure
	}
	// delivered is a handler's start, and handled its success.
	delivered struct {
		tenure
		records []kinshard.Record
	}
	handled delivered
	// applied is the effect of a transaction.
	applied delivered
	// committed is a commit that returned nil.
	committed struct {
		tenure
		through recordID
	}
)

func (r remark) String() string       { return string(r) }
func (b breach) String() string       { return "BREACH: " + string(b) }
func (r ready) String() string        { return r.worker + " is ready" }
func (g groupWritten) String() string { return "group item: " + string(g.value) }
func (d delivered) String() string    { return d.describe("gets") }
func (h handled) String() string      { return delivered(h).describe("handled") }
func (a applied) String() string      { return delivered(a).describe("applied") }
func (c committed) String() string    { return fmt.Sprint(c.tenure, " committed ", c.through) }

func (d delivered) describe(verb string) string {
	return fmt.Sprint(d.tenure, " ", verb, " ", idOf(d.records[0]), " to ", idOf(d.records[len(d.records)-1]))
}

func (h heard) String() string {
	return fmt.Sprint(h.worker, ": ", h.Kind, " ", short(h.ShardID), " ", h.Operation, " ", h.Reason, " ", h.Err)
}

func (s shardWritten) String() string {
	at := seq.Position{}
	if s.item.Checkpoint != nil {
		at = *s.item.Checkpoint
	}
	return fmt.Sprintf("%v wrote owner=%q checkpoint=%s.%d caughtUp=%s finished=%t",
		s.tenure, s.item.Owner, short(at.Sequence), at.Sub, s.item.CaughtUp.Format(clock), s.item.Finished)
}

const clock = "Jan 2 15:04:05.000"

// Log returns the facts, one a line.
func (h *History) Log() string {
	var text strings.Builder
	for _, f := range h.facts {
		fmt.Fprintln(&text, f.at.UTC().Format(clock), f.fact)
	}
	return text.String()
}

// recorder writes a history while it happens.
type recorder struct {
	mu      sync.Mutex
	history History
	known   map[recordID]bool
	// taken is the last lease that each worker took of each shard.
	taken   map[[2]string]tenure
	readers map[context.Context]tenure
}

func newRecorder(s Scenario) *recorder {
	r := &recorder{
		history: History{Scenario: s, parents: map[string][]string{}, closedAt: map[string]time.Time{}},
		known:   map[recordID]bool{}, taken: map[[2]string]tenure{}, readers: map[context.Context]tenure{},
	}
	r.history.began = r.now()
	return r
}

func (r *recorder) now() time.Time { return time.Now().Add(r.history.ahead) }

func (r *recorder) note(fact fmt.Stringer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.facts = append(r.history.facts, dated{r.now(), fact})
}

func (r *recorder) breachf(format string, args ...any) { r.note(breach(fmt.Sprintf(format, args...))) }

// witness sees each write at the moment when the store takes it.
func (r *recorder) witness(worker, key string, value []byte) {
	var err error
	switch {
	case strings.HasSuffix(key, groupItem):
		written := groupWritten{value: value}
		err = json.Unmarshal(value, &written.Origin)
		r.note(written)
	case strings.Contains(key, "/shards/"):
		var item lease.Shard
		err = json.Unmarshal(value, &item)
		held := tenure{worker, path.Base(key), item.Generation, item.Epoch}
		r.note(shardWritten{held, item, r.aliveBeside(held)})
	}
	if err != nil {
		r.breachf("unreadable item %s: %v", key, err)
	}
}

func (r *recorder) aliveBeside(held tenure) (alive []tenure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.taken[[2]string{held.worker, held.shard}] = held
	for ctx, reader := range r.readers {
		if reader.shard == held.shard && ctx.Err() == nil {
			alive = append(alive, reader)
		}
	}
	return alive
}

// tenureOf returns the lease of the reader that ctx belongs to.
func (r *recorder) tenureOf(ctx context.Context, worker, shard string) tenure {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, seen := r.readers[ctx]; !seen {
		r.readers[ctx] = r.taken[[2]string{worker, shard}]
	}
	return r.readers[ctx]
}

// survey copies what the stream holds, before retention can take it.
func (r *recorder) survey(srv *kinesistest.Server) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, shard := range srv.Shards(streamName) {
		if _, seen := r.history.parents[shard.ID]; !seen {
			r.history.parents[shard.ID] = shard.Parents
			for _, parent := range shard.Parents {
				r.history.closedAt[parent] = r.now().Truncate(time.Millisecond)
			}
		}
	}
	for _, stored := range srv.Records(streamName) {
		if id := (recordID{stored.ShardID, stored.Sequence, 0}); !r.known[id] {
			r.known[id] = true
			r.history.records = append(r.history.records, unpack(stored)...)
		}
	}
}

func unpack(stored kinesistest.Record) (records []kinshard.Record) {
	record := kinshard.Record{Data: stored.Data, Key: stored.Key, ShardID: stored.ShardID, Sequence: stored.Sequence, Arrived: stored.Arrived}
	aggregate, ok := kpl.Open(stored.Data)
	if !ok {
		return []kinshard.Record{record}
	}
	for record.SubSequence = range aggregate.Count() {
		record.Key, record.Data = aggregate.Next()
		records = append(records, record)
	}
	return records
}

// snapshot returns the history so far.
func (r *recorder) snapshot() *History {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.history
	h.ended, h.messages = r.now(), slices.Clone(h.messages)
	return &h
}
