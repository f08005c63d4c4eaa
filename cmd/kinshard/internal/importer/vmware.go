package importer

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// readVMware leaves inOrder unset: the library waits only for a shard's first
// parent, and not even for that if it has no checkpoint.
func (s Source) readVMware(ctx context.Context, location string, into *Snapshot) (err error) {
	var leases []item
	if isRedis(location) {
		leases, err = s.goKCLLeases(ctx, location)
	} else {
		leases, err = s.scanLeases(ctx, location, "ShardID")
	}
	for _, lease := range leases {
		id := lease["ShardID"]
		switch checkpoint := lease["Checkpoint"]; checkpoint {
		case "":
		case "SHARD_END":
			into.rows[id] = finished
		default:
			into.rows[id] = s.bare(checkpoint)
		}
		into.beats["the lease of "+id] = lease["LeaseTimeout"]
		if expires, err := time.Parse(time.RFC3339Nano, lease["LeaseTimeout"]); err == nil {
			into.holds(lease["AssignedTo"], id, expires)
		}
	}
	return err
}

// goKCLLeases reads the layout of go-kcl, a fork that keeps the same fields in Redis.
func (s Source) goKCLLeases(ctx context.Context, location string) (leases []item, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	prefix := "kcl:" + s.App + ":"
	err = withRedis(location, func(client redis.UniversalClient) error {
		ids, err := client.SMembers(ctx, prefix+"shards").Result()
		if err != nil {
			return err
		}
		for _, id := range ids {
			fields, err := client.HGetAll(ctx, prefix+"shard:"+id).Result()
			if err != nil {
				return err
			}
			fields["ShardID"] = id
			leases = append(leases, fields)
		}
		return nil
	})
	if err == nil && len(leases) == 0 {
		err = fmt.Errorf("there is no set %q in Redis: give the old table's name with --app", prefix+"shards")
	}
	return leases, err
}
