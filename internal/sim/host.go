package sim

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinshard/kinshard/internal/backoff"
	"github.com/kinshard/kinshard/store"
)

var (
	errUnreachable = errors.New("sim: unreachable")
	errReplyLost   = errors.New("sim: the reply was lost")
)

// spell is a condition that lasts until some time.
type spell struct{ until atomic.Int64 }

func (s *spell) cast(span time.Duration) {
	s.until.Store(max(s.until.Load(), time.Now().Add(span).UnixNano()))
}

func (s *spell) left() time.Duration { return time.Until(time.Unix(0, s.until.Load())) }
func (s *spell) on() bool            { return s.left() > 0 }

// host is one process's connections to the store and to Kinesis.
type host struct {
	*world
	name string

	dead           atomic.Bool
	frozen, cutOff spell
}

// thaw waits out a freeze, whatever the caller's deadline: a stopped process
// carries on with the call that it was making. It reports whether the host lives.
func (h *host) thaw() bool {
	for h.frozen.on() {
		time.Sleep(h.frozen.left())
	}
	return !h.dead.Load()
}

// callStore runs do as the store's side of a call, or fails to.
func (h *host) callStore(ctx context.Context, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer h.thaw()
	delay := h.dice.upTo(h.storeDelay / 2)
	if !h.thaw() || h.cutOff.on() || h.outage.on() {
		if h.dice.oneIn(4) {
			delay = 2 * leaseTimeout
		}
		return errors.Join(errUnreachable, backoff.Sleep(ctx, delay))
	}
	loseReply := false
	if h.flaky.on() {
		switch h.dice.intN(10) {
		case 0:
			return errUnreachable
		case 1:
			loseReply = true
		case 2:
			delay = h.dice.upTo(2 * leaseTimeout)
		case 3:
			h.background.Go(func() { time.Sleep(h.dice.upTo(oneOf(h.dice, leaseTimeout/10, 2*leaseTimeout))); _ = do() })
			return errReplyLost
		}
	}
	// A request that has left arrives even if its caller gives up.
	arrives := time.Now().Add(delay)
	if err := backoff.Sleep(ctx, delay); err != nil {
		h.background.Go(func() { time.Sleep(time.Until(arrives)); _ = do() })
		return err
	}
	err := do()
	if gaveUp := backoff.Sleep(ctx, h.dice.upTo(h.storeDelay/2)); gaveUp != nil {
		return gaveUp
	}
	if loseReply || h.dead.Load() {
		return errReplyLost
	}
	return err
}

// ask is callStore for a call with an answer, which a caller who gave up never sees.
func ask[T any](ctx context.Context, h *host, do func() (T, error)) (answer T, err error) {
	answers := make(chan T, 1)
	err = h.callStore(ctx, func() error {
		answer, err := do()
		answers <- answer
		return err
	})
	if err == nil {
		answer = <-answers
	}
	return answer, err
}

func (h *host) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	found, err := ask(ctx, h, func() (found item, err error) {
		found.value, found.version, err = h.store.Get(ctx, key)
		return found, err
	})
	return found.value, found.version, err
}

func (h *host) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	return ask(ctx, h, func() ([]store.Entry, error) { return h.store.List(ctx, prefix) })
}

func (h *host) Delete(ctx context.Context, key string, expect store.Version) error {
	return h.callStore(ctx, func() error { return h.store.Delete(ctx, key, expect) })
}

func (h *host) Put(ctx context.Context, key string, value []byte, expect store.Version) (store.Version, error) {
	return transaction{h, func() {}}.Put(ctx, key, value, expect)
}

// transaction is a write with an effect that happens if and when the write does.
type transaction struct {
	*host
	effect func()
}

func (t transaction) Put(ctx context.Context, key string, value []byte, expect store.Version) (store.Version, error) {
	return ask(ctx, t.host, func() (store.Version, error) {
		return t.store.swap(key, value, expect, func() {
			t.effect()
			t.witness(t.name, key, value)
		})
	})
}

func (h *host) client() *kinesis.Client {
	return h.srv.Client(func(o *kinesis.Options) { o.HTTPClient = gatedClient{h, o.HTTPClient} })
}

type gatedClient struct {
	*host
	next kinesis.HTTPClient
}

func (c gatedClient) Do(request *http.Request) (*http.Response, error) {
	if !c.thaw() {
		return nil, errUnreachable
	}
	defer c.thaw()
	return c.next.Do(request)
}
