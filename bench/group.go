package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"text/tabwriter"
)

// A group is a set of benchmarks that prints one table.
type group struct {
	name, about string
	run         func(context.Context, *bench) error
}

var groups = map[string]group{}

// register adds a group. Each file calls it from its own init function.
func register(name, about string, run func(context.Context, *bench) error) {
	if _, taken := groups[name]; taken {
		panic("two groups are named " + name)
	}
	groups[name] = group{name, about, run}
}

// A bench is one run of a group. It is safe for concurrent use.
type bench struct {
	quick bool // a group may also shrink its work when this is set

	mu       sync.Mutex
	rows     []row
	cleanups []func()
}

// report adds a row to the group's table.
func (b *bench) report(r row) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rows = append(b.rows, r)
}

// cleanup has fn run when the group ends, however it ends. The last added runs first.
func (b *bench) cleanup(fn func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cleanups = append(b.cleanups, fn)
}

func (b *bench) close() {
	for _, fn := range slices.Backward(b.cleanups) {
		fn()
	}
}

func groupsMatching(wanted *regexp.Regexp) (chosen []group) {
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if wanted.MatchString(name) {
			chosen = append(chosen, groups[name])
		}
	}
	return chosen
}

func printGroups(w io.Writer, chosen []group) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, g := range chosen {
		fmt.Fprintf(table, "%s\t%s\n", g.name, g.about)
	}
	return table.Flush()
}

// runGroups goes on after a group fails. A missed target is a result, not a failure.
func runGroups(ctx context.Context, w io.Writer, chosen []group, quick bool) error {
	fmt.Fprintf(w, "%s %s/%s, %d CPUs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	var failures []error
	for _, g := range chosen {
		if ctx.Err() != nil {
			return errors.Join(append(failures, context.Cause(ctx))...)
		}
		fmt.Fprintf(w, "\n%s: %s\n", g.name, g.about)
		rows, err := g.measure(ctx, quick)
		if err := errors.Join(err, printRows(w, rows)); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", g.name, err))
			fmt.Fprintln(w, "  FAILED:", err)
		}
	}
	return errors.Join(failures...)
}

func (g group) measure(ctx context.Context, quick bool) ([]row, error) {
	b := &bench{quick: quick}
	defer b.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := g.run(ctx, b)
	return b.rows, err
}
