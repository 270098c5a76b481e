//! A time limit for the validator, which has none of its own. It reads a document through these wrappers, and
//! once the time is over they show it only empty strings, arrays and objects, so that it ends at once.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::time::Duration;

use hivemesh_addon_sdk::Value;
use jsonschema::JsonType;
use jsonschema::json::{self, JsonText, JsonTextNode, NodeIdentity};
use jsonschema_value::LazyInstance;
use rustix::time::{ClockId, clock_gettime};

use super::CheckError;

/// CPU time, so that a busy machine refuses no more than an idle one.
pub const TIME_LIMIT: Duration = Duration::from_secs(1);
/// The clock is read after this much work. Most checks end before its first reading.
const STEPS_PER_READING: usize = 4096;
/// A string may be matched against a pattern, which takes far longer than any other step.
const STEPS_PER_STRING: usize = 256;

#[derive(Clone, Copy)]
enum Clock {
    Unread,
    RunsUntil(Duration),
    Over,
}

thread_local! {
    static CLOCK: Cell<Clock> = const { Cell::new(Clock::Unread) };
    static STOPPED_BY: RefCell<Option<CheckError>> = const { RefCell::new(None) };
static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// Starts the time for one check on this thread.
pub fn start() {
    CLOCK.set(Clock::Unread);
    STOPPED_BY.set(None);
    STEPS_LEFT.set(STEPS_PER_READING);
}

pub fn is_over() -> bool {
    matches!(CLOCK.get(), Clock::Over)
}

/// Ends the check before its time is over.
pub fn stop(cause: CheckError) {
    CLOCK.set(Clock::Over);
    STOPPED_BY.set(Some(cause));
}

/// Fails if the check has been cut short, so that its verdict means nothing.
pub fn ensure_complete() -> Result<(), CheckError> {
    if is_over() {
        return Err(STOPPED_BY.take().unwrap_or(CheckError::TooSlow));
    }
    Ok(())
}

/// Counts some work, and returns whether there is time for it.
#[inline]
pub fn spend(steps: usize) -> bool {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) => {
            STEPS_LEFT.set(left);
            true
        }
        None => read_clock(),
    }
}

/// Returns whether there is time left.
#[cold]
pub fn read_clock() -> bool {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    match CLOCK.get() {
        Clock::Unread => CLOCK.set(Clock::RunsUntil(now() + TIME_LIMIT)),
        Clock::RunsUntil(end) if now() > end => CLOCK.set(Clock::Over),
        Clock::RunsUntil(_) | Clock::Over => {}
    }
    STEPS_LEFT.set(if is_over() { 0 } else { STEPS_PER_READING });
    !is_over()
}

/// [`JsonText`] with the time limit.
pub struct Timed;

#[derive(Clone, Copy)]
pub struct Node<'a>(pub JsonTextNode<'a>);

type TextObject<'a> = <JsonTextNode<'a> as json::Node<'a, JsonText>>::Object;
type TextArray<'a> = <JsonTextNode<'a> as json::Node<'a, JsonText>>::Array;

pub struct Object<'a>(TextObject<'a>);
pub struct Array<'a>(TextArray<'a>);
pub struct Members<'a>(<TextObject<'a> as json::Object<'a, JsonText>>::MembersIter);
pub struct Elements<'a>(<TextArray<'a> as json::Array<'a, JsonText>>::ElementsIter);

impl json::Json for Timed {
    type Node<'a> = Node<'a>;
    type PreparedKey = <JsonText as json::Json>::PreparedKey;
    type StringBuffer = <JsonText as json::Json>::StringBuffer;

    const KEYS_PER_LOOKUP: usize = JsonText::KEYS_PER_LOOKUP;
    const MEMBERS_PER_PROPERTY: usize = JsonText::MEMBERS_PER_PROPERTY;
    const ACYCLIC: bool = JsonText::ACYCLIC;

    fn prepare_key(key: &str) -> Self::PreparedKey {
        JsonText::prepare_key(key)
    }

    fn with_string_node<T>(
        buffer: &mut Self::StringBuffer,
        string: &str,
        f: impl FnOnce(Node<'_>) -> T,
    ) -> T {
        JsonText::with_string_node(buffer, string, |node| f(Node(node)))
    }
}

impl<'a> json::Node<'a, Timed> for Node<'a> {
    type Object = Object<'a>;
    type Array = Array<'a>;
    type Number = serde_json::Number;

    fn as_object(&self) -> Option<Object<'a>> {
        self.0.as_object().map(Object)
    }

    fn as_array(&self) -> Option<Array<'a>> {
        self.0.as_array().map(Array)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        if self.0.is_string() && !spend(STEPS_PER_STRING) {
            return Some(Cow::Borrowed(""));
        }
        self.0.as_string()
    }

    fn as_number(&self) -> Option<Self::Number> {
        self.0.as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.0.as_boolean()
    }

    fn is_null(&self) -> bool {
        self.0.is_null()
    }

    fn is_number(&self) -> bool {
        self.0.is_number()
    }

    fn is_string(&self) -> bool {
        self.0.is_string()
    }

    fn json_type(&self) -> JsonType {
        self.0.json_type()
    }

    fn string_length(&self) -> Option<u64> {
        if spend(STEPS_PER_STRING) { self.0.string_length() } else { None }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        spend(1) && self.0.equals_value(expected)
    }

    fn to_value(&self) -> Cow<'a, Value> {
        if spend(STEPS_PER_STRING) { self.0.to_value() } else { Cow::Owned(Value::Null) }
    }

    fn lazy_value(&self) -> LazyInstance<'a> {
        self.0.lazy_value()
    }

    fn identity(&self) -> Option<NodeIdentity> {
        self.0.identity()
    }
}

impl<'a> json::Object<'a, Timed> for Object<'a> {
    type Node = Node<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Node<'a>> {
        if spend(self.0.len() + 1) { self.0.get(key).map(Node) } else { None }
    }

    fn members(&self) -> Members<'a> {
        Members(self.0.members())
    }
}

impl<'a> json::Array<'a, Timed> for Array<'a> {
    type Node = Node<'a>;
    type ElementsIter = Elements<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Elements<'a> {
        Elements(self.0.elements())
    }

    fn is_unique(&self) -> bool {
        spend(self.0.len() + 1) && self.0.is_unique()
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.0.next()?;
        spend(1).then_some((name, Node(value)))
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        let element = self.0.next()?;
        spend(1).then_some(Node(element))
    }
}
