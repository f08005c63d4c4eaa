package storetest

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kinshard/kinshard/store"
)

// flat is a store that lists by plain prefix. It is right until given a fault.
type flat struct {
	fault  string
	mu     sync.Mutex
	items  map[string]flatItem
	writes int
}

type flatItem struct {
	key     string
	value   []byte
	version store.Version
	count   int
}

func newFlat(fault string) *flat { return &flat{fault: fault, items: map[string]flatItem{}} }

func (s *flat) slot(ctx context.Context, key string) string {
	switch s.fault {
	case "ignores case":
		return strings.ToLower(key)
	case "ignores trailing spaces":
		return strings.TrimRight(key, " ")
	case "cleans paths":
		return path.Clean(key)
	case "cuts long keys":
		return key[:min(len(key), store.MaxKeyBytes-1)]
	case "keeps lanes apart":
		return fmt.Sprint(key, store.LaneOf(ctx))
	}
	return key
}

func (s *flat) enter(ctx context.Context) error {
	s.mu.Lock()
	if s.fault == "ignores contexts" {
		return nil
	}
	return ctx.Err()
}

// pauseIf lets other writers in between a check and its write.
func (s *flat) pauseIf(fault string) {
	if s.fault == fault {
		s.mu.Unlock()
		time.Sleep(time.Millisecond)
		s.mu.Lock()
	}
}

func (s *flat) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	defer s.mu.Unlock()
	if err := s.enter(ctx); err != nil {
		return nil, "", err
	}
	item, ok := s.items[s.slot(ctx, key)]
	if !ok {
		return nil, "", store.ErrNotFound
	}
	if s.fault == "shares values" {
		return item.value, item.version, nil
	}
	return bytes.Clone(item.value), item.version, nil
}

func (s *flat) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer s.mu.Unlock()
	if err := s.enter(ctx); err != nil {
		return nil, err
	}
	pattern := regexp.QuoteMeta(prefix)
	switch s.fault {
	case "lists by pattern":
		pattern = strings.ReplaceAll(pattern, "_", ".")
	case "lists siblings":
		pattern = strings.TrimSuffix(pattern, "/")
	}
	matches := regexp.MustCompile("^" + pattern).MatchString
	for _, item := range s.items {
		if matches(item.key) {
			entries = append(entries, store.Entry{Key: item.key, Version: item.version})
		}
	}
	if s.fault == "lists one page" {
		entries = entries[:min(len(entries), 1000)]
	}
	return entries, nil
}

func (s *flat) Put(ctx context.Context, key string, value []byte, expect store.Version) (store.Version, error) {
	defer s.mu.Unlock()
	if err := s.enter(ctx); err != nil {
		return "", err
	}
	old, exists := s.items[s.slot(ctx, key)]
	if old.version != expect && (exists || s.fault != "swaps missing items") {
		return "", store.ErrConflict
	}
	if exists {
		s.pauseIf("swaps in two steps")
	} else {
		s.pauseIf("creates in two steps")
	}
	s.writes++
	item := flatItem{key, bytes.Clone(value), store.Version(fmt.Sprint(s.writes)), old.count + 1}
	switch s.fault {
	case "counts versions per item":
		item.version = store.Version(fmt.Sprint(item.count))
	case "hashes content for versions":
		item.version = store.Version(fmt.Sprintf("%x", md5.Sum(value)))
	case "cuts long values":
		item.value = item.value[:min(len(value), 65535)]
	case "reformats values":
		item.value, _ = json.Marshal(json.RawMessage(value))
	}
	s.items[s.slot(ctx, key)] = item
	return item.version, nil
}

func (s *flat) Delete(ctx context.Context, key string, expect store.Version) error {
	defer s.mu.Unlock()
	if err := s.enter(ctx); err != nil {
		return err
	}
	old, exists := s.items[s.slot(ctx, key)]
	if !exists || (old.version != expect && s.fault != "deletes any version") {
		return store.ErrConflict
	}
	s.pauseIf("deletes in two steps")
	delete(s.items, s.slot(ctx, key))
	return nil
}

// verdict records a check's failure without failing the test.
type verdict struct {
	testing.TB
	failed bool
}

func (v *verdict) Fatalf(string, ...any) {
	v.failed = true
	runtime.Goexit()
}

func TestStoreThatListsByPlainPrefixPasses(t *testing.T) {
	shared := newFlat("")
	Run(t, func(*testing.T) store.Store { return shared })
}

func TestBrokenStoresAreCaught(t *testing.T) {
	for fault, catcher := range map[string]string{
		"ignores case":                "SimilarNamesStayApart",
		"ignores trailing spaces":     "SimilarNamesStayApart",
		"cleans paths":                "SimilarFoldersStayApart",
		"lists by pattern":            "SimilarFoldersStayApart",
		"lists siblings":              "SimilarFoldersStayApart",
		"cuts long keys":              "LongestKeys",
		"lists one page":              "LongListing",
		"keeps lanes apart":           "LanesShareItems",
		"ignores contexts":            "Cancellation",
		"shares values":               "ValuesAreNotShared",
		"cuts long values":            "ValuesComeBackExactly",
		"reformats values":            "ValuesComeBackExactly",
		"swaps missing items":         "DeletedItemConflicts",
		"deletes any version":         "StaleVersionsConflict",
		"counts versions per item":    "VersionsNeverRepeat",
		"hashes content for versions": "VersionsNeverRepeat",
		"swaps in two steps":          "ContendedSwaps",
		"creates in two steps":        "CreateRace",
		"deletes in two steps":        "DeleteRacesSwap",
	} {
		t.Run(fault, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				found := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == catcher })]
				v := &verdict{TB: t}
				var running sync.WaitGroup
				running.Go(func() { found.run(newHarness(v, newFlat(fault))) })
				running.Wait()
				if !v.failed {
					t.Errorf("%s passed a store that %s", catcher, fault)
				}
			})
		})
	}
}
