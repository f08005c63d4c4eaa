package kpl

import (
	"crypto/md5"

	"google.golang.org/protobuf/encoding/protowire"
)

// Builder assembles one aggregate at a time. The zero Builder is empty.
//
// Neighbouring sub-records with the same key share a table entry, so add each
// key's records together.
type Builder struct {
	keys, hashKeys table
	records        []byte
}

// SizeWith returns the exact size the aggregate would have after Add.
func (b *Builder) SizeWith(key, hashKey string, dataLen int) int {
	keyIndex, growth := b.keys.place(key)
	record := 1 + protowire.SizeVarint(keyIndex) + 1 + protowire.SizeBytes(dataLen)
	if hashKey != "" {
		hashKeyIndex, more := b.hashKeys.place(hashKey)
		record += 1 + protowire.SizeVarint(hashKeyIndex)
		growth += more
	}
	return b.Size() + growth + 1 + protowire.SizeBytes(record)
}

// Size returns the exact size of the aggregate so far.
func (b *Builder) Size() int {
	return len(magic) + len(b.keys.encoded) + len(b.hashKeys.encoded) + len(b.records) + md5.Size
}

// Add copies in a sub-record. An empty hashKey means that it has none.
func (b *Builder) Add(key, hashKey string, data []byte) {
	var scratch [32]byte
	head := protowire.AppendTag(scratch[:0], fieldKeyIndex, protowire.VarintType)
	head = protowire.AppendVarint(head, b.keys.add(fieldKeyTable, key))
	if hashKey != "" {
		head = protowire.AppendTag(head, fieldHashKeyIndex, protowire.VarintType)
		head = protowire.AppendVarint(head, b.hashKeys.add(fieldHashKeyTable, hashKey))
	}
	head = protowire.AppendTag(head, fieldData, protowire.BytesType)
	head = protowire.AppendVarint(head, uint64(len(data)))

	b.records = protowire.AppendTag(b.records, fieldRecord, protowire.BytesType)
	b.records = protowire.AppendVarint(b.records, uint64(len(head)+len(data)))
	b.records = append(append(b.records, head...), data...)
}

// Append appends the finished aggregate to dst.
func (b *Builder) Append(dst []byte) []byte {
	dst = append(dst, magic...)
	start := len(dst)
	dst = append(dst, b.keys.encoded...)
	dst = append(dst, b.hashKeys.encoded...)
	dst = append(dst, b.records...)
	sum := md5.Sum(dst[start:])
	return append(dst, sum[:]...)
}

// Reset empties the Builder and keeps its memory.
func (b *Builder) Reset() {
	b.keys = table{encoded: b.keys.encoded[:0]}
	b.hashKeys = table{encoded: b.hashKeys.encoded[:0]}
	b.records = b.records[:0]
}

type table struct {
	encoded []byte
	last    string
	entries uint64
}

// place returns the index that text would get, and the bytes it would add.
func (t *table) place(text string) (index uint64, growth int) {
	if t.entries > 0 && text == t.last {
		return t.entries - 1, 0
	}
	return t.entries, 1 + protowire.SizeBytes(len(text))
}

func (t *table) add(number protowire.Number, text string) uint64 {
	index, growth := t.place(text)
	if growth > 0 {
		t.encoded = protowire.AppendString(protowire.AppendTag(t.encoded, number, protowire.BytesType), text)
		t.last = text
		t.entries++
	}
	return index
}
