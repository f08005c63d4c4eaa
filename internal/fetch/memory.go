package fetch

import "sync/atomic"

// ownBytes is what each reader may hold without the pool, so that no shard ever
// waits for another's memory.
const ownBytes = 128 << 10

type pool struct {
	free atomic.Int64
	held atomic.Int64 // by all accounts, from the pool or not
}

// take removes between least and most bytes, as many as it can, or else none.
func (p *pool) take(least, most int) (taken int, ok bool) {
	for {
		free := p.free.Load()
		n := min(int64(max(most, 0)), free)
		if n < int64(least) {
			return 0, false
		}
		if n == 0 || p.free.CompareAndSwap(free, free-n) {
			return int(n), true
		}
	}
}

// An account is one reader's memory. Its owner serialises the calls.
type account struct {
	pool     *pool
	held     int // by records
	reserved int // for a call in flight
	borrowed int
}

// room is negative while a record or an event larger than the allowance is held.
func (a *account) room() int { return ownBytes + a.borrowed - a.held - a.reserved }

// makeRoom borrows for between least and most more bytes, and returns how many.
func (a *account) makeRoom(least, most int) (n int, ok bool) {
	taken, ok := a.pool.take(least-a.room(), most-a.room())
	a.borrowed += taken
	return min(a.room(), most), ok
}

// add changes what is held, and borrows or repays to match as far as the pool allows.
func (a *account) add(n int) {
	a.held += n
	a.pool.held.Add(int64(n))
	if room := a.room(); room < 0 {
		taken, _ := a.pool.take(0, -room)
		a.borrowed += taken
	} else if spare := min(room, a.borrowed); spare > 0 {
		a.borrowed -= spare
		a.pool.free.Add(int64(spare))
	}
}
