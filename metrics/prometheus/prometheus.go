// Package prometheus shows a [metrics.Registry] to Prometheus.
//
// A name has underscores for dots, then its unit, then "_total" for a counter:
// kinshard.consumer.data becomes kinshard_consumer_data_bytes_total.
package prometheus

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kinshard/kinshard/metrics"
)

// Handler serves m's metrics and no others. To serve them beside an application's
// own, register [NewCollector] instead.
func Handler(m *metrics.Registry) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(m))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// NewCollector returns a collector that reads m at each scrape.
func NewCollector(m *metrics.Registry) prometheus.Collector { return collector{m} }

type collector struct{ registry *metrics.Registry }

func (c collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, family := range c.registry.Snapshot() {
		descriptions <- describe(family.Metric)
	}
}

func (c collector) Collect(samples chan<- prometheus.Metric) {
	for _, family := range c.registry.Snapshot() {
		desc := describe(family.Metric)
		for _, series := range family.Series {
			sample, err := convert(desc, family.Kind, series)
			if err != nil {
				sample = prometheus.NewInvalidMetric(desc, err)
			}
			samples <- sample
		}
	}
}

func describe(metric metrics.Metric) *prometheus.Desc {
	name := strings.ReplaceAll(metric.Name, ".", "_")
	if metric.Unit != metrics.Count {
		name += "_" + string(metric.Unit)
	}
	if metric.Kind == metrics.Counter {
		name += "_total"
	}
	return prometheus.NewDesc(name, metric.Help, metric.Labels, nil)
}

func convert(desc *prometheus.Desc, kind metrics.Kind, s metrics.Series) (prometheus.Metric, error) {
	switch kind {
	case metrics.Counter:
		return prometheus.NewConstMetricWithCreatedTimestamp(desc, prometheus.CounterValue, s.Value, s.Since, s.Labels...)
	case metrics.Gauge:
		return prometheus.NewConstMetric(desc, prometheus.GaugeValue, s.Value, s.Labels...)
	default:
		cumulative := map[float64]uint64{}
		var count uint64
		for i, bound := range metrics.Bounds() {
			count += s.Buckets[i]
			cumulative[bound] = count
		}
		return prometheus.NewConstHistogramWithCreatedTimestamp(desc, s.Count(), s.Value, cumulative, s.Since, s.Labels...)
	}
}
