package sim

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
)

const (
	streamName, groupName = "orders", "billing"
	groupItem             = "/group/state"

	// Short timeouts and slow polls keep a run to a few hundred calls.
	leaseTimeout   = 2 * time.Second
	drainTimeout   = 5 * time.Second
	requestTimeout = 2 * time.Second
	pollInterval   = time.Second
	bufferBytes    = 1 << 20
	maxApps        = 4
	retention      = 24 * time.Hour
	// patience is how long recovery may take, once the faults have ended.
	patience = 90 * time.Second
)

// world is one run. Only the goroutine that plays the steps changes its lists.
type world struct {
	setting
	*recorder
	t       *testing.T
	dice    *dice
	srv     *kinesistest.Server
	store   *Store
	weather weather

	outage, flaky spell
	// unsettled lasts until the latest fault has ended.
	unsettled spell
	// background is the calls that land late, and the admin's.
	background sync.WaitGroup

	apps, everyApp []*app // those that should be running, and all there have been
	stopProducer   func()
}

// Run plays a scenario, and fails t with its schedule and log if a guarantee is broken.
func Run(t *testing.T, s Scenario) (h *History) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, s)
		h = w.play(s.steps)
		// Said within the bubble, which panics if it ends with a goroutine stuck.
		if err := h.Check(); err != nil {
			t.Errorf("%v\n%v%s", err, s, h.Log())
		}
	})
	return h
}

func newWorld(t *testing.T, s Scenario) *world {
	w := &world{setting: s.setting, recorder: newRecorder(s), t: t, dice: newDice(^s.Seed), store: NewStore()}
	w.weather.dice = w.dice
	w.srv = kinesistest.NewServer(kinesistest.Config{
		Latency: s.latency, EmptyPages: s.emptyPages, ListShardsPageSize: s.listingPage, ClockSkew: s.ahead,
	})
	t.Cleanup(w.srv.Close)
	w.srv.Intercept(w.weather.intercept)
	if s.listingPage == 0 {
		w.srv.Intercept(w.weather.replayListings)
	}
	w.must(w.srv.CreateStream(streamName, s.shards))
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) play(steps []step) *History {
	w.stopProducer = w.produce()
	time.Sleep(w.dice.upTo(2 * time.Second))
	for range w.workers {
		w.startApp()
	}
	for _, s := range steps {
		time.Sleep(s.after)
		w.note(remark(fmt.Sprint("STEP ", s)))
		w.take(s)
	}
	if len(w.apps) == 0 {
		w.startApp()
	}
	w.stopProducer()
	time.Sleep(w.unsettled.left())
	// Calls that were made in bad times may still be on their way.
	time.Sleep(w.flaky.left() + 2*leaseTimeout)
	w.survey(w.srv)
	w.awaitRecovery()
	h := w.snapshot()
	w.stopApps()
	w.checkAllReleased()
	h.facts = w.snapshot().facts
	return h
}

func (w *world) take(s step) {
	spells := map[action]*spell{
		throttle: &w.weather.throttling, hang: &w.weather.hanging, cut: &w.weather.cutting, expire: &w.weather.expiring,
		listStale: &w.weather.stale, outage: &w.outage, flake: &w.flaky,
	}
	switch s.action {
	case join:
		if len(w.apps) < maxApps {
			w.startApp()
		}
	case split, merge, resize:
		w.reshard(s)
	case reset:
		w.reset(oneOf(newDice(uint64(s.pick)), kinshard.Oldest, kinshard.Latest, kinshard.At(w.now().Add(-s.span))))
	case downtime:
		w.goDown(s)
	case rollBack:
		w.store.RollBack(time.Now().Add(-s.span))
		w.unsettled.cast(leaseTimeout) // until the workers have noticed
	case loseGroup:
		w.unsettled.cast(leaseTimeout)
		key := groupName + "/" + url.PathEscape(w.srv.StreamARN(streamName)) + groupItem
		if _, version, err := w.store.Get(context.Background(), key); err == nil {
			_ = w.store.Delete(context.Background(), key, version)
		}
	default:
		if spell := spells[s.action]; spell != nil {
			w.afflict(spell, s.span)
		} else if len(w.apps) > 0 {
			w.befall(s, w.apps[s.pick%len(w.apps)])
		}
	}
}

func (w *world) afflict(s *spell, span time.Duration) {
	s.cast(span)
	w.unsettled.cast(span)
}

func (w *world) befall(s step, a *app) {
	w.note(remark("that is " + a.name))
	switch s.action {
	case freeze:
		w.afflict(&a.frozen, s.span)
	case partition:
		w.afflict(&a.cutOff, s.span)
	case failHandlers:
		w.afflict(&a.failing, s.span)
	case dawdle:
		a.dawdles.Store(true)
	default:
		a.dead.Store(s.action == kill)
		a.stop()
		w.apps = slices.DeleteFunc(w.apps, func(other *app) bool { return other == a })
		if len(w.apps) == 0 && s.pick%4 > 0 {
			w.startApp()
		}
	}
}

func (w *world) reshard(s step) {
	var err error
	switch open := w.srv.OpenShards(streamName); {
	case s.action == resize:
		err = w.srv.Resize(streamName, 1+s.pick%4)
	case s.action == split && len(open) < 6 || len(open) == 1:
		_, _, err = w.srv.Split(streamName, open[s.pick%len(open)])
	default:
		lower := s.pick % (len(open) - 1)
		_, err = w.srv.Merge(streamName, open[lower], open[lower+1])
	}
	w.must(err)
	w.survey(w.srv)
}

func (w *world) reset(start kinshard.Start) {
	admin, err := kinshard.NewAdmin((&host{world: w, name: "admin"}).config())
	w.must(err)
	w.unsettled.cast(2 * time.Second)
	w.background.Go(func() {
		defer admin.Close()
		ctx, cancel := context.WithTimeout(context.Background(), 1500*time.Millisecond)
		defer cancel()
		w.note(remark(fmt.Sprint("the reset to ", start, " returned ", admin.Reset(ctx, start))))
	})
}

// goDown stops all workers while the stream goes on, and brings them back when
// retention has taken all that they missed, or is in the middle of it.
func (w *world) goDown(s step) {
	for _, a := range w.apps {
		a.dead.Store(w.history.Climate != Planned && s.pick%2 == 0)
	}
	w.stopApps()
	for range s.pick % 3 {
		time.Sleep(w.dice.upTo(2 * time.Second))
		w.reshard(step{action: oneOf(w.dice, split, merge, resize), pick: w.dice.intN(1000)})
	}
	time.Sleep(time.Second)
	w.stopProducer()
	w.survey(w.srv)
	time.Sleep(retention + time.Second - 2*s.span)
	w.weather.listing.Store(nil)
	w.stopProducer = w.produce()
	for range w.workers {
		w.startApp()
	}
}

func (w *world) stopApps() {
	for _, a := range w.apps {
		a.stop()
	}
	w.apps = nil
	for _, a := range w.everyApp {
		select {
		case <-a.done:
		case <-time.After(patience):
			w.breachf("%s does not stop", a.name)
		}
	}
	w.background.Wait()
}
