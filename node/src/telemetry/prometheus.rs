//! The metrics in Prometheus's text format, named as an OpenTelemetry collector would name them.

use super::metrics::{self, Metric, Points};
use super::series::BOUNDS;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn page() -> String {
    metrics::all().iter().map(family).collect()
}

fn family(metric: &Metric) -> String {
    let (kind, suffix) = match metric.points {
        Points::Gauge(_) => ("gauge", ""),
        Points::Counter(_) => ("counter", "_total"),
        Points::Histogram(_) => ("histogram", ""),
    };
    let unit = if metric.unit == "s" { "_seconds" } else { "" };
    let name = format!("{}{unit}{suffix}", metric.name.replace('.', "_"));
    let mut text = format!("# HELP {name} {}\n# TYPE {name} {kind}\n", metric.help);
    match &metric.points {
        Points::Gauge(points) | Points::Counter(points) => {
            text.extend(points.iter().map(|(all, value)| format!("{name}{{{}}} {value}\n", labels(all))));
        }
        Points::Histogram(points) => {
            for (all, totals) in points {
                let (all, mut count) = (labels(all), 0);
                let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                for (bound, within) in bounds.zip(totals.buckets) {
                    count += within;
                    text += &format!("{name}_bucket{{{all},le=\"{bound}\"}} {count}\n");
                }
                text += &format!("{name}_sum{{{all}}} {}\n{name}_count{{{all}}} {count}\n", totals.seconds);
            }
        }
    }
    text
}

fn labels(all: &[(&str, String)]) -> String {
    let label = |(key, value): &(&str, String)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{}=\"{value}\"", key.replace('.', "_"))
    };
    all.iter().map(label).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_break_out_of_its_label() {
        assert_eq!(super::labels(&[("a.b", "x\"} 1\n\\".to_owned())]), r#"a_b="x\"} 1\n\\""#);
    }
}
