package lease

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"
)

// Format is the version of the stored format that this release reads and writes.
const Format = 1

// ErrFormat marks stored state that this release cannot read.
var ErrFormat = errors.New("unreadable state in the store")

// header begins every item.
type header struct {
	Format int `json:"format"`
	// Write makes each value unique, because an S3 ETag repeats with the content.
	Write   string `json:"write"`
	unknown unknown
}

func (h *header) head() *header { return h }

// item is a pointer to a struct that embeds header.
type item interface{ head() *header }

func encode(body item) ([]byte, error) {
	h := body.head()
	h.Format, h.Write = Format, randomID()
	return marshal(body, h.unknown)
}

func decode(key string, value []byte, body item) (err error) {
	h := body.head()
	h.unknown, err = unmarshal(value, body)
	switch {
	case h.Format > Format:
		return fmt.Errorf("%w: item %q has format %d and this release reads up to %d: upgrade kinshard", ErrFormat, key, h.Format, Format)
	case err != nil:
		return fmt.Errorf("%w: item %q: %w", ErrFormat, key, err)
	case h.Format < 1:
		return fmt.Errorf("%w: item %q has no format number", ErrFormat, key)
	}
	return nil
}

// randomID returns 60 random bits as text.
func randomID() string {
	return fmt.Sprintf("%015x", rand.Uint64()>>4)
}

// unknown holds the members of an object that a later release added. They are
// written back, so that a mixed fleet loses none of them.
type unknown map[string]json.RawMessage

func marshal[T any](known T, rest unknown) ([]byte, error) {
	value, err := json.Marshal(known)
	if err != nil || len(rest) == 0 {
		return value, err
	}
	tail, err := json.Marshal(rest)
	if err != nil {
		return nil, err
	}
	tail[0] = ','
	return append(value[:len(value)-1], tail...), nil
}

func unmarshal[T any](value []byte, known T) (rest unknown, err error) {
	if err := errors.Join(json.Unmarshal(value, known), json.Unmarshal(value, &rest)); err != nil {
		return nil, err
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(known).Elem()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(rest, name)
	}
	return rest, nil
}

// duration is stored as text such as "5s".
type duration time.Duration

func (d duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = duration(parsed)
	return err
}
