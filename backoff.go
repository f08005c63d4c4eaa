package kinshard

import "time"

// Backoff decides what follows a failed attempt, counted from 1: how long to
// wait, and whether to try again. Returning false ends the reader or fails the
// message. It is called from many goroutines.
type Backoff func(attempt int, err error) (wait time.Duration, retry bool)
