//! Arguments that the manifest sets on every call of a tool. A caller can neither see nor replace them.

use std::collections::BTreeMap;

use hivemesh_addon_sdk::{Json, Object, Value};

const COMPOSITIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// References that are followed for one tool, which may form cycles.
const MAX_REFERENCES: usize = 64;
const MAX_DEPTH: usize = 16;

/// The fixed members of one object: a tool's arguments, or one of those.
#[derive(Default)]
pub struct FixedArguments {
    values: Object,
    /// By the argument that they are in. The manifest names them as `ARGUMENT.MEMBER`.
    inner: BTreeMap<String, Self>,
    /// The schema of each member that is declared, the fixed ones included.
    declared: BTreeMap<String, Json>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} must be an object")]
pub struct NotAnObject(String);

/// A tool's whole input schema, which references lead into.
struct Root {
    schema: Object,
    inlined: Vec<String>,
}

impl Root {
    /// `schema` with what it refers to in the place of its `$ref`, so that it can be changed for this use alone.
    fn inline(&mut self, schema: &Json) -> Object {
        let mut own = schema.object().unwrap_or_default();
        while let Some(reference) = own.string("$ref").map(String::from)
            && let Some(target) =
                definition_of(&self.schema, &reference).filter(|_| self.inlined.len() < MAX_REFERENCES)
        {
            own.remove("$ref");
            // The two may both have `properties` or `required`.
            if own.get("properties").is_some() || own.get("required").is_some() {
                let mut parts = own.get("allOf").and_then(Json::array).unwrap_or_default();
                parts.push(target.into());
                own.set("allOf", Json::array_of(&parts));
            } else {
                own = own
                    .iter()
                    .fold(target, |merged, (key, value)| merged.with(key.into_owned(), value.clone()));
            }
            self.inlined.push(reference);
        }
        own
    }

    /// Removes the definitions that were inlined and that nothing refers to any more. They show the fixed arguments.
    fn remove_unused(&self, schema: &mut Object) {
        for reference in &self.inlined {
            let Some((container, name)) = place_of(reference) else { continue };
            let mut definitions = schema.get(container).and_then(Json::object).unwrap_or_default();
            definitions.remove(name);
            let without = schema.clone().with(container.to_owned(), definitions);
            if !without.to_json().to_string().contains(&Json::of(reference).to_string()) {
                *schema = without;
            }
        }
    }
}

/// The two steps of a reference such as `#/$defs/Name`.
fn place_of(reference: &str) -> Option<(&str, &str)> {
    reference.strip_prefix("#/")?.split_once('/')
}

fn definition_of(schema: &Object, reference: &str) -> Option<Object> {
    let (container, name) = place_of(reference)?;
    schema.get(container)?.object()?.get(name)?.object()
}

impl FixedArguments {
    /// Takes the arguments that `values` names out of a tool's input schema.
    pub fn take_from(schema: &mut Object, values: &Object) -> Self {
        let mut root = Root { schema: schema.clone(), inlined: Vec::new() };
        let mut fixed = Self { values: values.clone(), ..Self::default() };
        *schema = fixed.without_fixed(&schema.to_json(), &mut root, 0);
        root.remove_unused(schema);
        fixed
    }

    fn without_fixed(&mut self, schema: &Json, root: &mut Root, depth: usize) -> Object {
        let mut schema = root.inline(schema);
        if let Some(properties) = schema.get("properties").and_then(Json::object) {
            schema.set("properties", self.open_properties(&properties, root, depth));
        }
        if let Some(required) = schema.get("required") {
            schema.set("required", self.open_names(required));
        }
        if let Some(dependents) = schema.get("dependentRequired").and_then(Json::object) {
            let open = dependents.iter().filter(|(name, _)| self.values.get(name).is_none());
            schema.set(
                "dependentRequired",
                open.map(|(name, names)| (name.into_owned(), self.open_names(names))).collect::<Object>(),
            );
        }
        for key in COMPOSITIONS {
            let Some(mut branches) = schema.get(key).and_then(Json::array).filter(|_| depth < MAX_DEPTH)
            else {
                continue;
            };
            for branch in branches.iter_mut().filter(|branch| branch.is_object()) {
                *branch = self.without_fixed(branch, root, depth + 1).into();
            }
            schema.set(key, Json::array_of(&branches));
        }
        schema
    }

    fn open_names(&self, names: &Json) -> Json {
        let mut names = names.array().unwrap_or_default();
        names.retain(|name| name.string().is_none_or(|name| self.values.get(&name).is_none()));
        Json::array_of(&names)
    }

    fn open_properties(&mut self, properties: &Object, root: &mut Root, depth: usize) -> Object {
        self.declared.extend(properties.iter().map(|(name, schema)| (name.into_owned(), schema.clone())));
        for (path, value) in self.values.clone().iter() {
            if let Some(schema) = properties.get(&path) {
                self.values.set(path.into_owned(), of_declared_type(value, schema, &root.schema));
            } else if let Some((outer, member)) =
                path.split_once('.').filter(|(outer, _)| properties.get(outer).is_some())
            {
                self.values.remove(&path);
                self.inner.entry(outer.to_owned()).or_default().values.set(member.to_owned(), value.clone());
            }
        }
        let mut open = Vec::new();
        for (name, schema) in properties.iter().filter(|(name, _)| self.values.get(name).is_none()) {
            let schema = match self.inner.get_mut(&*name) {
                Some(inner) => inner.without_fixed(schema, root, depth + 1).into(),
                None => schema.clone(),
            };
            open.push((name.into_owned(), schema));
        }
        open.into_iter().collect()
    }

