package send

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/kinshard/kinshard/internal/stream"
)

// shardMap predicts where a hash lands.
type shardMap struct {
	// Open shard i ends at lasts[i], and its messages wait in queues[i].
	lasts  []stream.Hash
	queues []*queue
	listed map[string]*stream.Shard // closed shards too
}

// newShardMap maps a listing whose open shards cover the hash space. A shard
// that was in the previous map, which may be nil, keeps its queue and its rate.
func newShardMap(listing []stream.Shard, previous *shardMap) *shardMap {
	m := &shardMap{listed: make(map[string]*stream.Shard, len(listing))}
	for i := range listing {
		m.listed[listing[i].ID] = &listing[i]
	}
	for _, shard := range stream.Open(listing) {
		q := &queue{shardID: shard.ID}
		if previous != nil {
			if old := previous.predict(shard.Last); old.shardID == shard.ID {
				q = old
			}
		}
		m.lasts, m.queues = append(m.lasts, shard.Last), append(m.queues, q)
	}
	return m
}

func (m *shardMap) predict(hash stream.Hash) *queue {
	// Most streams have equal shards, so arithmetic usually saves the search.
	top := binary.BigEndian.Uint64(hash[:])
	guess, _ := bits.Mul64(top, uint64(len(m.lasts)))
	if top < binary.BigEndian.Uint64(m.lasts[guess][:]) && (guess == 0 || top > binary.BigEndian.Uint64(m.lasts[guess-1][:])) {
		return m.queues[guess]
	}
	i, _ := slices.BinarySearchFunc(m.lasts, hash, stream.Hash.Compare)
	return m.queues[i]
}
