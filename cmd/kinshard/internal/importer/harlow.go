package importer

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
)

// harlowFlushWait covers the minute between flushes of the SQL and DynamoDB stores.
const harlowFlushWait = 65 * time.Second

func (s Source) readHarlow(ctx context.Context, location string, into *Snapshot) error {
	namespace := s.App + "-" + s.Stream
	var sequences map[string]string // by shard
	var err error
	into.Wait = harlowFlushWait
	bounded, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	switch scheme, _, _ := strings.Cut(location, "://"); {
	case isRedis(location):
		namespace, into.Wait = s.App+":checkpoint:"+s.Stream+":", renewalWait
		sequences, err = redisStrings(bounded, location, namespace)
	case scheme == "postgres" || scheme == "postgresql":
		sequences, err = harlowPostgres(bounded, location, namespace)
	case scheme == "mysql":
		sequences, err = harlowMySQL(bounded, location, namespace)
	default:
		var items []item
		items, err = s.queryNamespace(ctx, location, namespace)
		sequences = map[string]string{}
		for _, it := range items {
			sequences[it["shard_id"]] = it["sequence_number"]
		}
	}
	if err != nil {
		return err
	}
	// A parent with a checkpoint resumes from it, even if a child has one too: that
	// costs nothing if it was finished, and older versions did not wait for parents.
	for id, sequence := range sequences {
		if sequence != "" {
			into.rows[id] = s.bare(sequence)
		}
	}
	if len(into.rows) == 0 {
		return fmt.Errorf("the source has no checkpoint under %q: give the old application's name with --app", namespace)
	}
	if s.HarlowLeases == "" {
		into.inOrder = true
		return nil
	}
	return s.readHarlowLeases(ctx, into)
}

// readHarlowLeases adds what a consumer group knows: who is alive, and which shards are complete.
func (s Source) readHarlowLeases(ctx context.Context, into *Snapshot) error {
	namespace := cmp.Or(s.HarlowGroup, s.App) + "#" + s.Stream
	items, err := s.queryNamespace(ctx, s.HarlowLeases, namespace)
	if err != nil {
		return err
	}
	if len(items) == 0 {
		return fmt.Errorf("the lease table has nothing under %q: give the old group's name with --harlow-group", namespace)
	}
	into.Wait = renewalWait
	for _, it := range items {
		into.beats[it["shard_id"]] = it["lease_expires_at"] + it["worker_expires_at"]
		switch id, isLease := strings.CutPrefix(it["shard_id"], "LEASE#"); {
		case !isLease:
			into.holds(it["worker_id"], "its place as a worker", time.UnixMilli(it.number("worker_expires_at")))
		case it["completed"] == "true":
			into.rows[id] = finished
		default:
			into.holds(it["lease_owner"], id, time.UnixMilli(it.number("lease_expires_at")))
		}
	}
	return nil
}
