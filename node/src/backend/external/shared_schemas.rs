//! Named schemas that many tools refer to. Each tool must carry its own copy of those that it needs, so a tool
//! gets the nearest ones in full, and past a budget, stand-ins that accept anything.

use std::collections::{HashMap, HashSet, VecDeque};

use hivemesh_addon_sdk::{Json, Object, Value, json};

/// Bytes of `$defs` in one schema.
const MAX_DEFS_SIZE: usize = 32 << 10;
const MIN_DEFS_SIZE: usize = 2 << 10;
/// The tools of one addon share this, within the bounds above.
const DEFS_SIZE_OF_ADDON: usize = 32 << 20;

/// A schema, and the names that it refers to.
pub struct LinkedSchema {
    pub schema: Json,
    pub links: Vec<String>,
}

/// Caches each schema by name, so that it is converted once however many tools use it.
pub struct SharedSchemas {
    by_name: HashMap<String, LinkedSchema>,
    /// For one tool.
    budget: usize,
}

/// A schema that refers to `name`, which it adds to `links`.
pub fn link(name: &str, links: &mut Vec<String>) -> Value {
    links.push(name.to_owned());
    json!({"$ref": format!("#/$defs/{name}")})
}

impl SharedSchemas {
    pub fn for_tools(count: usize) -> Self {
        let budget = (DEFS_SIZE_OF_ADDON / count.max(1)).clamp(MIN_DEFS_SIZE, MAX_DEFS_SIZE);
        Self { by_name: HashMap::new(), budget }
    }

    /// `root` with the `$defs` that `links` lead to, breadth first. `make` converts a schema that is not cached.
    pub fn complete<E>(
        &mut self,
        root: Object,
        links: Vec<String>,
        mut make: impl FnMut(&str) -> Result<LinkedSchema, E>,
    ) -> Result<Json, E> {
        let mut queue = VecDeque::from(links);
        let mut seen = HashSet::new();
        let mut definitions = Vec::new();
        let mut size = 0;
        while let Some(name) = queue.pop_front() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if size >= self.budget {
                definitions.push((name, Json::EMPTY_OBJECT));
                continue;
            }
            if !self.by_name.contains_key(&name) {
                self.by_name.insert(name.clone(), make(&name)?);
            }
            let LinkedSchema { schema, links } = &self.by_name[&name];
            size += schema.as_bytes().len();
            queue.extend(links.iter().cloned());
            definitions.push((name, schema.clone()));
        }
        if definitions.is_empty() {
            return Ok(root.into());
        }
        Ok(root.with("$defs", Object::from_iter(definitions)).into())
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
            Ok::<_, ()>(LinkedSchema {
                schema: json!({"type": "object", "properties": Value::from_iter(properties)}).into(),
                links,
            })
        };
        let root = Object::new().with("$ref", json!("#/$defs/x"));
        let schema = SharedSchemas::for_tools(1).complete(root, vec!["x".into()], make).unwrap();
        assert!(schema.as_bytes().len() < 2 * MAX_DEFS_SIZE);
        assert!(!jsonschema::is_valid(&schema.parse().unwrap(), &json!({"l": {"r": 1}})));
    }
}
