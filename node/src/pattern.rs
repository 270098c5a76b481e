//! A name in which `*` stands for any run of characters.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    head: Box<str>,
    /// What follows each `*`.
    rest: Box<[Box<str>]>,
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let mut parts = text.split('*').map(Box::from);
        Self { head: parts.next().unwrap_or_default(), rest: parts.collect() }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.head)?;
        self.rest.iter().try_for_each(|part| write!(f, "*{part}"))
    }
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        let Some((tail, middle)) = self.rest.split_last() else { return *self.head == *name };
        let Some(mut remaining) = name.strip_prefix(&*self.head).and_then(|rest| rest.strip_suffix(&**tail))
        else {
            return false;
        };
        for part in middle {
            let Some((_, after)) = remaining.split_once(&**part) else { return false };
            remaining = after;
        }
        true
    }

    /// The text before the first `*`.
    pub fn head(&self) -> &str {
        &self.head
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &str, name: &str) -> bool {
        match pattern.split_once('*') {
            None => pattern == name,
            Some((head, rest)) => name
                .strip_prefix(head)
                .is_some_and(|after| (0..=after.len()).any(|skip| by_definition(rest, &after[skip..]))),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_star_stands_for_any_run_and_nothing_else_is_special(pattern in "[ab?*]{0,6}", name in "[ab?]{0,7}") {
            prop_assert_eq!(Pattern::from(pattern.clone()).matches(&name), by_definition(&pattern, &name));
        }
    }
}
