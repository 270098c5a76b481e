//! `${VAR}` and `${VAR:-default}`. A `$` without braces is left alone, for passwords and shell scripts.

use serde_json::Value;

/// Looks up a variable.
pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A variable that has neither a value nor a default.
#[derive(Debug, thiserror::Error)]
#[error("the variable {name} is not set")]
pub struct UnsetVariable {
    pub name: String,
}

/// Expands every string in `value`, and adds the variables' values to `used`.
pub(super) fn expand(value: &mut Value, lookup: Lookup, used: &mut Vec<String>) -> Result<(), UnsetVariable> {
    match value {
        Value::String(text) => *text = expand_text(text, lookup, used)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand(item, lookup, used))?,
        Value::Object(members) => members.values_mut().try_for_each(|item| expand(item, lookup, used))?,
        _ => {}
    }
    Ok(())
}

/// Expands the variables in a text, and adds their values to `used`.
pub fn expand_text(mut rest: &str, lookup: Lookup, used: &mut Vec<String>) -> Result<String, UnsetVariable> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        // `$${` is a literal `${`.
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((inside, after)) = after.split_once('}') else { break };
        let (name, default) = match inside.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inside, None),
        };
        out.push_str(before);
        match (lookup(name), default) {
            (Some(value), Some(default)) if value.is_empty() => out.push_str(default),
            (Some(value), _) => {
                out.push_str(&value);
                used.push(value);
            }
            (None, Some(default)) => out.push_str(default),
            (None, None) => return Err(UnsetVariable { name: name.to_owned() }),
        }
        rest = after;
    }
    Ok(out + rest)
}
