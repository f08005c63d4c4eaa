package dynamodb

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/kinshard/kinshard/store"
)

// A large value is a row in the folder KEY#values, named for its version. It is
// written before the item's own row and never changed, so the swap of that one
// row decides. The value's row says which version it replaces, which lets any
// writer tell a pending value from a dead one.
const (
	maxListedBytes = 2048
	largeMark      = "+" // ends the version of a large value
)

func isLarge(version store.Version) bool { return strings.HasSuffix(string(version), largeMark) }

func valueFolder(key string) string { return key + "#values" }

func valueKey(key string, version store.Version) row {
	return row{"folder": text(valueFolder(key)), "name": text(version)}
}

// readWithValue returns an item's row, with its value wherever that is.
func (s *Store) readWithValue(ctx context.Context, key string) (row, error) {
	var lacking store.Version
	for {
		item, err := s.read(ctx, itemKey(key))
		switch {
		case err != nil:
			return nil, err
		case len(item) == 0:
			return nil, store.ErrNotFound
		case item["value"] != nil:
			return item, nil
		case item.version() == lacking:
			return nil, fmt.Errorf("%w: the value of %q is missing from table %q", store.ErrSetup, key, s.table)
		}
		large, err := s.read(ctx, valueKey(key, item.version()))
		if err != nil {
			return nil, err
		}
		if len(large) > 0 {
			return item.with(row{"value": large["value"]}), nil
		}
		lacking = item.version() // replaced and swept since the first read
	}
}

func (s *Store) putLarge(ctx context.Context, key string, value []byte, expect, version store.Version) error {
	if expect == "" {
		return s.createLarge(ctx, key, value, version)
	}
	if err := s.putValue(ctx, key, value, expect, version); err != nil {
		return err
	}
	err := s.swap(ctx, key, nil, expect, version)
	if errors.Is(err, store.ErrConflict) {
		s.deleteValue(ctx, key, version)
	}
	return err
}

// createLarge stores the value in the item's row, and then moves it out. Absence
// can return, unlike a version, so a value that waited to replace it could never
// be known to be dead. A value that fails to move is only dearer to list.
func (s *Store) createLarge(ctx context.Context, key string, value []byte, version store.Version) error {
	if err := s.swap(ctx, key, row{"value": text(value)}, "", version); err != nil {
		return err
	}
	if s.putValue(ctx, key, value, version, version) == nil {
		_ = s.swap(ctx, key, nil, version, version)
	}
	return nil
}

func (s *Store) putValue(ctx context.Context, key string, value []byte, replaces, version store.Version) error {
	item := valueKey(key, version).with(row{"value": text(value), "replaces": text(replaces)})
	_, err := s.client.PutItem(ctx, &dynamodb.PutItemInput{TableName: &s.table, Item: item})
	return err
}

// deleteValue leaves its failures to the next sweep.
func (s *Store) deleteValue(ctx context.Context, key string, version store.Version) {
	_, _ = s.client.DeleteItem(ctx, &dynamodb.DeleteItemInput{TableName: &s.table, Key: valueKey(key, version)})
}

// sweep deletes an item's dead values: those replaced, and those of writers that
// crashed. It leaves its failures to the next sweep.
func (s *Store) sweep(ctx context.Context, key string) {
	values, err := s.query(ctx, valueFolder(key), "replaces")
	if err != nil || len(values) == 0 {
		return
	}
	// Read after the query, the version is no older than any that a value names.
	// Versions never return, so a value that names another is dead for good.
	item, err := s.read(ctx, itemKey(key))
	if err != nil {
		return
	}
	for _, value := range values {
		version, replaces := store.Version(value.text("name")), store.Version(value.text("replaces"))
		if version != item.version() && replaces != item.version() {
			s.deleteValue(ctx, key, version)
		}
	}
}
