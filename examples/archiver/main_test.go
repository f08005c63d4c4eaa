package main

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
)

func TestFilesCloseAtTheSizeLimitOrAfterTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		dir := t.TempDir()
		if err := run(t.Context(), dir, &out); err != nil {
			t.Fatal(err)
		}
		want := strings.Repeat("archived 1000 records in 11000 bytes\n", 2) + "archived 500 records in 5500 bytes\n"
		if files, err := os.ReadDir(dir); err != nil || len(files) != 3 || out.String() != want {
			t.Errorf("%d files, %v, and:\n%s", len(files), err, &out)
		}
	})
}
