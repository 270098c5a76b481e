//! Finds out why a value is invalid. Each `$ref` target is applied to each value once, and of the alternatives
//! of an `anyOf` only the closest is reported, so the work grows with the schema times the value.

use std::collections::HashMap;
use std::rc::Rc;

use hivemesh_addon_sdk::{Json, Value};
use jsonschema::JsonType;
use jsonschema::error::ValidationErrorKind;
use jsonschema::json::{Array as _, JsonNumber, Node as _, NodeIdentity, Object as _};

use super::findings::{Findings, Problem, Repair, SUBJECT, Step};
use super::rules::{Rule, RuleId, Rules};
use super::timed::{self, Node};

/// These bound memory and the stack. Past either, or the time limit, nothing more is found.
const MAX_KEPT: usize = 100_000;
const MAX_RECURSION: usize = 600;

pub fn explain(rules: &Rules, root: Node<'_>) -> Findings {
    Explainer { rules, known: HashMap::new(), spelled: HashMap::new(), kept: 0, recursion: 0 }.visit(0, root)
}

struct Explainer<'a> {
    rules: &'a Rules,
    /// What each `$ref` target has found in each value.
    known: HashMap<(RuleId, Option<NodeIdentity>), Rc<Findings>>,
    /// The JSON that each string spells, so that the alternatives of an `anyOf` share one copy.
    spelled: HashMap<Option<NodeIdentity>, Option<Json>>,
    /// How many findings have been stored.
    kept: usize,
    recursion: usize,
}

