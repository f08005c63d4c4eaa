package lineage

import (
	"fmt"
	"strings"
	"testing"
)

func TestADeepLineageStaysNarrowAndHasEachShardOnce(t *testing.T) {
	var shards []Shard
	for i := range 500 {
		shards = append(shards, Shard{ID: fmt.Sprint(i + 1), Parents: []string{fmt.Sprint(i)}})
	}
	rows := Tree(shards)[1:]
	if len(rows) != len(shards) {
		t.Fatalf("%d rows for %d shards", len(rows), len(shards))
	}
	for i, row := range rows {
		if strings.TrimLeft(row[0], " └─") != shards[i].ID || len(row[0]) > 40 {
			t.Fatalf("row %d is %q", i, row)
		}
	}
}
