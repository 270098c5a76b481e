//! Arguments that the manifest sets on every call of a tool. A caller can neither see nor replace them.

use std::collections::BTreeMap;

use hivemesh_addon_sdk::{Json, Object};

const MAX_DEPTH: usize = 8;

pub struct FixedArguments {
    values: Object,
    /// The schema of each argument that the tool declares, the fixed ones included.
    declared: BTreeMap<String, Json>,
}

impl FixedArguments {
    /// Takes the arguments that `values` names out of a tool's input schema.
    pub fn take_from(schema: &mut Object, values: &Object) -> Self {
        let mut fixed = Self { values: values.clone(), declared: BTreeMap::new() };
        fixed.remove_from(schema, 0);
        fixed.remove_from_root_definition(schema);
        for (name, value) in values.iter() {
            if let Some(typed) = fixed.declared.get(&*name).and_then(|schema| of_declared_type(value, schema))
            {
                fixed.values.set(name.into_owned(), typed);
            }
        }
        fixed
    }

    fn remove_from(&mut self, schema: &mut Object, depth: usize) {
        let is_fixed = |name: &str| self.values.get(name).is_some();
        if let Some(properties) = schema.get("properties").and_then(Json::object) {
            let all = properties.iter().map(|(name, property)| (name.into_owned(), property.clone()));
            let all: Vec<_> = all.collect();
            schema.set(
                "properties",
                all.iter().filter(|(name, _)| !is_fixed(name)).cloned().collect::<Object>(),
            );
            self.declared.extend(all);
        }
        if let Some(mut required) = schema.get("required").and_then(Json::array) {
            required.retain(|name| !name.string().is_some_and(|name| is_fixed(&name)));
            schema.set("required", Json::array_of(&required));
        }
        for key in ["allOf", "anyOf", "oneOf"] {
            let Some(mut branches) = schema.get(key).and_then(Json::array).filter(|_| depth < MAX_DEPTH)
            else {
                continue;
            };
            for branch in &mut branches {
                if let Some(mut members) = branch.object() {
                    self.remove_from(&mut members, depth + 1);
                    *branch = members.into();
                }
            }
            schema.set(key, Json::array_of(&branches));
        }
    }

    /// Some generators put the whole schema under `$defs`, and leave only a reference at the root.
    fn remove_from_root_definition(&mut self, schema: &mut Object) -> Option<()> {
        let reference = schema.string("$ref")?.into_owned();
        let (container, name) = reference.strip_prefix("#/")?.split_once('/')?;
        let definitions = schema.get(container)?.object()?;
        let mut root = definitions.get(name)?.object()?;
        self.remove_from(&mut root, 0);
        schema.set(container.to_owned(), definitions.with(name.to_owned(), root));
        Some(())
    }

    pub fn undeclared(&self) -> impl Iterator<Item = String> {
        self.values.iter().map(|(name, _)| name.into_owned()).filter(|name| !self.declared.contains_key(name))
    }

    pub fn other_names(&self) -> impl Iterator<Item = &str> {
        self.declared.keys().map(String::as_str).filter(|name| self.values.get(name).is_none())
    }

    /// Some servers read names whatever their letter case and separators, so a lookalike of a fixed one is dropped too.
    pub fn added_to(&self, arguments: Option<&Json>) -> Json {
        let stands_for_fixed = |name: &str| {
            let is_lookalike = || self.values.iter().any(|(fixed, _)| folded(&fixed).eq(folded(name)));
            self.values.get(name).is_some() || (!self.declared.contains_key(name) && is_lookalike())
        };
        let given = arguments.and_then(Json::object).unwrap_or_default();
        let members = given.iter().filter(|(name, _)| !stands_for_fixed(name)).chain(self.values.iter());
        members.map(|(name, value)| (name.into_owned(), value.clone())).collect::<Object>().into()
    }
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// A variable is always a text. `None` unless `value` is a text that spells the number or flag that `schema` asks for.
fn of_declared_type(value: &Json, schema: &Json) -> Option<Json> {
    let spelled = Json::from_text(value.string()?.trim().to_owned()).ok()?;
    let schema: serde_json::Value = schema.parse().ok()?;
    let alternatives = schema["anyOf"].as_array().into_iter().flatten().chain([&schema]);
    let takes = |kind: &str| {
        let mut types = alternatives.clone().map(|schema| &schema["type"]);
        types.any(|types| {
            types == kind || types.as_array().is_some_and(|types| types.iter().any(|other| other == kind))
        })
    };
    let fits = match spelled.parse().ok()? {
        serde_json::Value::Number(_) => takes("number") || takes("integer"),
        serde_json::Value::Bool(_) => takes("boolean"),
        _ => false,
    };
    (fits && !takes("string")).then_some(spelled)
}
