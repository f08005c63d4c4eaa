package kinshard

import (
	"time"

	"github.com/kinshard/kinshard/internal/lease"
	"github.com/kinshard/kinshard/internal/seq"
)

// Checkpoint is how far a group has got in one shard.
type Checkpoint struct {
	ShardID string
	// Sequence is the last record that is handled. If it is empty, reading begins at
	// Time, or at the oldest record if that is zero too.
	Sequence string
	// SubSequence is the last handled sub-record of Sequence, unless Whole says that
	// all of them are.
	SubSequence int
	Whole       bool
	// Finished means that the shard is closed and handled to its end.
	Finished bool
	// Time is when Sequence arrived, if that is known.
	Time time.Time
}

func checkpointOf(shardID string, origin lease.Origin, item lease.Shard) Checkpoint {
	position := origin.Position(item)
	return Checkpoint{shardID, position.Sequence, position.Sub, position.Whole, item.Finished, position.Time}
}

func (c Checkpoint) position() seq.Position {
	return seq.Position{Sequence: c.Sequence, Sub: c.SubSequence, Whole: c.Whole, Time: c.Time.Truncate(time.Millisecond).UTC()}
}
