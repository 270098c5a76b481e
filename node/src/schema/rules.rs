//! A schema as a table of its subschemas, for [`explain`](super::explain) to walk.

use std::collections::HashMap;
use std::sync::OnceLock;

use hivemesh_addon_sdk::{Json, Value, json};
use jsonschema::{Draft, Validator};
use percent_encoding::percent_decode_str;
use serde_json::Map;

use super::pattern::Pattern;
use super::timed::Timed;

/// Keywords that say something about one value alone. The validator checks and words these.
#[rustfmt::skip]
const ASSERTIONS: &[&str] = &[
    "const", "enum", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength",
    "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties",
    "dependentRequired", "not",
];

/// An index into [`Rules`].
pub type RuleId = usize;

/// The root is the first.
pub struct Rules {
    rules: Vec<Rule>,
    draft: Draft,
}

/// One subschema. Keywords that have no field here are left out, so it may allow more than the schema does.
#[derive(Default)]
pub struct Rule {
    /// The schema `false`.
    pub allows_nothing: bool,
    /// Empty for any type.
    pub types: Vec<String>,
    /// Of `enum` or `const`.
    pub choices: Vec<Value>,
    pub required: Vec<String>,
    pub reference: Option<RuleId>,
    pub all_of: Vec<RuleId>,
    pub any_of: Vec<RuleId>,
    pub one_of: Vec<RuleId>,
    /// Of `if`.
    pub condition: Option<RuleId>,
    pub then: Option<RuleId>,
    pub otherwise: Option<RuleId>,
    pub properties: HashMap<String, RuleId>,
    pub pattern_properties: Vec<(Pattern, RuleId)>,
    pub other_properties: Option<RuleId>,
    pub first_items: Vec<RuleId>,
    pub other_items: Option<RuleId>,
    assertions: Map<String, Value>,
    compiled_assertions: OnceLock<Option<Validator<Timed>>>,
}

impl Rule {
    /// The rules that apply to the member with this name.
    pub fn of_member(&self, name: &str) -> Vec<RuleId> {
        let by_pattern = self.pattern_properties.iter().filter(|(pattern, _)| pattern.matches(name));
        let mut ids: Vec<_> =
            self.properties.get(name).into_iter().chain(by_pattern.map(|(_, id)| id)).copied().collect();
        if ids.is_empty() {
            ids.extend(self.other_properties);
        }
        ids
    }
}

impl Rules {
    pub fn new(source: &Json, draft: Draft) -> Self {
        let root: Value = source.parse().unwrap_or_default();
        let mut builder = Builder { root: &root, draft, schemas: Vec::new(), ids: HashMap::new() };
        builder.id(&root);
        let mut rules = Vec::new();
        while let Some(schema) = builder.schemas.get(rules.len()).copied() {
            rules.push(builder.rule(schema));
        }
        Self { rules, draft }
    }

    pub fn get(&self, id: RuleId) -> &Rule {
        &self.rules[id]
    }

    /// `None` if the rule has no assertions, or one that cannot stand alone.
    pub fn assertions<'a>(&self, rule: &'a Rule) -> Option<&'a Validator<Timed>> {
        if rule.assertions.is_empty() {
            return None;
        }
        let compile = || {
            super::validator(&json!(rule.assertions), Some(self.draft)).ok().map(|(validator, _)| validator)
        };
        rule.compiled_assertions.get_or_init(compile).as_ref()
    }
}

struct Builder<'a> {
    root: &'a Value,
    draft: Draft,
    /// By id.
    schemas: Vec<&'a Value>,
    ids: HashMap<*const Value, RuleId>,
}

impl<'a> Builder<'a> {
    fn id(&mut self, schema: &'a Value) -> RuleId {
        *self.ids.entry(schema).or_insert_with(|| {
            self.schemas.push(schema);
            self.schemas.len() - 1
        })
    }

    fn ids(&mut self, list: &'a Value) -> Vec<RuleId> {
        list.as_array().into_iter().flatten().map(|schema| self.id(schema)).collect()
    }

    fn optional_id(&mut self, schema: &'a Value) -> Option<RuleId> {
        (schema.is_object() || schema.is_boolean()).then(|| self.id(schema))
    }

    fn reference(&mut self, schema: &Value) -> Option<RuleId> {
        let fragment = schema["$ref"].as_str()?.strip_prefix('#')?;
        let target = self.root.pointer(&percent_decode_str(fragment).decode_utf8_lossy())?;
        Some(self.id(target))
    }

    fn rule(&mut self, schema: &'a Value) -> Rule {
        let reference = self.reference(schema);
        let ignores_siblings = matches!(self.draft, Draft::Draft4 | Draft::Draft6 | Draft::Draft7);
        if ignores_siblings && schema.get("$ref").is_some() {
            return Rule { reference, ..Rule::default() };
        }
        let (first_items, other_items) = if schema["items"].is_array() {
            (&schema["items"], &schema["additionalItems"])
        } else {
            (&schema["prefixItems"], &schema["items"])
        };
        let properties = schema["properties"].as_object().into_iter().flatten();
        let patterns = schema["patternProperties"].as_object().into_iter().flatten();
        let choices = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        let assertions =
            ASSERTIONS.iter().filter_map(|&key| Some((key.to_owned(), schema.get(key)?.clone())));
        let has_conditions = !matches!(self.draft, Draft::Draft4 | Draft::Draft6);
        Rule {
            allows_nothing: *schema == false,
            types: texts(&schema["type"]),
            choices: choices.cloned().collect(),
            required: texts(&schema["required"]),
            reference,
            all_of: self.ids(&schema["allOf"]),
            any_of: self.ids(&schema["anyOf"]),
            one_of: self.ids(&schema["oneOf"]),
            condition: if has_conditions { self.optional_id(&schema["if"]) } else { None },
            then: self.optional_id(&schema["then"]),
            otherwise: self.optional_id(&schema["else"]),
            properties: properties.map(|(name, property)| (name.clone(), self.id(property))).collect(),
            pattern_properties: patterns
                .filter_map(|(pattern, property)| {
                    Some((Pattern::compile(&json!(pattern)).ok()?, self.id(property)))
                })
                .collect(),
            other_properties: self.optional_id(&schema["additionalProperties"]),
            first_items: self.ids(first_items),
            other_items: self.optional_id(other_items),
            assertions: assertions.collect(),
            compiled_assertions: OnceLock::new(),
        }
    }
}

/// A string, or a list of them.
fn texts(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).map(String::from).collect()
}
