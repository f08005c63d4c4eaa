package main

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestEveryRecordArrivesThroughEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := run(t.Context(), &out); err != nil {
			t.Fatal(err)
		}
		const want = "B has shards 1 2 3 4 5\nAll 2000 records arrived once, each key's in order.\n"
		if !strings.HasSuffix(out.String(), want) {
			t.Errorf("got:\n%s", &out)
		}
	})
}
