// Package sim runs the real consumer, producer and admin in a synctest bubble,
// under a seeded schedule of faults, and checks the library's guarantees on what
// happened. It also plays large fleets in simulated time.
//
// The seed fixes the scenario. Goroutine scheduling and the library's own jitter
// are not seeded, so a rare failure may need several runs of its seed.
package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// Climate is the worst that a scenario does, and so decides what is guaranteed.
type Climate string

const (
	// Planned has graceful moves only, while Kinesis misbehaves. Nothing may repeat.
	Planned Climate = "planned"
	// Faulty adds crashes, freezes, failing handlers and an unreliable way to the store.
	Faulty Climate = "faulty"
	// Lossy adds a store that loses acknowledged writes.
	Lossy Climate = "lossy"
)

type action string

const (
	join      action = "join"
	leave     action = "leave"
	split     action = "split"
	merge     action = "merge"
	resize    action = "resize"
	reset     action = "reset"
	dawdle    action = "slow handler"
	downtime  action = "down for about a day"
	throttle  action = "throttle"
	hang      action = "hang connections"
	cut       action = "cut connections"
	expire    action = "expire iterators"
	listStale action = "stale listings"

	kill         action = "kill"
	freeze       action = "freeze"
	partition    action = "cut one worker off the store"
	outage       action = "store outage"
	flake        action = "lose and delay store calls"
	failHandlers action = "fail handlers"

	rollBack  action = "roll the store back"
	loseGroup action = "lose the group item"
)

// An action that is listed twice is twice as likely.
var (
	plannedActions = []action{join, join, join, leave, leave, split, merge, resize, reset, dawdle, throttle, hang, cut, expire, listStale}
	faultyActions  = slices.Concat(plannedActions, []action{kill, kill, freeze, freeze, partition, outage, flake, flake, flake, flake, failHandlers})
	lossyActions   = slices.Concat(faultyActions, []action{rollBack, rollBack, rollBack, rollBack, loseGroup})
)

// style is how an application reads.
type style string

const (
	withCommit    style = "Commit"
	withCommitVia style = "CommitVia"
	withRun       style = "Run"
	withRunEach   style = "RunEach"
)

type step struct {
	after  time.Duration // the step before
	action action
	pick   int           // chooses among workers, shards or variants
	span   time.Duration // how long a fault lasts
}

// Scenario is a fleet, a stream and what befalls them.
type Scenario struct {
	Seed    uint64
	Climate Climate
	setting
	steps []step
}

type setting struct {
	shards, workers            int
	styles                     []style // that workers take in turn
	fanOut, latest, skipOrder  bool
	aggregate, impatient       bool // of the producer
	heavy                      bool // enough traffic for balancing by load
	batchRecords               int
	batchWait                  time.Duration
	emptyPages, listingPage    int
	latency, storeDelay, ahead time.Duration
}

// NewScenario returns the scenario of a seed.
func NewScenario(seed uint64) Scenario {
	dice := newDice(seed)
	s := Scenario{Seed: seed, Climate: oneOf(dice, Planned, Faulty, Faulty, Faulty, Lossy), setting: setting{
		shards: 1 + dice.intN(4), workers: 1 + dice.intN(3),
		fanOut: dice.oneIn(3), latest: dice.oneIn(3), skipOrder: dice.oneIn(8),
		aggregate: dice.oneIn(2), impatient: dice.oneIn(5), heavy: dice.oneIn(8),
		batchRecords: oneOf(dice, 0, 0, 2, 5), batchWait: oneOf(dice, 0, 0, 0, 1200*time.Millisecond),
		emptyPages: oneOf(dice, 0, 0, 0, 1), listingPage: oneOf(dice, 0, 0, 4),
		latency:    oneOf(dice, 2*time.Millisecond, 40*time.Millisecond),
		storeDelay: oneOf(dice, 2*time.Millisecond, 20*time.Millisecond, 100*time.Millisecond),
		ahead:      oneOf(dice, 0, 0, 90*time.Second, -2500*time.Millisecond),
		styles:     []style{withCommitVia},
	}}
	if !dice.oneIn(3) {
		for s.styles = nil; len(s.styles) < 3; {
			s.styles = append(s.styles, oneOf(dice, withCommit, withCommitVia, withRun, withRunEach))
		}
	}
	actions := map[Climate][]action{Planned: plannedActions, Faulty: faultyActions, Lossy: lossyActions}[s.Climate]
	for range 5 + dice.intN(8) {
		// Steps often come close together, so that one catches the last half done.
		after := dice.upTo(oneOf(dice, 100*time.Millisecond, time.Second, 4*time.Second))
		s.steps = append(s.steps, step{after, oneOf(dice, actions...), dice.intN(1000), dice.upTo(4 * leaseTimeout)})
	}
	if dice.oneIn(6) {
		s.steps[dice.intN(len(s.steps))].action = downtime
	}
	return s
}

// String returns the scenario with one step a line.
func (s Scenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d, %s: %+v\n", s.Seed, s.Climate, s.setting)
	for _, step := range s.steps {
		fmt.Fprintf(&text, "  after %v: %v\n", step.after, step)
	}
	return text.String()
}

func (s step) String() string { return fmt.Sprintf("%s (pick %d, span %v)", s.action, s.pick, s.span) }

func oneOf[T any](d *dice, choices ...T) T { return choices[d.intN(len(choices))] }

// dice is a seeded source that is safe for concurrent use.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed uint64) *dice {
	return &dice{source: rand.New(rand.NewPCG(seed, 0x9e3779b97f4a7c15))}
}

func (d *dice) intN(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d *dice) oneIn(n int) bool { return d.intN(n) == 0 }

// upTo returns a positive time of at most limit.
func (d *dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(1+d.intN(int(limit.Microseconds()))) * time.Microsecond
}
