//! A sparse histogram of durations. From 1 µs to 17 minutes, no bucket is more than 4.6% wide.
//!
//! Its bounds are those of an OpenTelemetry exponential histogram, rounded to four digits, together with
//! [`FIXED_BOUNDS`]. So its buckets can be added up into either layout.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

/// The upper bounds, in seconds, that every published histogram has, so that any two can be added.
pub const FIXED_BOUNDS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10., 30., 120.,
];
/// There are 2 to the power of this many buckets for each doubling of the duration.
pub const EXPONENTIAL_SCALE: i8 = 4;
/// The bounds run from 2^-20 to 2^10 seconds.
const EXPONENTS: RangeInclusive<i32> = -20..=10;
const NANOS_PER_SECOND: f64 = 1e9;

/// The upper bound of each bucket. One more bucket has no bound.
static BOUNDS_IN_NANOS: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let mut bounds = FIXED_BOUNDS.map(|seconds| (seconds * NANOS_PER_SECOND).round() as u64).to_vec();
    let steps = 1 << EXPONENTIAL_SCALE;
    for step in EXPONENTS.start() * steps..=EXPONENTS.end() * steps {
        let nanos = (f64::from(step) / f64::from(steps)).exp2() * NANOS_PER_SECOND;
        let precision = 10u64.pow((nanos as u64).ilog10().saturating_sub(3));
        bounds.push((nanos / precision as f64).round() as u64 * precision);
    }
    bounds.sort_unstable();
    bounds.dedup();
    bounds
});

/// The upper bound of each bucket, in seconds. One more bucket has no bound.
pub fn bounds() -> impl ExactSizeIterator<Item = f64> {
    BOUNDS_IN_NANOS.iter().map(|nanos| *nanos as f64 / NANOS_PER_SECOND)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    /// Its position in [`bounds`].
    pub index: usize,
    pub count: u64,
    total: Duration,
}

impl Bucket {
    pub fn mean_seconds(&self) -> f64 {
        self.total.as_nanos() as f64 / self.count as f64 / NANOS_PER_SECOND
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    /// The buckets that are not empty, in order.
    buckets: Vec<Bucket>,
}

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let index = BOUNDS_IN_NANOS.partition_point(|bound| *bound < nanos);
        self.add(Bucket { index, count: 1, total: duration });
    }

    pub fn merge(&mut self, other: &Self) {
        for bucket in &other.buckets {
            self.add(*bucket);
        }
    }

    fn add(&mut self, bucket: Bucket) {
        match self.position(bucket.index) {
            Ok(position) => {
                self.buckets[position].count += bucket.count;
                self.buckets[position].total += bucket.total;
            }
            Err(position) => self.buckets.insert(position, bucket),
        }
    }

    fn position(&self, index: usize) -> Result<usize, usize> {
        self.buckets.binary_search_by_key(&index, |bucket| bucket.index)
    }

    /// What has been recorded since `earlier`, which is an older copy of this histogram.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut buckets = self.buckets.clone();
        for bucket in &mut buckets {
            if let Ok(position) = earlier.position(bucket.index) {
                bucket.count -= earlier.buckets[position].count;
                bucket.total -= earlier.buckets[position].total;
            }
        }
        buckets.retain(|bucket| bucket.count > 0);
        Self { buckets }
    }

    /// The buckets that are not empty, in order.
    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.count).sum()
    }

    pub fn total(&self) -> Duration {
        self.buckets.iter().map(|bucket| bucket.total).sum()
    }

    /// The index of the bucket that holds the median. `None` if nothing has been recorded.
    pub fn median_index(&self) -> Option<usize> {
        let rank = self.count().div_ceil(2);
        let mut seen = 0;
        for bucket in &self.buckets {
            seen += bucket.count;
            if seen >= rank {
                return Some(bucket.index);
            }
        }
        None
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Durations from 1 µs to 1,000 s: all alike, close together, or spread over the whole range.
    pub fn durations() -> impl Strategy<Value = Vec<Duration>> {
        let spread = prop_oneof![Just(0.0), 0.0..0.1, 0.0..9.0];
        let offsets = prop::collection::vec(0.0..1.0, 1..200);
        (-6.0..3.0, spread, offsets).prop_map(|(lowest, spread, offsets): (f64, f64, Vec<f64>)| {
            let exponents = offsets.into_iter().map(|offset| (lowest + offset * spread).min(3.0));
            exponents.map(|exponent| Duration::from_secs_f64(10f64.powf(exponent))).collect()
        })
    }

    pub fn histogram_of(durations: &[Duration]) -> Histogram {
        let mut histogram = Histogram::default();
        for duration in durations {
            histogram.record(*duration);
        }
        histogram
    }

    /// Whether `estimate` is within 5% of the median.
    pub fn is_near_median(estimate: f64, durations: &[Duration]) -> bool {
        let mut sorted = durations.to_vec();
        sorted.sort();
        let median = sorted[(sorted.len() - 1) / 2].as_secs_f64();
        (estimate / median - 1.0).abs() <= 0.05
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn both_ends_of_the_medians_bucket_are_within_5_percent_of_it(durations in durations()) {
            let index = histogram_of(&durations).median_index().expect("it is not empty");
            for bound in bounds().skip(index - 1).take(2) {
                prop_assert!(is_near_median(bound, &durations), "{bound}");
            }
        }

        #[test]
        fn the_difference_to_an_earlier_copy_is_what_was_added(first in durations(), second in durations()) {
            let mut both = histogram_of(&first);
            both.merge(&histogram_of(&second));
            prop_assert_eq!(both.since(&histogram_of(&first)), histogram_of(&second));
        }
    }

    #[test]
    fn every_fixed_bound_is_the_bound_of_a_bucket() {
        assert_eq!(bounds().filter(|bound| FIXED_BOUNDS.contains(bound)).collect::<Vec<_>>(), FIXED_BOUNDS);
    }

    #[test]
    fn durations_outside_the_bounds_are_counted_in_the_first_and_the_last_bucket() {
        let histogram = histogram_of(&[Duration::ZERO, Duration::from_secs(86_400)]);
        let indexes: Vec<_> = histogram.buckets().iter().map(|bucket| bucket.index).collect();
        assert_eq!(indexes, [0, bounds().len()]);
    }
}
