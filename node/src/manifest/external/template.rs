//! Texts with `{name}` where a call's argument goes. `{{name}}` is a literal `{name}`, and braces around anything
//! but a name are literal as they stand, so most programs for `jq` and `awk` need no escapes.

use crate::manifest::fields::Fields;

/// A text with placeholders for arguments. No piece is empty, and no two texts are adjacent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(pub Vec<Piece>);

/// A part of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Literal text, with its variables expanded.
    Text(String),
    /// The argument with this name.
    Slot(String),
}

impl Template {
    /// The names of the arguments in it.
    pub fn slots(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Slot(name) = piece { Some(&**name) } else { None })
    }

    /// The text before the first argument.
    pub fn head(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    /// The text with `value` of each argument in its place, or the first error.
    pub fn fill<E>(&self, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Slot(name) => value(name),
        };
        self.0.iter().map(piece).collect()
    }

    fn split(mut rest: &str) -> Self {
        let mut pieces = Vec::new();
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once('{') {
            text.push_str(before);
            rest = after;
            let escaped =
                after.strip_prefix('{').and_then(split_name).filter(|(_, after)| after.starts_with('}'));
            if let Some((name, after)) = escaped {
                text.extend(["{", name, "}"]);
                rest = &after[1..];
            } else if !before.ends_with('$')
                && let Some((name, after)) = split_name(after)
            {
                pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Slot(name.to_owned())]);
                rest = after;
            } else {
                text.push('{');
            }
        }
        pieces.push(Piece::Text(text + rest));
        Self(pieces)
    }
}

/// Splits `name}rest` into the name and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c))?);
    if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        return None;
    }
    Some((name, rest.strip_prefix('}')?))
}

/// The keys of a table whose texts are templates.
pub(super) struct Templates<'a, 'b> {
    pub fields: &'a mut Fields<'b>,
    pub parameters: &'a [String],
    /// The parameters that are not required and have no default.
    pub optional: &'a [String],
}

impl Templates<'_, '_> {
    /// Variables are expanded after the split, so that no variable's value is taken for a slot.
    pub fn read(&mut self, key: &str, text: &str) -> Option<Template> {
        let mut template = Template::split(text);
        for piece in &mut template.0 {
            match piece {
                Piece::Text(text) => {
                    *text = self.fields.expanded(key, text.as_str().into())?.as_str()?.to_owned()
                }
                Piece::Slot(name) => self.require(key, name)?,
            }
        }
        template.0.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Some(template)
    }

    /// Reports an error, and returns `None`, unless `name` is one of the tool's parameters.
    pub fn require(&mut self, key: &str, name: &String) -> Option<()> {
        if self.parameters.contains(name) {
            return Some(());
        }
        let hint = format!("add it to the `properties`, or write {{{{{name}}}}} for literal braces");
        self.fields.error(key, format!("`{key}` uses {{{name}}}, which is not in `input-schema`"), hint);
        None
    }
}
