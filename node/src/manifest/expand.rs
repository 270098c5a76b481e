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

/// Gives the text for a variable that has neither a value nor a default. It is told whether that begins its text.
pub(super) type OnUnset<'a> = &'a mut dyn FnMut(&str, bool) -> Result<&'static str, UnsetVariable>;

/// Expands every string in `value`, and adds the variables' values to `used`.
pub(super) fn expand(
    value: &mut Value,
    lookup: Lookup,
    on_unset: OnUnset,
    used: &mut Vec<String>,
) -> Result<(), UnsetVariable> {
    match value {
        Value::String(text) => *text = expand_with(text, lookup, on_unset, used)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand(item, lookup, on_unset, used))?,
        Value::Object(members) => {
            members.values_mut().try_for_each(|item| expand(item, lookup, on_unset, used))?
        }
        _ => {}
    }
    Ok(())
}

/// Expands the variables in a text, and adds their values to `used`.
pub fn expand_text(text: &str, lookup: Lookup, used: &mut Vec<String>) -> Result<String, UnsetVariable> {
    expand_with(text, lookup, &mut |name, _| Err(UnsetVariable { name: name.to_owned() }), used)
}

fn expand_with(
    mut rest: &str,
    lookup: Lookup,
    on_unset: OnUnset,
    used: &mut Vec<String>,
) -> Result<String, UnsetVariable> {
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
            (None, None) => out.push_str(on_unset(name, out.is_empty())?),
        }
        rest = after;
    }
    Ok(out + rest)
}
