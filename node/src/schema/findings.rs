//! What is wrong with a value and the values inside it: as a message, and as repairs.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use hivemesh_addon_sdk::{Json, Object};

/// Stands for the value's place in [`Problem::Assertion`].
pub const SUBJECT: &str = "{value}";
const MAX_SHOWN: usize = 5;
const MAX_KEY_CHARS: usize = 64;
const MAX_TEXT_CHARS: usize = 300;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone, PartialEq)]
pub enum Problem {
    NotAllowed,
    /// A member that `additionalProperties` forbids.
    Unexpected,
    /// The types that would do.
    Type(Vec<String>),
    /// A required property.
    Missing(String),
    SeveralAlternatives,
    /// In the validator's words. `is_choice` is set for `enum` and `const`.
    Assertion {
        text: String,
        is_choice: bool,
    },
}

#[derive(Clone)]
pub enum Repair {
    Remove,
    Replace(Json),
}

#[derive(Clone, Default)]
pub struct Findings {
    problems: Vec<Problem>,
    /// It mends every one of `problems`.
    repair: Option<Repair>,
    inside: BTreeMap<Step, Rc<Findings>>,
    /// Problems with no repair, here and inside.
    unrepaired: usize,
    has_repairs: bool,
}

/// How badly a value fits one alternative of an `anyOf`. The least is the one that the caller most likely meant.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Distance {
    cannot_be_repaired: bool,
    is_other_type: bool,
    /// A member such as `"kind": "circle"` names another alternative.
    has_other_tag: bool,
    lacks_a_member: bool,
    problems: usize,
}

impl Findings {
    pub fn of(problem: Problem, repair: Option<Repair>) -> Self {
        Self {
            problems: vec![problem],
            unrepaired: usize::from(repair.is_none()),
            has_repairs: repair.is_some(),
            repair,
            inside: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.problems.is_empty() && self.inside.is_empty()
    }

    /// For a value that is invalid: whether the cause may lie in keywords that the rules leave out.
    pub fn is_vague(&self) -> bool {
        self.inside.is_empty() && !self.problems.iter().any(|problem| matches!(problem, Problem::Missing(_)))
    }

    /// Whether the value is of a kind that the rule takes, and fails only keywords such as `maxLength`.
    pub fn only_exceeds_limits(&self) -> bool {
        self.problems.iter().all(|problem| matches!(problem, Problem::Assertion { is_choice: false, .. }))
    }

    pub fn has_repairs(&self) -> bool {
        self.has_repairs
    }

    /// The types that would do, if the value has another.
    pub fn wanted_types(&self) -> Option<&[String]> {
        self.problems.iter().find_map(|problem| match problem {
            Problem::Type(types) => Some(types.as_slice()),
            _ => None,
        })
    }

    pub fn distance(&self) -> Distance {
        let is_choice = |problem: &Problem| matches!(problem, Problem::Assertion { is_choice: true, .. });
        Distance {
            cannot_be_repaired: self.unrepaired > 0,
            is_other_type: self.wanted_types().is_some(),
            has_other_tag: self.inside.values().any(|member| member.problems.iter().any(is_choice)),
            lacks_a_member: self.problems.iter().any(|problem| matches!(problem, Problem::Missing(_))),
            problems: self.unrepaired,
        }
    }

    pub fn add_inside(&mut self, step: Step, findings: Rc<Self>) {
        if !findings.is_empty() && !self.inside.contains_key(&step) {
            self.unrepaired = self.unrepaired.saturating_add(findings.unrepaired);
            self.has_repairs |= findings.has_repairs;
            self.inside.insert(step, findings);
        }
    }

    /// Adds what another subschema has found in the same value.
    pub fn merge(&mut self, other: &Self) {
        for problem in &other.problems {
            if self.problems.len() < MAX_SHOWN && !self.problems.contains(problem) {
                self.problems.push(problem.clone());
                self.unrepaired = self.unrepaired.saturating_add(usize::from(other.repair.is_none()));
            }
        }
        if self.repair.is_none() && other.repair.is_some() {
            self.repair.clone_from(&other.repair);
            self.has_repairs = true;
        }
        for (step, findings) in &other.inside {
            self.add_inside(step.clone(), findings.clone());
        }
    }

    /// `value` with every repair made, or `None` if it is to be removed.
    pub fn repair(&self, value: &Json) -> Option<Json> {
        match &self.repair {
            Some(Repair::Remove) => return None,
            Some(Repair::Replace(replacement)) => return Some(replacement.clone()),
            None => {}
        }
        let repair_inside = |step: Step, value: &Json| match self.inside.get(&step) {
            Some(findings) if findings.has_repairs => findings.repair(value),
            _ => Some(value.clone()),
        };
        if let Some(members) = value.object() {
            let repaired = members.iter().filter_map(|(key, value)| {
                Some((key.to_string(), repair_inside(Step::Key(key.to_string()), value)?))
            });
            return Some(repaired.collect::<Object>().into());
        }
        let items = value.array().unwrap_or_default();
        let repaired =
            items.iter().enumerate().filter_map(|(index, item)| repair_inside(Step::Index(index), item));
        Some(Json::array_of(&repaired.collect::<Vec<_>>()))
    }

    fn describe(&self, path: &mut Vec<String>, sentences: &mut Vec<String>) {
        for problem in self.problems.iter().take(MAX_SHOWN - sentences.len()) {
            sentences.push(problem.describe(&path.join("/")));
        }
        for (step, findings) in &self.inside {
            if sentences.len() == MAX_SHOWN {
                return;
            }
            path.push(match step {
                Step::Key(key) => shorten(key),
                Step::Index(index) => index.to_string(),
            });
            findings.describe(path, sentences);
            path.pop();
        }
    }
}

/// The first few problems.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("the value does not match the schema");
        }
        let mut sentences = Vec::new();
        self.describe(&mut Vec::new(), &mut sentences);
        f.write_str(&sentences.join("; "))
    }
}

impl Problem {
    fn describe(&self, path: &str) -> String {
        let text = match self {
            Self::NotAllowed => format!("{SUBJECT} is not allowed"),
            Self::Unexpected => {
                return format!("Additional properties are not allowed ('{path}' was unexpected)");
            }
            Self::Type(types) => format!("{SUBJECT} is not of type \"{}\"", types.join("\" or \"")),
            Self::Missing(name) => format!("{name:?} is a required property"),
            Self::SeveralAlternatives => format!("{SUBJECT} matches more than one alternative of `oneOf`"),
            Self::Assertion { text, .. } => text.chars().take(MAX_TEXT_CHARS).collect(),
        };
        if path.is_empty() {
            text.replacen(SUBJECT, "the value", 1)
        } else if text.contains(SUBJECT) {
            text.replacen(SUBJECT, &format!("`{path}`"), 1)
        } else {
            format!("in `{path}`, {text}")
        }
    }
}

/// A caller's key, cut to a length that suits a message.
pub fn shorten(key: &str) -> String {
    key.chars().take(MAX_KEY_CHARS).collect()
}
