//! Copies the node's metrics into an SDK meter before each export.
//!
//! The SDK accepts only single measurements, not a finished histogram. So each new call is replayed with the mean
//! duration of its bucket, which keeps the counts and the sum exact.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use opentelemetry::metrics::{AsyncInstrument, Meter, MeterProvider};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    Aggregation, Instrument, InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Stream, Temporality,
};
use parking_lot::Mutex;

use crate::telemetry::histogram::{EXPONENTIAL_SCALE, FIXED_BOUNDS, Histogram};
use crate::telemetry::metrics::{Label, Metric, Point, Points};
use crate::telemetry::variables;

/// For each metric. The SDK's default of 2,000 is too few for a large mesh, and it allocates for the whole limit.
const MAX_POINTS: usize = 50_000;
/// Enough for 40 doublings, so that the SDK never lowers the scale.
const MAX_EXPONENTIAL_BUCKETS: u32 = 40 << EXPONENTIAL_SCALE;

#[derive(Clone, Copy)]
pub enum HistogramLayout {
    Explicit,
    Exponential,
}

impl HistogramLayout {
    /// Exponential by default: explicit bounds that are fine enough for a median would be hundreds for each point.
    pub fn from_variables() -> Self {
        const EXPLICIT: &str = "explicit_bucket_histogram";
        let name = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION";
        match variables::choice(name, &["base2_exponential_bucket_histogram", EXPLICIT]) {
            Some(EXPLICIT) => Self::Explicit,
            _ => Self::Exponential,
        }
    }

    /// A minimum and a maximum of replayed means would be wrong, so they are left out.
    fn aggregation(self) -> Aggregation {
        match self {
            Self::Explicit => Aggregation::ExplicitBucketHistogram {
                boundaries: FIXED_BOUNDS.to_vec(),
                record_min_max: false,
            },
            Self::Exponential => Aggregation::Base2ExponentialHistogram {
                max_size: MAX_EXPONENTIAL_BUCKETS,
                max_scale: EXPONENTIAL_SCALE,
                record_min_max: false,
            },
        }
    }
}

/// The latest points of a gauge or a counter, which its callback reports.
type LatestPoints = Arc<Mutex<Vec<Point<f64>>>>;

struct ReplayedHistogram {
    instrument: opentelemetry::metrics::Histogram<f64>,
    /// What the instrument has been given so far.
    replayed: HashMap<Vec<Label>, Histogram>,
}

pub struct MetricBridge {
    /// Dropping the provider shuts the reader down.
    _provider: SdkMeterProvider,
    reader: SharedReader,
    meter: Meter,
    observed: HashMap<&'static str, LatestPoints>,
    histograms: HashMap<&'static str, ReplayedHistogram>,
}

impl MetricBridge {
    pub fn new(
        resource: Resource,
        scope: InstrumentationScope,
        temporality: Temporality,
        layout: HistogramLayout,
    ) -> Self {
        let reader = SharedReader(Arc::new(ManualReader::builder().with_temporality(temporality).build()));
        let view = move |instrument: &Instrument| {
            let mut stream = Stream::builder().with_cardinality_limit(MAX_POINTS);
            if instrument.kind() == InstrumentKind::Histogram {
                stream = stream.with_aggregation(layout.aggregation());
            }
            stream.build().ok()
        };
        let provider = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(reader.clone())
            .with_view(view)
            .build();
        let meter = provider.meter_with_scope(scope);
        Self { _provider: provider, reader, meter, observed: HashMap::new(), histograms: HashMap::new() }
    }

    pub async fn update(&mut self, metrics: Vec<Metric>) {
        for Metric { name, unit, help, points } in metrics {
            match points {
                Points::Gauge(points) => {
                    let latest = self.observed.entry(name).or_insert_with(|| {
                        let latest = LatestPoints::default();
                        let gauge =
                            self.meter.f64_observable_gauge(name).with_unit(unit).with_description(help);
                        gauge.with_callback(callback(latest.clone())).build();
                        latest
                    });
                    *latest.lock() = points;
                }
                Points::Counter(points) => {
                    let latest = self.observed.entry(name).or_insert_with(|| {
                        let latest = LatestPoints::default();
                        let counter =
                            self.meter.f64_observable_counter(name).with_unit(unit).with_description(help);
                        counter.with_callback(callback(latest.clone())).build();
                        latest
                    });
                    *latest.lock() = points;
                }
                Points::Histogram(points) => {
                    let histogram = self.histograms.entry(name).or_insert_with(|| ReplayedHistogram {
                        instrument: self
                            .meter
                            .f64_histogram(name)
                            .with_unit(unit)
                            .with_description(help)
                            .build(),
                        replayed: HashMap::new(),
                    });
                    for point in points {
                        histogram.replay(point).await;
                    }
                }
            }
        }
    }

