// Package keyorder works through a list concurrently while keeping the order of
// the elements that share a key.
package keyorder

import (
	"cmp"
	"errors"
	"sync"
)

// lookAhead is how many elements per goroutine may start beyond the first
// unfinished one. It bounds the work that a stop has to complete.
const lookAhead = 8

var errAbandoned = errors.New("the handler ended its goroutine")

// Queue hands out the indexes of one list.
type Queue struct {
	length, concurrency int
	key                 func(int) string
	stop                <-chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	scanned int              // indexes below it are started or waiting
	waiting map[string][]int // has an entry while its key is being worked on
	done    []bool
	prefix  int // indexes below it are finished
	limit   int // indexes from it on are never started
	started int // one past the highest index started
	err     error
}

// New returns a queue of the indexes below length. Those with an empty key are in
// no order. Once stop is closed, only indexes below one already started are handed
// out, so that what is finished in the end has no holes.
func New(length, concurrency int, key func(int) string, stop <-chan struct{}) *Queue {
	q := &Queue{
		length: length, concurrency: min(concurrency, length), key: key, stop: stop,
		waiting: map[string][]int{}, done: make([]bool, length), limit: length,
	}
	q.changed.L = &q.mu
	return q
}

// Run calls work for each index, and advanced whenever the finished prefix has
// grown. After an error, nothing beyond the failed index starts. It returns the
// length of the finished prefix, and the first error.
func (q *Queue) Run(work, advanced func(int) error) (int, error) {
	var workers sync.WaitGroup
	for range q.concurrency {
		workers.Go(func() {
			for i, ok := q.next(); ok; i, ok = q.next() {
				q.runKey(i, work, advanced)
			}
		})
	}
	workers.Wait()
	return q.prefix, q.err
}

// runKey works on index i, and then on those that came to wait behind it.
func (q *Queue) runKey(i int, work, advanced func(int) error) {
	err := errAbandoned // unless work returns
	defer func() {
		if err != nil {
			q.fail(i, err)
		}
	}()
	for more := true; more; {
		err = errAbandoned
		if err = work(i); err != nil {
			return
		}
		if prefix, grew := q.finish(i); grew {
			if err = advanced(prefix); err != nil {
				return
			}
		}
		i, more = q.successor(i)
	}
}

// next returns the lowest index whose key is idle.
func (q *Queue) next() (int, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.open(q.scanned) {
		if q.scanned >= q.prefix+lookAhead*q.concurrency {
			q.changed.Wait()
			continue
		}
		i, key := q.scanned, q.key(q.scanned)
		q.scanned++
		if line, busy := q.waiting[key]; busy {
			q.waiting[key] = append(line, i)
			continue
		}
		if key != "" {
			q.waiting[key] = nil
		}
		q.started = i + 1
		return i, true
	}
	return 0, false
}

// successor returns the next index with i's key, or else makes the key idle.
func (q *Queue) successor(i int) (int, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	key := q.key(i)
	line := q.waiting[key]
	if len(line) == 0 || !q.open(line[0]) {
		delete(q.waiting, key)
		return i, false
	}
	q.waiting[key], q.started = line[1:], max(q.started, line[0]+1)
	return line[0], true
}

func (q *Queue) open(i int) bool {
	select {
	case <-q.stop:
		if q.limit > q.started {
			q.limit = q.started
			q.changed.Broadcast()
		}
	default:
	}
	return i < q.limit
}

func (q *Queue) finish(i int) (prefix int, grew bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.done[i], grew = true, i == q.prefix
	for q.prefix < q.length && q.done[q.prefix] {
		q.prefix++
	}
	if grew {
		q.changed.Broadcast()
	}
	return q.prefix, grew
}

func (q *Queue) fail(i int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit, q.err = min(q.limit, i), cmp.Or(q.err, err)
	q.changed.Broadcast()
}
