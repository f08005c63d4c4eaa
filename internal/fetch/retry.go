package fetch

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinshard/kinshard/internal/backoff"
	"github.com/kinshard/kinshard/internal/stream"
)

// defaultBackoff never gives up.
func defaultBackoff(attempt int, err error) (time.Duration, bool) {
	switch stream.Classify(err) {
	case stream.Throttled, stream.InUse:
		// Both pass in about a second, however often they have happened.
		return backoff.Between(time.Second, 1500*time.Millisecond), true
	case stream.Denied, stream.Invalid:
		longest := backoff.Ceiling(attempt, 2*time.Second, 30*time.Second)
		return backoff.Between(longest/2, longest), true
	default:
		return backoff.Jittered(attempt, 200*time.Millisecond, 10*time.Second), true
	}
}

// retries counts a run of failures and reports it.
type retries struct {
	shardID  string
	policy   backoff.Policy
	hear     func(operation, shardID string, err error)
	attempts int
	failing  []string // operations
}

func (s *Source) retries(shardID string) retries {
	r := retries{shardID: shardID, policy: s.opts.Backoff, hear: s.opts.Attempt}
	if r.policy == nil {
		r.policy = defaultBackoff
	}
	return r
}

// failed returns how long to wait, or the final error if the policy gives up.
func (r *retries) failed(operation string, err error) (time.Duration, error) {
	r.attempts++
	wait, retry := r.policy(r.attempts, err)
	if !retry {
		return 0, fmt.Errorf("%s: gave up after attempt %d: %w", operation, r.attempts, err)
	}
	r.report(operation, err)
	return wait, nil
}

func (r *retries) report(operation string, err error) {
	if r.hear == nil {
		return
	}
	if !slices.Contains(r.failing, operation) {
		r.failing = append(r.failing, operation)
	}
	r.hear(operation, r.shardID, err)
}

func (r *retries) succeeded() {
	for _, operation := range r.failing {
		r.hear(operation, r.shardID, nil)
	}
	r.attempts, r.failing = 0, nil
}

// setupFault returns a *SetupError if err needs an operator and nothing has been read yet.
func (s *Source) setupFault(err error) error {
	_, refused := errors.AsType[refusal](err)
	if class := stream.Classify(err); !s.hasRead.Load() && (refused || class == stream.Denied || class == stream.Invalid) {
		return &SetupError{err}
	}
	return nil
}
