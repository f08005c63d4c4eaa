package send

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinshard/kinshard/internal/backoff"
)

const (
	// minCallbackBacklog is how many results may always wait for their callbacks.
	minCallbackBacklog = 1 << 16
	completionsPerPage = 256
)

// callbacks queues the results that wait for their callback.
type callbacks struct {
	pages   []*completionPage
	added   int64 // since backlog was last raised
	backlog atomic.Int64
	running bool
}

type completion struct {
	done   Callback
	result Result
	serial uint64
}

type completionPage struct {
	used        int
	completions [completionsPerPage]completion
}

var completionPages = sync.Pool{New: func() any { return new(completionPage) }}

func (c *callbacks) add(done completion) {
	if len(c.pages) == 0 || c.pages[len(c.pages)-1].used == completionsPerPage {
		c.pages = append(c.pages, completionPages.Get().(*completionPage))
	}
	page := c.pages[len(c.pages)-1]
	page.completions[page.used] = done
	page.used++
	c.added++
}

func (s *Sender) startCallbacks() {
	c := &s.callbacks
	if c.added == 0 {
		return
	}
	c.backlog.Add(c.added)
	if c.added = 0; !c.running {
		c.running = true
		go s.runCallbacks()
	}
}

// runCallbacks runs them one at a time, in the order of their results.
func (s *Sender) runCallbacks() {
	c := &s.callbacks
	s.mu.Lock()
	for len(c.pages) > 0 {
		page := c.pages[0]
		c.pages[0], c.pages = nil, c.pages[1:]
		batch := page.completions[:page.used]
		s.mu.Unlock()
		for i := range batch {
			batch[i].done.Done(batch[i].result)
		}
		c.backlog.Add(-int64(len(batch)))
		s.mu.Lock()
		for i := range batch {
			s.results.retire(batch[i].serial)
		}
		clear(batch)
		page.used = 0
		completionPages.Put(page)
	}
	c.running = false
	s.mu.Unlock()
}

// yieldToCallbacks slows a sender down to the pace of its callbacks, once more
// results wait for them than the buffer holds. It pauses and does not block,
// because the sender may be a callback, or be what one is waiting for.
func (s *Sender) yieldToCallbacks(ctx context.Context) error {
	excess := s.callbacks.backlog.Load() - max(minCallbackBacklog, s.opts.MaxBufferedBytes/messageOverhead)
	if excess <= 0 {
		return nil
	}
	s.mu.Lock()
	s.warn(warnSlowCallbacks, errors.New("the callbacks given to Send are not keeping up, so Send is slowing down"))
	s.mu.Unlock()
	return backoff.Sleep(ctx, time.Duration(excess)*time.Microsecond)
}