    pub fn collect(&self) -> Result<ResourceMetrics, OTelSdkError> {
        let mut metrics = ResourceMetrics::default();
        self.reader.collect(&mut metrics)?;
        Ok(metrics)
    }
}

impl ReplayedHistogram {
    /// Records the calls that the point has gained since it was last replayed.
    async fn replay(&mut self, point: Point<Histogram>) {
        let instrument = self.instrument.bind(&attributes(&point.labels));
        let replayed = self.replayed.entry(point.labels).or_default();
        for bucket in point.value.since(replayed).buckets() {
            let seconds = bucket.mean_seconds();
            for _ in 0..bucket.count {
                instrument.record(seconds);
                // Spans and logs are exported on this thread too.
                tokio::task::coop::consume_budget().await;
            }
        }
        *replayed = point.value;
    }
}

fn callback(latest: LatestPoints) -> impl Fn(&dyn AsyncInstrument<f64>) {
    move |instrument| {
        for point in latest.lock().iter() {
            instrument.observe(point.value, &attributes(&point.labels));
        }
    }
}

fn attributes(labels: &[Label]) -> Vec<KeyValue> {
    labels.iter().map(|(key, value)| KeyValue::new(*key, value.clone())).collect()
}

/// The provider takes ownership of its reader, and the bridge has to collect from the same one.
#[derive(Clone, Debug)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
    use proptest::prelude::*;

    use super::*;
    use crate::telemetry::histogram::tests::{durations, histogram_of, is_near_median};

    fn bridge(layout: HistogramLayout) -> MetricBridge {
        let scope = InstrumentationScope::builder("test").build();
        MetricBridge::new(Resource::builder_empty().build(), scope, Temporality::Cumulative, layout)
    }

    fn export(bridge: &mut MetricBridge, metric: Metric) -> ResourceMetrics {
        bridge.update(vec![metric]).now_or_never().expect("it yields only in a runtime");
        bridge.collect().expect("the reader is running")
    }

    fn duration_metric(durations: &[Duration]) -> Metric {
        Metric::histogram("duration", "", vec![Point { labels: Vec::new(), value: histogram_of(durations) }])
    }

    fn data(metrics: &ResourceMetrics) -> &MetricData<f64> {
        match metrics.scope_metrics().flat_map(|scope| scope.metrics()).next().map(|metric| metric.data()) {
            Some(AggregatedMetrics::F64(data)) => data,
            other => panic!("{other:?}"),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn replay_over_two_exports_keeps_the_counts_and_the_sum(durations in durations()) {
            let mut bridge = bridge(HistogramLayout::Explicit);
            export(&mut bridge, duration_metric(&durations[..durations.len() / 2]));
            let metrics = export(&mut bridge, duration_metric(&durations));
            let MetricData::Histogram(histogram) = data(&metrics) else { panic!("{metrics:?}") };
            let point = histogram.data_points().next().expect("it has a point");

            let mut expected = vec![0; FIXED_BOUNDS.len() + 1];
            for duration in &durations {
                expected[FIXED_BOUNDS.partition_point(|bound| Duration::from_secs_f64(*bound) < *duration)] += 1;
            }
            prop_assert_eq!(point.bucket_counts().collect::<Vec<_>>(), expected);
            let sum = durations.iter().sum::<Duration>().as_secs_f64();
            prop_assert!((point.sum() / sum - 1.0).abs() < 1e-9);
        }

        #[test]
        fn the_median_of_an_exponential_histogram_is_within_5_percent(durations in durations()) {
            let metrics = export(&mut bridge(HistogramLayout::Exponential), duration_metric(&durations));
            let MetricData::ExponentialHistogram(histogram) = data(&metrics) else { panic!("{metrics:?}") };
            let point = histogram.data_points().next().expect("it has a point");

            let buckets = point.positive_bucket();
            let indexes = (buckets.offset()..).zip(buckets.counts());
            let mut index_of_each = indexes.flat_map(|(index, count)| std::iter::repeat_n(index, count as usize));
            let index = index_of_each.nth((durations.len() - 1) / 2).expect("every duration is counted");
            let base = (-f64::from(point.scale())).exp2().exp2();
            for bound in [base.powi(index), base.powi(index + 1)] {
                prop_assert!(is_near_median(bound, &durations), "{bound}");
            }
        }
    }

    #[test]
    fn a_gauge_exports_all_of_its_current_points_and_no_earlier_ones() {
        let mut bridge = bridge(HistogramLayout::Explicit);
        for count in [5000, 1] {
            let point = |number: usize| Point { labels: vec![("addon", number.to_string())], value: 1.0 };
            let metrics = export(&mut bridge, Metric::gauge("state", "", (0..count).map(point).collect()));
            let MetricData::Gauge(gauge) = data(&metrics) else { panic!("{metrics:?}") };
            assert_eq!(gauge.data_points().count(), count);
        }
    }
}
