package main

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestGoodOrdersAreChargedAndTheBadOneIsParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := run(t.Context(), &out); err != nil {
			t.Fatal(err)
		}
		if got := out.String(); strings.Count(got, "charged") != 3 || !strings.Contains(got, "parked the order of customer-2") {
			t.Errorf("got:\n%s", got)
		}
	})
}
