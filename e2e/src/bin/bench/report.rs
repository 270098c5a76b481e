//! Markdown tables, printed a row at a time.

use std::fmt::Display;

/// A figure to compare with: another program's, or that of another setup.
#[derive(Clone, Copy)]
pub struct Baseline {
    name: &'static str,
    value: f64,
}

impl Baseline {
    pub fn new(name: &'static str, value: f64) -> Self {
        Self { name, value }
    }
}

/// Starts a table whose rows have goals.
pub fn goals(title: &str) {
    println!(
        "\n### {title}\n\n| Work | hivemesh | Beside it | Ratio | Goal | Met |\n|---|---|---|---|---|---|"
    );
}

fn met(holds: bool) -> &'static str {
    if holds { "yes" } else { "**no**" }
}

/// Ours may be at most `max_ratio` times the baseline.
pub fn at_most(work: &str, ours: f64, unit: &str, baseline: Baseline, max_ratio: f64) {
    let Baseline { name: peer, value: theirs } = baseline;
    let ratio = ours / theirs;
    println!(
        "| {work} | {ours:.1} {unit} | {peer} {theirs:.1} | {ratio:.2}x | at most {max_ratio}x | {} |",
        met(ratio <= max_ratio)
    );
}

/// The baseline must be at least `min_factor` times ours.
pub fn less_by(work: &str, ours: f64, unit: &str, baseline: Baseline, min_factor: f64) {
    let Baseline { name: peer, value: theirs } = baseline;
    let ratio = theirs / ours;
    println!(
        "| {work} | {ours:.1} {unit} | {peer} {theirs:.1} | {ratio:.1}x less | {min_factor}x less | {} |",
        met(ratio >= min_factor)
    );
}

pub fn under(work: &str, ours: f64, unit: &str, limit: f64) {
    println!("| {work} | {ours:.1} {unit} | | | under {limit} {unit} | {} |", met(ours < limit));
}

pub fn show(work: &str, ours: impl Display) {
    println!("| {work} | {ours} | | | | |");
}

/// Starts a table with a column for each of two sizes. [`pair`] prints its rows.
pub fn sizes(title: &str, sizes: [&str; 2]) {
    println!("\n### {title}\n\n| Work | {} | {} |\n|---|---|---|", sizes[0], sizes[1]);
}

pub fn pair(work: &str, figures: &[f64], unit: &str) {
    println!(
        "| {work} | {} |",
        figures.iter().map(|figure| format!("{figure:.1} {unit}")).collect::<Vec<_>>().join(" | ")
    );
}
