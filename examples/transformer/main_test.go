package main

import (
	"strings"
	"testing"
)

func TestFailedWriteLosesNoRecord(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	const want = "100 messages failed and were read again\nthe output holds 100 records, from \"HELLO 1\" to \"HELLO 100\"\n"
	if out.String() != want {
		t.Errorf("unexpected output:\n%s", &out)
	}
}
