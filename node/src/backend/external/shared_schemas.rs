//! Named schemas that many tools refer to. Each tool must carry its own copy of those that it needs, so a tool
//! gets the nearest ones in full, and past a budget, stand-ins that accept anything.

use std::collections::{HashMap, HashSet, VecDeque};

use hivemesh_addon_sdk::{Json, Object, Value, json};

/// Bytes of `$defs` in one schema.
const BUDGET: usize = 32 << 10;

/// A schema, and the names that it refers to.
pub struct Linked {
    pub schema: Json,
    pub links: Vec<String>,
}

/// Each is made once, however many tools use it.
#[derive(Default)]
pub struct SharedSchemas(HashMap<String, Linked>);

/// A schema that refers to `name`, which it adds to `links`.
pub fn link(name: &str, links: &mut Vec<String>) -> Value {
    links.push(name.to_owned());
    json!({"$ref": format!("#/$defs/{name}")})
}

impl SharedSchemas {
    /// `root` with the `$defs` that `links` lead to.
    pub fn complete(
        &mut self,
        root: Object,
        links: Vec<String>,
        mut make: impl FnMut(&str) -> Result<Linked, String>,
    ) -> Result<Json, String> {
        let (mut queue, mut seen) = (VecDeque::from(links), HashSet::new());
        let (mut definitions, mut size) = (Vec::new(), 0);
        while let Some(name) = queue.pop_front() {
            if !seen.insert(name.clone()) {
                continue;
            } else if size >= BUDGET {
                definitions.push((name, Json::EMPTY_OBJECT));
                continue;
            } else if !self.0.contains_key(&name) {
                self.0.insert(name.clone(), make(&name)?);
            }
            let Linked { schema, links } = &self.0[&name];
            size += schema.as_bytes().len();
            queue.extend(links.iter().cloned());
            definitions.push((name, schema.clone()));
        }
        Ok(if definitions.is_empty() { root } else { root.with("$defs", Object::from_iter(definitions)) }
            .into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_that_reaches_endless_others_stays_small_and_whole() {
        let make = |name: &str| {
            let mut links = Vec::new();
            let properties = ["l", "r"].map(|side| (side, link(&format!("{name}{side}"), &mut links)));
            Ok(Linked {
                schema: json!({"type": "object", "properties": Value::from_iter(properties)}).into(),
                links,
            })
        };
        let root = Object::new().with("$ref", json!("#/$defs/x"));
        let schema = SharedSchemas::default().complete(root, vec!["x".into()], make).unwrap();
        assert!(schema.as_bytes().len() < 2 * BUDGET);
        assert!(!jsonschema::is_valid(&schema.parse().unwrap(), &json!({"l": {"r": 1}})));
    }
}
