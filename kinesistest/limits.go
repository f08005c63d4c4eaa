package kinesistest

import (
	"regexp"
	"time"
)

// The service's limits.
const (
	mib = 1 << 20

	maxOpenShards     = 10_000
	maxShardsPerPage  = 1000
	maxSequenceDigits = 129
	maxKeyCharacters  = 256
	maxPutEntries     = 500
	maxPutBytes       = 10 * mib
	maxPageRecords    = 10_000
	maxPageBytes      = 10 * mib
	maxConsumers      = 20
	maxCreating       = 5 // consumers in CREATING at once
	maxResizesPerDay  = 10

	minRecordKiB, maxRecordKiB           = 1024, 10240
	minRetentionHours, maxRetentionHours = 24, 8760

	readBytesPerSecond    = 2 * mib
	readCallsPerSecond    = 5
	writeBytesPerSecond   = mib
	writeRecordsPerSecond = 1000

	tokenLifetime = 5 * time.Minute // of iterators and paging tokens
)

// maxRequestBytes fits the largest valid PutRecords: base64 data, and keys escaped throughout.
const maxRequestBytes = 16 * mib

var validName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,128}$`)

func checkName(field, name string) error {
	if !validName.MatchString(name) {
		return refuse(codeValidation, "%s must be 1 to 128 characters of a-z A-Z 0-9 _ . -", field)
	}
	return nil
}

func checkRange(field string, value, low, high int) error {
	if value < low || value > high {
		return refuse(codeValidation, "%s must be from %d to %d, not %d", field, low, high, value)
	}
	return nil
}

// optionalInRange checks a number that a request may leave out.
func optionalInRange(field string, value *int, low, high, absent int) (int, error) {
	if value == nil {
		return absent, nil
	}
	return *value, checkRange(field, *value, low, high)
}

// A bucket is a token bucket that holds one second's allowance.
type bucket struct {
	fullAt time.Time
}

// share is how long n units take at a rate.
func share(n, perSecond int) time.Duration {
	return time.Duration(n) * time.Second / time.Duration(perSecond)
}

func (b *bucket) debt(now time.Time) time.Duration { return max(0, b.fullAt.Sub(now)) }

// admits lets a cost larger than the whole bucket into a full one, as large records need.
func (b *bucket) admits(now time.Time, cost time.Duration) bool {
	return b.debt(now)+min(cost, time.Second) <= time.Second
}

func (b *bucket) charge(now time.Time, cost time.Duration) { b.fullAt = now.Add(b.debt(now) + cost) }

func (b *bucket) takeCall(now time.Time, perSecond int) bool {
	cost := share(1, perSecond)
	if !b.admits(now, cost) {
		return false
	}
	b.charge(now, cost)
	return true
}

// rates holds a bucket for each operation.
type rates map[string]bucket

func (r rates) take(now time.Time, op string, perSecond int) error {
	b := r[op]
	if !b.takeCall(now, perSecond) {
		return refuse(codeLimitExceeded, "Rate exceeded: %s allows %d calls a second", op, perSecond)
	}
	r[op] = b
	return nil
}
