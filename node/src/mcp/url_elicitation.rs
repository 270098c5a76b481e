//! A server of 2025-11-25 may answer that its user must first open a link, with an error that modern clients
//! must not be sent. They are asked the same as a question, and their retry makes the call again.

use hivemesh_addon_sdk::{Call, Error, InputRequired, Json, Method, Object, Reply, Result, code};

use crate::mcp;

const METHOD: &str = "elicitation/create";
const KEY_PREFIX: &str = "io.hivemesh/link-";

/// What a modern client gets in place of the error.
pub fn ask_instead(error: Error, call: &Call) -> Result<Reply> {
    let links =
        error.data.as_ref().and_then(|data| data.object()?.get("elicitations")?.array()).unwrap_or_default();
    let can_ask = matches!(call.method, Method::CallTool | Method::GetPrompt | Method::ReadResource);
    if links.is_empty() || !can_ask {
        return Err(Error { code: code::INTERNAL, ..error });
    }
    let mut questions = Object::new();
    for (number, link) in links.into_iter().enumerate() {
        if let Err(missing) = mcp::require_support(&call.client, METHOD, &link.object().unwrap_or_default()) {
            return Err(Error { message: format!("{missing}: {error}"), ..missing });
        }
        let question = Object::new().with("method", Json::of(METHOD)).with("params", link);
        questions.set(format!("{KEY_PREFIX}{number}"), question);
    }
    Ok(Reply::InputRequired(InputRequired { questions, ..InputRequired::default() }))
}

/// The outcome of a retry whose user has not agreed to open a link. Making the call would only ask again.
pub fn declined(call: &Call) -> Option<Result<Reply>> {
    const WHY: &str = "The user did not open the link that this needs";
    let is_accepted = |answer: &Json| {
        answer.object().is_some_and(|answer| answer.string("action").as_deref() == Some("accept"))
    };
    let answers = call.answers.as_ref()?.object()?;
    if answers.iter().all(|(key, answer)| !key.starts_with(KEY_PREFIX) || is_accepted(answer)) {
        return None;
    }
    Some(if call.method == Method::CallTool { Ok(Reply::failure(WHY)) } else { Err(Error::new(WHY)) })
}
