//! scc's JSON report, and the sums and differences that are made from it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all(deserialize = "PascalCase"))]
pub struct Counts {
    lines: i64,
    pub code: i64,
    comment: i64,
    blank: i64,
    pub complexity: i64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all(deserialize = "PascalCase"))]
pub struct File {
    #[serde(rename(deserialize = "Location"))]
    pub path: String,
    pub language: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Language {
    name: String,
    #[serde(flatten)]
    sum: Sum,
    pub files: Vec<File>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
struct Sum {
    #[serde(rename(deserialize = "Count"))]
    files: i64,
    #[serde(flatten)]
    counts: Counts,
}

impl Sum {
    fn add(&mut self, Self { files, counts }: Self, sign: i64) {
        self.files += sign * files;
        self.counts.lines += sign * counts.lines;
        self.counts.code += sign * counts.code;
        self.counts.comment += sign * counts.comment;
        self.counts.blank += sign * counts.blank;
        self.counts.complexity += sign * counts.complexity;
    }
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Totals {
    total: Sum,
    languages: BTreeMap<String, Sum>,
}

impl Totals {
    fn add(&mut self, language: String, sum: Sum, sign: i64) {
        self.total.add(sum, sign);
        self.languages.entry(language).or_default().add(sum, sign);
    }
}

impl FromIterator<Language> for Totals {
    fn from_iter<I: IntoIterator<Item = Language>>(languages: I) -> Self {
        let mut totals = Self::default();
        for language in languages {
            totals.add(language.name, language.sum, 1);
        }
        totals
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    before: Totals,
    after: Totals,
    /// After, less before.
    change: Totals,
}

impl Comparison {
    pub fn new(before: Totals, after: Totals) -> Self {
        let mut change = after.clone();
        for (language, sum) in &before.languages {
            change.add(language.clone(), *sum, -1);
        }
        Self { before, after, change }
    }
}
