package kinesistest

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"
)

const (
	maxListLimit   = 10_000 // what a listing may ask for
	maxItemsListed = 100    // what it gets, unless it is ListShards
)

type streamSummary struct {
	StreamName, StreamARN, StreamStatus string
	StreamModeDetails                   streamModeDetails
	StreamCreationTimestamp             timestamp
}

func (st *stream) summary(now time.Time) streamSummary {
	return streamSummary{st.name, st.arn(), statusAt(now, st.activeAt), streamModeDetails{st.mode()}, timestampOf(st.created)}
}

type streamDetails struct {
	streamSummary
	RetentionPeriodHours int
	EncryptionType       string
	EnhancedMonitoring   [1]struct{ ShardLevelMetrics [0]string }
}

func (st *stream) details(now time.Time) streamDetails {
	return streamDetails{streamSummary: st.summary(now), RetentionPeriodHours: st.retentionHours, EncryptionType: "NONE"}
}

func (in invocation) describeStreamSummary() (reply, error) {
	type description struct {
		streamDetails
		OpenShardCount, ConsumerCount, MaxRecordSizeInKiB int
		RecordDistributionStrategy                        string `json:",omitempty"`
	}
	st := in.stream
	d := description{st.details(in.now), len(st.open), len(st.consumers), st.maxRecordKiB, ""}
	if st.onDemand {
		d.RecordDistributionStrategy = st.distribution()
	}
	return struct{ StreamDescriptionSummary description }{d}, nil
}

func (in invocation) describeStream() (reply, error) {
	type description struct {
		streamDetails
		Shards        []listedShard
		HasMoreShards bool
	}
	limit, err := optionalInRange("Limit", in.Limit, 1, maxListLimit, maxItemsListed)
	if err != nil {
		return nil, err
	}
	shards, more := in.stream.list(in.now, in.ExclusiveStartShardID, min(limit, maxItemsListed), everyShard)
	return struct{ StreamDescription description }{description{in.stream.details(in.now), shards, more}}, nil
}

func (in invocation) listStreams() (reply, error) {
	limit, err := optionalInRange("Limit", in.Limit, 1, maxListLimit, maxItemsListed)
	if err != nil {
		return nil, err
	}
	out := struct {
		StreamNames     []string
		StreamSummaries []streamSummary
		HasMoreStreams  bool
		NextToken       string `json:",omitempty"`
	}{StreamNames: []string{}, StreamSummaries: []streamSummary{}}
	after := cmp.Or(in.token.item, in.ExclusiveStartStreamName)
	for _, name := range slices.Sorted(maps.Keys(in.server.streams)) {
		if name <= after {
			continue
		}
		if len(out.StreamNames) == min(limit, maxItemsListed) {
			out.HasMoreStreams = true
			out.NextToken = token{op: in.call.Op, item: after, issued: in.now.UnixMilli()}.String()
			break
		}
		out.StreamNames = append(out.StreamNames, name)
		out.StreamSummaries = append(out.StreamSummaries, in.server.streams[name].summary(in.now))
		after = name
	}
	return out, nil
}

type shardFilter struct {
	Type, ShardID string
	Timestamp     *timestamp
}

const filterDefault, filterAfterShard = "FROM_TRIM_HORIZON", "AFTER_SHARD_ID"

func everyShard(*shard) bool { return true }

func (f shardFilter) predicate(st *stream, now time.Time) (func(*shard) bool, error) {
	openAt := func(t time.Time) func(*shard) bool {
		// Before the stream has a horizon of its own, its first shards are the ones there.
		if horizon := st.horizon(now); t.Before(horizon) {
			t = horizon
		}
		return func(sh *shard) bool {
			return (sh.parents == nil || !sh.opened.After(t)) && (!sh.closed() || !sh.closedAt.Before(t))
		}
	}
	switch {
	case f.Type == filterDefault, f.Type == filterAfterShard && f.ShardID != "":
		return everyShard, nil
	case f.Type == "AT_LATEST":
		return func(sh *shard) bool { return !sh.closed() }, nil
	case f.Type == "AT_TRIM_HORIZON":
		return openAt(time.Time{}), nil
	case f.Type == "AT_TIMESTAMP" && f.Timestamp != nil:
		return openAt(f.Timestamp.time()), nil
	case f.Type == "FROM_TIMESTAMP" && f.Timestamp != nil:
		return func(sh *shard) bool { return !sh.closed() || !sh.closedAt.Before(f.Timestamp.time()) }, nil
	}
	return nil, refuse(codeInvalidArgument, "ShardFilter needs a known Type, and the ShardId or Timestamp that goes with it")
}

func (in invocation) listShards() (reply, error) {
	limit, err := optionalInRange("MaxResults", in.MaxResults, 1, maxListLimit, maxShardsPerPage)
	if err != nil {
		return nil, err
	}
	filter := *cmp.Or(in.ShardFilter, &shardFilter{Type: filterDefault})
	after := max(in.ExclusiveStartShardID, filter.ShardID)
	if in.NextToken != "" {
		if in.StreamName != "" || in.StreamARN != "" || in.ShardFilter != nil || after != "" || in.StreamCreationTimestamp != nil {
			return nil, refuse(codeInvalidArgument, "NextToken cannot be given with anything but MaxResults")
		}
		after = in.token.item
		filter = shardFilter{Type: in.token.kind, ShardID: after, Timestamp: new(timestamp(in.token.number))}
	}
	wanted, err := filter.predicate(in.stream, in.now)
	if err != nil {
		return nil, err
	}
	shards, more := in.stream.list(in.now, after, min(limit, in.server.cfg.ListShardsPageSize), wanted)
	out := struct {
		Shards    []listedShard
		NextToken string `json:",omitempty"`
	}{Shards: shards}
	if more {
		next := in.stream.newToken(in.call.Op, shards[len(shards)-1].ShardID, in.now)
		next.kind, next.number = filter.Type, int64(*cmp.Or(filter.Timestamp, new(timestamp)))
		out.NextToken = next.String()
	}
	return out, nil
}

type listedShard struct {
	ShardID               string `json:"ShardId"`
	ParentShardID         string `json:"ParentShardId,omitempty"`
	AdjacentParentShardID string `json:"AdjacentParentShardId,omitempty"`
	HashKeyRange          hashKeyRange
	SequenceNumberRange   struct {
		StartingSequenceNumber string
		EndingSequenceNumber   string `json:",omitempty"`
	}
}

func (st *stream) list(now time.Time, afterID string, limit int, wanted func(*shard) bool) (shards []listedShard, more bool) {
	shards = []listedShard{}
	if now.Before(st.activeAt) {
		return shards, false
	}
	first := sort.Search(len(st.shards), func(i int) bool { return st.shards[i].id > afterID })
	for _, sh := range st.shards[first:] {
		if sh.expired(now) || !wanted(sh) {
			continue
		}
		if len(shards) == limit {
			return shards, true
		}
		shards = append(shards, sh.listed())
	}
	return shards, false
}

func (sh *shard) listed() listedShard {
	l := listedShard{ShardID: sh.id, HashKeyRange: sh.keys}
	if len(sh.parents) > 0 {
		l.ParentShardID = sh.parents[0].id
	}
	if len(sh.parents) > 1 {
		l.AdjacentParentShardID = sh.parents[1].id
	}
	l.SequenceNumberRange.StartingSequenceNumber = sh.sequence(0)
	if sh.closed() {
		l.SequenceNumberRange.EndingSequenceNumber = sh.sequence(endingCounter)
	}
	return l
}