impl Explainer<'_> {
    fn visit(&mut self, id: RuleId, node: Node<'_>) -> Findings {
        if self.kept >= MAX_KEPT || self.recursion >= MAX_RECURSION || !timed::spend(16) {
            return Findings::default();
        }
        let rule = self.rules.get(id);
        if rule.allows_nothing {
            return Findings::of(Problem::NotAllowed, None);
        }
        if !rule.types.is_empty() && !has_any_type(node, &rule.types) {
            return Findings::of(Problem::Type(rule.types.clone()), self.conversion(rule, node));
        }
        self.recursion += 1;
        let mut findings = self.assertions(rule, node);
        self.members(rule, node, &mut findings);
        self.items(rule, node, &mut findings);
        if let Some(target) = rule.reference {
            findings.merge(&self.reference(target, node));
        }
        for &part in &rule.all_of {
            findings.merge(&self.visit(part, node));
        }
        findings.merge(&self.alternatives(&rule.any_of, node, usize::MAX));
        findings.merge(&self.alternatives(&rule.one_of, node, 1));
        self.branch(rule, node, &mut findings);
        self.recursion -= 1;
        findings
    }

    fn assertions(&mut self, rule: &Rule, node: Node<'_>) -> Findings {
        let Some(Err(error)) = self.rules.assertions(rule).map(|validator| validator.validate(node)) else {
            return Findings::default();
        };
        let is_choice =
            matches!(error.kind(), ValidationErrorKind::Enum { .. } | ValidationErrorKind::Constant { .. });
        let problem = Problem::Assertion { text: error.masked_with(SUBJECT).to_string(), is_choice };
        Findings::of(problem, self.conversion(rule, node))
    }

    fn members(&mut self, rule: &Rule, node: Node<'_>, findings: &mut Findings) {
        let Some(object) = node.as_object() else { return };
        let missing = |name: &str| Findings::of(Problem::Missing(name.to_owned()), None);
        for name in rule.required.iter().filter(|name| object.get(name).is_none()) {
            findings.merge(&missing(name));
        }
        for (name, value) in object.members() {
            let ids = rule.of_member(&name);
            let mut found = Findings::default();
            for &id in &ids {
                found.merge(&self.visit(id, value));
            }
            if found.is_empty() {
                continue;
            }
            if value.is_null() && !rule.required.iter().any(|required| *required == name) {
                found = Findings::of(Problem::NotAllowed, Some(Repair::Remove));
            } else if rule.other_properties.is_some_and(|id| ids == [id] && self.rules.get(id).allows_nothing)
            {
                found = Findings::of(Problem::Unexpected, None);
            }
            findings.add_inside(Step::Key(name.into_owned()), self.keep(found));
        }
    }

    fn items(&mut self, rule: &Rule, node: Node<'_>, findings: &mut Findings) {
        let Some(array) = node.as_array() else { return };
        for (index, item) in array.elements().enumerate() {
            let Some(id) = rule.first_items.get(index).copied().or(rule.other_items) else { return };
            let found = self.visit(id, item);
            if !found.is_empty() {
                findings.add_inside(Step::Index(index), self.keep(found));
            }
        }
    }

    /// Applies `then` or `else`.
    fn branch(&mut self, rule: &Rule, node: Node<'_>, findings: &mut Findings) {
        let Some(condition) = rule.condition else { return };
        let unmet = self.visit(condition, node);
        // A repair may change which branch applies, so that is left to the next round.
        if unmet.has_repairs() && findings.has_repairs() {
            return;
        }
        let branch = if unmet.is_empty() { rule.then } else { rule.otherwise };
        if let Some(branch) = branch {
            findings.merge(&self.visit(branch, node));
        }
    }

    fn reference(&mut self, target: RuleId, node: Node<'_>) -> Rc<Findings> {
        let key = (target, node.identity());
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        // A cycle of references that comes back to this value finds nothing more in it.
        self.known.insert(key, Rc::default());
        let found = self.visit(target, node);
        let found = self.keep(found);
        self.known.insert(key, found.clone());
        found
    }

    fn alternatives(&mut self, alternatives: &[RuleId], node: Node<'_>, max_matches: usize) -> Findings {
        let mut all: Vec<_> = alternatives.iter().map(|&id| self.visit(id, node)).collect();
        let matches = all.iter().filter(|found| found.is_empty()).count();
        if matches > max_matches && self.kept < MAX_KEPT && !timed::is_over() {
            return Findings::of(Problem::SeveralAlternatives, None);
        }
        if matches > 0 || all.is_empty() {
            return Findings::default();
        }
        // A string that some alternative would take, but for a limit, is meant as a string.
        if node.is_string()
            && let Some(index) = all.iter().position(Findings::only_exceeds_limits)
        {
            return all.swap_remove(index);
        }
        all.sort_by_cached_key(Findings::distance);
        if all[0].wanted_types().is_none() || all[0].has_repairs() {
            return all.swap_remove(0);
        }
        let mut types: Vec<_> = all.iter().filter_map(Findings::wanted_types).flatten().cloned().collect();
        types.sort();
        types.dedup();
        Findings::of(Problem::Type(types), None)
    }

    /// The number, boolean, array or object that a string spells, if that is what the rule wants in place of a string.
    fn conversion(&mut self, rule: &Rule, node: Node<'_>) -> Option<Repair> {
        if !node.is_string() || rule.types.iter().any(|name| name == "string") {
            return None;
        }
        let parse = || Json::from_text(node.as_string()?.into_owned()).ok();
        let spelled = self.spelled.entry(node.identity()).or_insert_with(parse).clone()?;
        let spelled_type = match spelled.as_bytes().first()? {
            b'"' | b'n' => return None,
            b'{' => JsonType::Object,
            b'[' => JsonType::Array,
            b't' | b'f' => JsonType::Boolean,
            _ => JsonType::Number,
        };
        let is_wanted = match spelled_type {
            JsonType::Number | JsonType::Boolean if rule.types.is_empty() => {
                spelled.parse::<Value>().is_ok_and(|value| rule.choices.contains(&value))
            }
            JsonType::Number => rule.types.iter().any(|name| name == "number" || name == "integer"),
            other => rule.types.iter().any(|name| name == other.as_str()),
        };
        is_wanted.then_some(Repair::Replace(spelled))
    }

    fn keep(&mut self, findings: Findings) -> Rc<Findings> {
        self.kept += 1;
        Rc::new(findings)
    }
}

fn has_any_type(node: Node<'_>, types: &[String]) -> bool {
    let is_integer = || node.as_number().is_some_and(|number| JsonNumber::is_integer(&number));
    types.iter().any(|name| name == node.json_type().as_str() || (name == "integer" && is_integer()))
}
