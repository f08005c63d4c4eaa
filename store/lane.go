package store

import "context"

// Lane says what a call is for. A store with a limited pool of connections
// serves each lane from connections of its own, so that neither commits nor the
// application's work can cost a worker its leases. Other stores ignore it.
type Lane int

const (
	// Commits is the lane of checkpoints, and of any call that names no other.
	Commits Lane = iota
	// Leases is the lane of assignments and of taking and releasing shards. Its
	// calls may wait on a row that a frozen worker has locked.
	Leases
	// Beats is the lane of heartbeats. A worker makes one such call at a time.
	Beats
)

type laneKey struct{}

// WithLane returns a context whose store calls travel in lane.
func WithLane(ctx context.Context, lane Lane) context.Context {
	return context.WithValue(ctx, laneKey{}, lane)
}

// LaneOf returns the lane of a call made with ctx.
func LaneOf(ctx context.Context) Lane {
	lane, _ := ctx.Value(laneKey{}).(Lane)
	return lane
}
