package cloudwatch

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kinshard/kinshard/metrics"
)

// This test is here because the page's tables hold the CloudWatch names too.
func TestDocsListEveryMetric(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	var rows []string
	unused := len(kclMetrics)
	for _, m := range metrics.New(metrics.Detailed).Snapshot() {
		if _, used := kclMetrics[m.Name]; used {
			unused--
		}
		kind, name := string(m.Kind), nameOf(m.Metric).String()
		if m.Unit != metrics.Count {
			kind += ", " + string(m.Unit)
		}
		if slices.Contains(m.Labels, metrics.LabelOperation) {
			name = "see [calls](#calls)"
		}
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s | %s | %s |", m.Name, kind, m.Level, m.Help, name))
	}
	if listed := strings.Count(string(page), "\n| `kinshard."); listed != len(rows) || unused > 0 {
		t.Errorf("the page lists %d metrics of %d, and %d KCL names belong to none", listed, len(rows), unused)
	}
	for operation, name := range kclCalls {
		rows = append(rows, fmt.Sprintf("| `%s` | %s |", operation, name))
	}
	for _, row := range rows {
		if !strings.Contains(string(page), "\n"+row+"\n") {
			t.Errorf("the page lacks the row\n%s", row)
		}
	}
}

func (n name) String() string {
	if n.operation == "" {
		return n.metric
	}
	return n.metric + " (" + n.operation + ")"
}
