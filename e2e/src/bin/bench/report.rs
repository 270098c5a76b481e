//! Markdown tables, printed a row at a time.

use std::fmt::Display;

pub fn goals(title: &str) {
    println!(
        "\n### {title}\n\n| Work | hivemesh | Beside it | Ratio | Goal | Met |\n|---|---|---|---|---|---|"
    );
}

fn met(holds: bool) -> &'static str {
    if holds { "yes" } else { "**no**" }
}

/// Ours may be at most `most` times theirs.
pub fn at_most(work: &str, ours: f64, unit: &str, (peer, theirs): (&str, f64), most: f64) {
    let ratio = ours / theirs;
    println!(
        "| {work} | {ours:.1} {unit} | {peer} {theirs:.1} | {ratio:.2}x | at most {most}x | {} |",
        met(ratio <= most)
    );
}

/// Theirs must be at least `least` times ours.
pub fn less(work: &str, ours: f64, unit: &str, (peer, theirs): (&str, f64), least: f64) {
    let ratio = theirs / ours;
    println!(
        "| {work} | {ours:.1} {unit} | {peer} {theirs:.1} | {ratio:.1}x less | {least}x less | {} |",
        met(ratio >= least)
    );
}

pub fn under(work: &str, ours: f64, unit: &str, limit: f64) {
    println!("| {work} | {ours:.1} {unit} | | | under {limit} {unit} | {} |", met(ours < limit));
}

pub fn show(work: &str, ours: impl Display) {
    println!("| {work} | {ours} | | | | |");
}

pub fn sizes(title: &str, sizes: [&str; 2]) {
    println!("\n### {title}\n\n| Work | {} | {} |\n|---|---|---|", sizes[0], sizes[1]);
}

pub fn pair(work: &str, figures: &[f64], unit: &str) {
    println!(
        "| {work} | {} |",
        figures.iter().map(|it| format!("{it:.1} {unit}")).collect::<Vec<_>>().join(" | ")
    );
}
