// Package kinshard reads an Amazon Kinesis stream from a fleet of workers, and
// writes to it.
//
// A [Consumer] is one worker of a group. The group shares the stream's shards
// through a store, which is any database that the application already runs; see
// package [github.com/kinshard/kinshard/store] and the drivers below it. Range
// over [Consumer.ShardReaders], range over each reader's [ShardReader.Records],
// and commit each batch; or let [Consumer.Run] do that.
//
// A [Producer] writes in batches, keeps each key's order and bounds its memory.
// An [Admin] inspects, rewinds, imports and deletes groups.
//
// Package [github.com/kinshard/kinshard/kinesistest] is a Kinesis for tests.
package kinshard
