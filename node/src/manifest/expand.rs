//! `${VAR}` and `${VAR:-default}`. A `$` without braces is left alone, for passwords and shell scripts.

use serde_json::Value;

/// Looks up a variable.
pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Expands every string in `value`, and adds what the variables held to `used`. Fails with an unset name.
pub(super) fn expand(value: &mut Value, lookup: Lookup, used: &mut Vec<String>) -> Result<(), String> {
    match value {
        Value::String(text) => *text = expand_text(text, lookup, used)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand(item, lookup, used))?,
        Value::Object(members) => members.values_mut().try_for_each(|item| expand(item, lookup, used))?,
        _ => {}
    }
    Ok(())
}

/// Expands the variables in a text, and adds what they held to `used`. Fails with an unset name.
pub fn expand_text(mut rest: &str, lookup: Lookup, used: &mut Vec<String>) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((inside, after)) = after.split_once('}') else { break };
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
        out.push_str(before);
        match lookup(name).filter(|value| default.is_none() || !value.is_empty()) {
            Some(value) => {
                out.push_str(&value);
                used.push(value);
            }
            None => out.push_str(default.ok_or(name)?),
        }
        rest = after;
    }
    Ok(out + rest)
}
