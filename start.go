package kinshard

import (
	"time"

	"github.com/kinshard/kinshard/internal/lease"
	"github.com/kinshard/kinshard/internal/plan"
	"github.com/kinshard/kinshard/internal/stream"
)

// Start is where a new group begins to read. It is used once, to create the
// group; after that, checkpoints decide. The zero Start is [Oldest].
type Start struct {
	kind startKind
	at   time.Time
}

type startKind int

const (
	startOldest startKind = iota
	startLatest
	startAt
	startExisting
)

var (
	// Oldest starts at the oldest record that the stream retains.
	Oldest = Start{}
	// Latest starts at the moment the group is created. That moment is stored, so
	// no restart or reshard moves it.
	Latest = Start{kind: startLatest}
	// Existing never creates the group. A consumer whose group is missing stops
	// with [ErrGroupNotFound].
	Existing = Start{kind: startExisting}
)

// At starts at the first record that arrived at or after t, to the millisecond.
func At(t time.Time) Start {
	if t.Unix() <= 0 {
		return Oldest
	}
	return Start{startAt, t.Truncate(time.Millisecond).UTC()}
}

// Time returns the time given to [At], and the zero time for any other start.
func (s Start) Time() time.Time { return s.at }

// String returns "oldest", "latest", "existing" or an RFC 3339 time.
func (s Start) String() string {
	switch s.kind {
	case startLatest:
		return "latest"
	case startExisting:
		return "existing"
	case startAt:
		return s.at.Format(time.RFC3339Nano)
	default:
		return "oldest"
	}
}

// origin fixes s as the beginning of a generation.
func (s Start) origin(generation int64, info stream.Info, listing []plan.Node) lease.Origin {
	if s == Latest {
		s = At(info.Now)
	}
	return lease.Origin{
		Generation: generation, StreamCreated: info.Created, Start: s.at,
		Began: info.Now.Truncate(time.Millisecond), NewestShard: plan.Newest(listing),
	}
}
