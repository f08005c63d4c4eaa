package kinshard

// Reason says why a reader's records ended. It is zero while they have not.
type Reason int

const (
	// ShardEnded means that the shard was split or merged, and is read to its end.
	ShardEnded Reason = iota + 1
	// HandedOver means that the shard is moving to another worker, or that the
	// group was reset. Commits still succeed.
	HandedOver
	// Stopped means that the consumer is stopping, or that the application left
	// the loop. Commits still succeed.
	Stopped
	// LeaseLost means that another worker may have the shard. Commits fail.
	LeaseLost
	// Failed means that the application or the reading gave up with an error.
	Failed
)

var reasonNames = map[Reason]string{
	0: "reading", ShardEnded: "shard ended", HandedOver: "handed over",
	Stopped: "stopped", LeaseLost: "lease lost", Failed: "failed",
}

// String returns the reason in words.
func (r Reason) String() string { return reasonNames[r] }