    pub fn undeclared(&self) -> Vec<String> {
        let mut names: Vec<_> = self.values.iter().map(|(name, _)| name.into_owned()).collect();
        names.retain(|name| !self.declared.contains_key(name));
        for (outer, inner) in &self.inner {
            names.extend(inner.undeclared().iter().map(|member| format!("{outer}.{member}")));
        }
        names
    }

    pub fn other_names(&self) -> impl Iterator<Item = &str> {
        self.declared.keys().map(String::as_str).filter(|name| self.values.get(name).is_none())
    }

    /// Some servers read names whatever their letter case and separators, so a lookalike of a fixed one is dropped too.
    pub fn added_to(&self, arguments: Option<&Json>) -> Result<Json, NotAnObject> {
        let given = match arguments.filter(|arguments| !arguments.is_null()) {
            Some(arguments) => as_object(arguments).ok_or(NotAnObject("the arguments".to_owned()))?,
            None => Object::new(),
        };
        let mut set = self.values.clone();
        for (name, inner) in &self.inner {
            set.set(
                name.clone(),
                inner.added_to(given.get(name)).map_err(|_| NotAnObject(format!("`{name}`")))?,
            );
        }
        let is_replaced = |name: &str| {
            let is_lookalike = || set.iter().any(|(fixed, _)| folded(&fixed).eq(folded(name)));
            set.get(name).is_some() || (!self.declared.contains_key(name) && is_lookalike())
        };
        let members = given.iter().filter(|(name, _)| !is_replaced(name)).chain(set.iter());
        Ok(members.map(|(name, value)| (name.into_owned(), value.clone())).collect::<Object>().into())
    }
}

/// Models often put an object's JSON in a string.
fn as_object(value: &Json) -> Option<Object> {
    value.object().or_else(|| Object::from_text(&value.string()?.into_owned().into()).ok())
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// A variable is always a text. This makes it the number or flag that it spells, if `schema` asks for that.
fn of_declared_type(value: &Json, schema: &Json, root: &Object) -> Json {
    let Some(spelled) = value.string().and_then(|text| Json::from_text(text.trim().to_owned()).ok()) else {
        return value.clone();
    };
    let types = types_of(schema, root);
    let takes = |kind: &str| types.iter().any(|other| other == kind);
    let fits = match spelled.parse() {
        Ok(Value::Number(_)) => takes("number") || takes("integer"),
        Ok(Value::Bool(_)) => takes("boolean"),
        _ => false,
    };
    if fits && !takes("string") { spelled } else { value.clone() }
}

/// Those of a schema, of what it refers to, and of its branches.
fn types_of(schema: &Json, root: &Object) -> Vec<String> {
    let mut types = Vec::new();
    let mut pending: Vec<_> = schema.object().into_iter().collect();
    for _ in 0..MAX_REFERENCES {
        let Some(schema) = pending.pop() else { break };
        types.extend(schema.string("type").map(String::from));
        types
            .extend(schema.get("type").and_then(|list| list.parse::<Vec<String>>().ok()).unwrap_or_default());
        pending.extend(schema.string("$ref").and_then(|reference| definition_of(root, &reference)));
        let branches = COMPOSITIONS.iter().filter_map(|key| schema.get(key)?.array()).flatten();
        pending.extend(branches.filter_map(|branch| branch.object()));
    }
    types
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::json;

    use super::*;

    #[test]
    fn a_fixed_argument_or_member_leaves_the_schema_wherever_that_declares_it() {
        let schema = json!({
            "allOf": [{"$ref": "#/$defs/Scope"}],
            "properties": {"body": {"$ref": "#/$defs/Page"}},
            "dependentRequired": {"body": ["limit"]},
            "$defs": {
                "Scope": {"properties": {"limit": {"oneOf": [{"$ref": "#/$defs/Count"}]}}, "required": ["limit"]},
                "Page": {"properties": {"owner": {}, "title": {}}, "required": ["owner", "title"]},
                "Count": {"type": "integer"},
            },
        });
        let object = |value: Value| Json::from(value).object().unwrap();
        let mut schema = object(schema);
        let fixed =
            FixedArguments::take_from(&mut schema, &object(json!({"limit": "5", "body.owner": "me"})));
        let text = schema.to_json().to_string();
        assert!(
            !text.contains("limit") && !text.contains("owner") && fixed.undeclared().is_empty(),
            "{text}"
        );
        let given = json!({"limit": 9, "body": {"title": "t", "Owner": "you"}, "BODY": {}}).into();
        let sent: Value = fixed.added_to(Some(&given)).unwrap().parse().unwrap();
        assert_eq!(sent, json!({"limit": 5, "body": {"title": "t", "owner": "me"}}));
        let with_body = |body: Value| fixed.added_to(Some(&json!({"body": body}).into()));
        assert_eq!(with_body(json!(r#"{"title": "t"}"#)).unwrap().parse::<Value>().unwrap(), sent);
        assert_eq!(with_body(json!([1])).unwrap_err().to_string(), "`body` must be an object");
    }
}
