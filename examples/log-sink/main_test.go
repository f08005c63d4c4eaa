package main

import (
	"strings"
	"testing"
)

func TestEveryLineReachesTheStream(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	if got := out.String(); !strings.HasPrefix(got, "stored 1000 lines and dropped 0\n") || !strings.HasSuffix(got, `"msg":"served","request":999}`+"\n") {
		t.Errorf("unexpected output:\n%s", got)
	}
}
