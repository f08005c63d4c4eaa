package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A row is one figure in a group's table.
type row struct {
	name           string
	unit           string // of figure and baseline, such as "ns/record"
	figure         float64
	baseline       float64 // zero if there is none
	higherIsBetter bool    // set for rates; costs and delays leave it out
	target         target  // the zero value only reports
}

// ratio is how many times better than the baseline the figure is.
func (r row) ratio() float64 {
	if r.higherIsBetter {
		return r.figure / r.baseline
	}
	return r.baseline / r.figure
}

// A target is what a row should reach.
type target struct {
	text func(row) string
	met  func(row) bool
}

// timesBetter is met when the row's ratio reaches n. "Within 5%" is timesBetter(1 / 1.05).
func timesBetter(n float64) target {
	return target{
		func(row) string { return ">= " + formatRatio(n) },
		func(r row) bool { return r.figure > 0 && r.baseline > 0 && r.ratio() >= n },
	}
}

// atMost is met when the figure does not pass limit, in the row's unit.
func atMost(limit float64) target {
	return target{func(r row) string { return "<= " + r.format(limit) }, func(r row) bool { return r.figure <= limit }}
}

// atLeast is met when the figure reaches limit, in the row's unit.
func atLeast(limit float64) target {
	return target{func(r row) string { return ">= " + r.format(limit) }, func(r row) bool { return r.figure >= limit }}
}

func formatRatio(n float64) string { return fmt.Sprintf("%.2fx", n) }

// format keeps three significant digits, or all of a larger whole number.
func (r row) format(value float64) string {
	text := strconv.FormatFloat(value, 'g', 3, 64)
	if math.Abs(value) >= 100 {
		text = strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strings.TrimSpace(text + " " + r.unit)
}

func printRows(w io.Writer, rows []row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\t\tfigure\tbaseline\tratio\ttarget\tresult")
	for _, r := range rows {
		baseline, ratio, goal, result := "-", "-", "-", "-"
		if r.baseline != 0 {
			baseline, ratio = r.format(r.baseline), formatRatio(r.ratio())
		}
		if r.target.met != nil {
			goal, result = r.target.text(r), "MISSED"
			if r.target.met(r) {
				result = "met"
			}
		}
		fmt.Fprintf(table, "\t%s\t%s\t%s\t%s\t%s\t%s\n", r.name, r.format(r.figure), baseline, ratio, goal, result)
	}
	return table.Flush()
}
