//! Gives an outcome the form that the client's revision requires, and changes nothing else in it.

use hivemesh_addon_sdk::{Error, Json, Method, Object, Result, code, json};

use crate::mcp::{Revision, meta};

const RESULT_TYPE: &str = "resultType";
const CACHE_SCOPE: &str = "cacheScope";

/// Whether a shared cache may hand an answer to others.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheScope {
    Public,
    Private,
}

fn set_default(result: &mut Object, key: &'static str, value: impl FnOnce() -> Json) {
    if result.get(key).is_none() {
        result.set(key, value());
    }
}

pub fn complete(mut result: Object, revision: Revision) -> Object {
    if revision.is_modern() {
        set_default(&mut result, RESULT_TYPE, || Json::from_static(r#""complete""#));
    }
    result
}

/// Adds the cache fields. The default lifetime is zero, because addons come and go.
pub fn cacheable(mut result: Object, revision: Revision, scope: CacheScope) -> Object {
    if revision.is_modern() {
        set_default(&mut result, "ttlMs", || Json::of(&0));
        set_default(&mut result, CACHE_SCOPE, || Json::of(&scope));
    }
    complete(result, revision)
}

/// `widest` is the widest scope that the rules allow, whatever the addon says.
pub fn of_call(
    method: Method,
    outcome: Result<Object>,
    revision: Revision,
    widest: CacheScope,
) -> Result<Object> {
    let is_completion = matches!(method, Method::CompletePrompt | Method::CompleteResource);
    let mut result = match outcome {
        Ok(result) => result,
        // The front has declared completions on behalf of every addon.
        Err(error) if is_completion && error.code == code::METHOD_NOT_FOUND => {
            Object::new().with("completion", json!({"values": []}))
        }
        Err(error) if revision.is_modern() && error.code == code::RESOURCE_NOT_FOUND => {
            return Err(Error { code: code::INVALID_PARAMS, ..error });
        }
        Err(error) => return Err(error),
    };
    if widest == CacheScope::Private && result.remove(CACHE_SCOPE).is_some() {
        result.set(CACHE_SCOPE, Json::of(&widest));
    }
    Ok(match method {
        _ if !revision.is_modern() => for_legacy(result),
        Method::ReadResource => cacheable(result, revision, CacheScope::Private),
        _ => complete(result, revision),
    })
}

fn for_legacy(mut result: Object) -> Object {
    if result.get("structuredContent").is_some_and(|content| !content.is_object()) {
        result.remove("structuredContent");
    }
    if result.remove(RESULT_TYPE).is_some() {
        result.remove("ttlMs");
        result.remove(CACHE_SCOPE);
        if let Some(mut result_meta) = result.get("_meta").and_then(Json::object)
            && result_meta.remove(meta::SERVER_INFO).is_some()
        {
            if result_meta.is_empty() {
                result.remove("_meta");
            } else {
                result.set("_meta", result_meta);
            }
        }
    }
    result
}
