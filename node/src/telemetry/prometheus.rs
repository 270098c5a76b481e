//! The metrics in Prometheus's text format, named as an OpenTelemetry collector would name them.
//!
//! A line for each of a histogram's 500 buckets would be far too many. So a histogram gets the fixed bounds, and the
//! fine bounds of the range that its durations fall in. If that is too many for the page, those nearest its median.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use super::histogram::{self, FIXED_BOUNDS, Histogram};
use super::metrics::{self, Label, Metric, Point, Points};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The histograms of a page share these equally.
const MAX_FINE_BOUNDS_PER_PAGE: usize = 20_000;
/// However many histograms there are, each keeps the two bounds of its median's bucket.
const MIN_FINE_BOUNDS: usize = 2;

pub fn page() -> String {
    Page::new(metrics::read_all()).to_string()
}

struct Page {
    metrics: Vec<Metric>,
    /// For each histogram.
    max_fine_bounds: usize,
}

impl Page {
    fn new(metrics: Vec<Metric>) -> Self {
        let mut histograms = 0;
        for metric in &metrics {
            if let Points::Histogram(points) = &metric.points {
                histograms += points.len();
            }
        }
        let max_fine_bounds = (MAX_FINE_BOUNDS_PER_PAGE / histograms.max(1)).max(MIN_FINE_BOUNDS);
        Self { metrics, max_fine_bounds }
    }

    fn write_metric(&self, out: &mut Formatter, metric: &Metric) -> fmt::Result {
        let (kind, suffix) = match metric.points {
            Points::Gauge(_) => ("gauge", ""),
            Points::Counter(_) => ("counter", "_total"),
            Points::Histogram(_) => ("histogram", ""),
        };
        let unit = if metric.unit == "s" { "_seconds" } else { "" };
        let name = format!("{}{unit}{suffix}", metric.name.replace('.', "_"));
        writeln!(out, "# HELP {name} {}", metric.help)?;
        writeln!(out, "# TYPE {name} {kind}")?;
        match &metric.points {
            Points::Gauge(points) | Points::Counter(points) => {
                for point in points {
                    writeln!(out, "{name}{{{}}} {}", format_labels(&point.labels), point.value)?;
                }
            }
            Points::Histogram(points) => {
                for point in points {
                    self.write_histogram(out, &name, point)?;
                }
            }
        }
        Ok(())
    }

    fn write_histogram(&self, out: &mut Formatter, name: &str, point: &Point<Histogram>) -> fmt::Result {
        let labels = format_labels(&point.labels);
        let fine_bounds = fine_bounds(&point.value, self.max_fine_bounds);
        let mut fixed_bounds = FIXED_BOUNDS.into_iter().peekable();
        let mut buckets = point.value.buckets().iter().peekable();
        let mut cumulative = 0;
        for (index, bound) in histogram::bounds().enumerate() {
            if let Some(bucket) = buckets.next_if(|bucket| bucket.index == index) {
                cumulative += bucket.count;
            }
            let is_fixed = fixed_bounds.next_if_eq(&bound).is_some();
            if is_fixed || fine_bounds.contains(&index) {
                writeln!(out, "{name}_bucket{{{labels},le=\"{bound}\"}} {cumulative}")?;
            }
        }
        let count = point.value.count();
        writeln!(out, "{name}_bucket{{{labels},le=\"+Inf\"}} {count}")?;
        writeln!(out, "{name}_sum{{{labels}}} {}", point.value.total().as_secs_f64())?;
        writeln!(out, "{name}_count{{{labels}}} {count}")
    }
}

impl Display for Page {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.metrics.iter().try_for_each(|metric| self.write_metric(out, metric))
    }
}

/// The indexes of the bounds that enclose the histogram's durations, or of the `limit` nearest to its median.
fn fine_bounds(histogram: &Histogram, limit: usize) -> Range<usize> {
    let buckets = histogram.buckets();
    let (Some(first), Some(last), Some(median)) = (buckets.first(), buckets.last(), histogram.median_index())
    else {
        return 0..0;
    };
    // A bucket's lower bound is the upper bound of the one before it.
    let used = first.index.saturating_sub(1)..last.index + 1;
    if used.len() <= limit {
        return used;
    }
    let start = median.saturating_sub(limit / 2).clamp(used.start, used.end - limit);
    start..start + limit
}

fn format_labels(labels: &[Label]) -> String {
    let mut pairs = Vec::new();
    for (key, value) in labels {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        pairs.push(format!("{}=\"{value}\"", key.replace('.', "_")));
    }
    pairs.join(",")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::super::histogram::tests::{durations, histogram_of, is_near_median};
    use super::*;

    fn metric(histogram: &Histogram, copies: usize) -> Metric {
        let point = |number| Point { labels: vec![("tool", format!("{number}"))], value: histogram.clone() };
        Metric::histogram("duration", "", (0..copies).map(point).collect())
    }

    /// Computes the median of a page's only histogram as Prometheus's `histogram_quantile` does.
    fn median_on(page: &str) -> f64 {
        let number = |text: &str| text.parse::<f64>().expect("it is a number");
        let samples = page.lines().filter_map(|line| line.split_once("le=\"")?.1.split_once("\"} "));
        let buckets: Vec<_> = samples.map(|(bound, count)| (number(bound), number(count))).collect();
        let rank = buckets[buckets.len() - 1].1 / 2.0;
        let (mut lower_bound, mut below) = (0.0, 0.0);
        for (bound, cumulative) in buckets {
            if cumulative >= rank {
                return lower_bound + (bound - lower_bound) * (rank - below) / (cumulative - below);
            }
            (lower_bound, below) = (bound, cumulative);
        }
        unreachable!("the last bucket holds every duration")
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_median_computed_from_the_page_is_within_5_percent(
            durations in durations(),
            max_fine_bounds in prop_oneof![MIN_FINE_BOUNDS..12, Just(MAX_FINE_BOUNDS_PER_PAGE)],
        ) {
            let page = Page { metrics: vec![metric(&histogram_of(&durations), 1)], max_fine_bounds };
            let median = median_on(&page.to_string());
            prop_assert!(is_near_median(median, &durations), "{median}");
        }
    }

    #[test]
    fn a_thousand_tools_with_durations_of_every_size_take_at_most_60_000_samples() {
        let durations: Vec<_> = histogram::bounds().map(Duration::from_secs_f64).collect();
        let histogram = histogram_of(&durations);
        let page = Page::new(vec![metric(&histogram, 1000), metric(&histogram, 1000)]).to_string();
        let samples = page.lines().filter(|line| !line.starts_with('#')).count();
        assert!(samples <= 60_000, "{samples}");
    }

    #[test]
    fn an_empty_histogram_has_only_the_fixed_bounds() {
        let page = Page::new(vec![metric(&Histogram::default(), 1)]).to_string();
        assert_eq!(page.matches("_bucket").count(), FIXED_BOUNDS.len() + 1);
    }

    #[test]
    fn a_name_cannot_break_out_of_its_label() {
        assert_eq!(format_labels(&[("a.b", "x\"} 1\n\\".to_owned())]), r#"a_b="x\"} 1\n\\""#);
    }
}
