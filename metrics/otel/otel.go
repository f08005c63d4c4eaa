// Package otel shows a [metrics.Registry] to the OpenTelemetry SDK.
//
//	reader := metric.NewPeriodicReader(exporter, metric.WithProducer(otel.NewProducer(m)))
//
// It feeds a reader rather than a meter, because a meter's histograms cannot be
// read on demand. Sums and histograms are cumulative, and views do not apply.
package otel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/kinshard/kinshard/metrics"
)

var (
	scope = instrumentation.Scope{Name: "github.com/kinshard/kinshard"}
	units = map[metrics.Unit]string{metrics.Bytes: "By", metrics.Seconds: "s"}
)

// NewProducer returns a producer, for [metric.WithProducer], that reads m at each
// collection.
func NewProducer(m *metrics.Registry) metric.Producer { return producer{m} }

type producer struct{ registry *metrics.Registry }

func (p producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	families, now := p.registry.Snapshot(), time.Now()
	var all []metricdata.Metrics
	for _, f := range families {
		if len(f.Series) > 0 {
			all = append(all, metricdata.Metrics{Name: f.Name, Description: f.Help, Unit: units[f.Unit], Data: convert(f, now)})
		}
	}
	if len(all) == 0 {
		return nil, nil
	}
	return []metricdata.ScopeMetrics{{Scope: scope, Metrics: all}}, nil
}

func convert(f metrics.Family, now time.Time) metricdata.Aggregation {
	if f.Kind == metrics.Histogram {
		histogram := metricdata.Histogram[float64]{Temporality: metricdata.CumulativeTemporality}
		for _, s := range f.Series {
			histogram.DataPoints = append(histogram.DataPoints, metricdata.HistogramDataPoint[float64]{
				Attributes: attributes(f.Metric, s), StartTime: s.Since, Time: now,
				Count: s.Count(), Sum: s.Value, Bounds: metrics.Bounds(), BucketCounts: s.Buckets,
			})
		}
		return histogram
	}
	points := make([]metricdata.DataPoint[float64], len(f.Series))
	for i, s := range f.Series {
		points[i] = metricdata.DataPoint[float64]{Attributes: attributes(f.Metric, s), StartTime: s.Since, Time: now, Value: s.Value}
	}
	if f.Kind == metrics.Gauge {
		return metricdata.Gauge[float64]{DataPoints: points}
	}
	return metricdata.Sum[float64]{DataPoints: points, Temporality: metricdata.CumulativeTemporality, IsMonotonic: true}
}

func attributes(m metrics.Metric, s metrics.Series) attribute.Set {
	pairs := make([]attribute.KeyValue, len(m.Labels))
	for i, label := range m.Labels {
		pairs[i] = attribute.String(label, s.Labels[i])
	}
	return attribute.NewSet(pairs...)
}
