//! Tables with aligned columns.

use std::io;

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::print::{self, is_screen, one_line, terminal_width, truncated};

/// With less room than this, the last column is neither cut nor wrapped.
const MIN_LAST_COLUMN_WIDTH: usize = 20;
const COLUMN_GAP: usize = 2;

struct Column {
    index: usize,
    /// Including the gap after it.
    width: usize,
}

pub fn print<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    print::raw(render(header, rows));
}

/// Leaves out any column that has nothing in it. On a terminal, a STATE has a colour, a DESCRIPTION is cut at
/// the edge, and a REASON is wrapped.
pub fn render<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| one_line(&cell))).collect();
    let mut columns = Vec::new();
    for (index, title) in header.iter().enumerate() {
        let widest = rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
        if widest > 0 {
            columns.push(Column { index, width: widest.max(title.len()) + COLUMN_GAP });
        }
    }
    let last_column_start: usize = columns.iter().rev().skip(1).map(|column| column.width).sum();
    let last_column_width = terminal_width(io::stdout())
        .map(|total| total.saturating_sub(last_column_start))
        .filter(|width| *width >= MIN_LAST_COLUMN_WIDTH);
    let format_cell = |index: usize, text: &str| match (header[index], last_column_width) {
        ("STATE", _) => painted(text, style_of(text)),
        ("DESCRIPTION", Some(width)) => truncated(text, width),
        ("REASON", Some(width)) => wrapped(text, width).join(&format!("\n{:last_column_start$}", "")),
        _ => text.to_owned(),
    };

    let titles = render_row(&columns, &header.map(String::from), |_, title| title.to_owned());
    let mut lines = vec![painted(&titles, Style::new().bold())];
    for row in &rows {
        lines.push(render_row(&columns, row, format_cell));
    }
    lines.join("\n")
}

fn render_row(columns: &[Column], cells: &[String], format_cell: impl Fn(usize, &str) -> String) -> String {
    let mut line = String::new();
    for column in columns {
        let text = &cells[column.index];
        line += &format_cell(column.index, text);
        line += &" ".repeat(column.width - text.width());
    }
    line.trim_end().to_owned()
}

fn painted(text: &str, style: Style) -> String {
    let has_colour = is_screen() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if has_colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

fn style_of(state: &str) -> Style {
    match state {
        "ready" => AnsiColor::Green.on_default(),
        "degraded" | "waiting" => AnsiColor::Yellow.on_default(),
        "starting" => AnsiColor::Cyan.on_default(),
        _ => AnsiColor::Red.on_default(),
    }
}

fn wrapped(text: &str, max_width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= max_width => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_for_two_columns() {
        let rows = [["検索", "x"], ["abcde", "y"]].map(|row| row.map(String::from));
        assert!(render(["A", "B"], rows).ends_with("\n検索   x\nabcde  y"));
        assert_eq!(truncated("検索検索", 6), "検索…");
    }
}
