//! hive-mcp's manifests: one EDN map, whose keys under `:addon/` are a manifest's keys.
//! Keywords and symbols become texts, sets become lists, and tags are dropped.

use hivemesh_addon_sdk::Value;

use crate::manifest::{Document, Problem};

const MAX_DEPTH: usize = 64;
const HINT: &str = r#"a manifest is one map, such as {:addon/id "acme.search" :addon/type :native}"#;

type Parsed<T> = Result<T, Problem>;

pub fn document(text: &str) -> Parsed<Document> {
    let mut reader = Reader { rest: text, line: 1, depth: 0 };
    reader.skip()?;
    let entries = reader.map()?;
    reader.skip()?;
    if !reader.rest.is_empty() {
        return Err(reader.invalid("there is more after the map"));
    }
    let mut document = Document::default();
    for MapEntry { key, line, value } in entries {
        if !value.is_null() {
            document.push(key.to_lowercase().strip_prefix("addon/").unwrap_or(&key), line, value);
        }
    }
    Ok(document)
}

struct MapEntry {
    key: String,
    /// The key's line.
    line: usize,
    value: Value,
}

struct Reader<'a> {
    rest: &'a str,
    line: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn invalid(&self, why: &str) -> Problem {
        invalid(self.line, why)
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }

    fn until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(is_end).unwrap_or(self.rest.len()))
    }

    /// Consumes `text` if it comes next.
    fn eat(&mut self, text: &str) -> bool {
        if !self.rest.starts_with(text) {
            return false;
        }
        self.advance(text.len());
        true
    }

    fn token(&mut self) -> &'a str {
        self.until(|c| c.is_whitespace() || ",;\"()[]{}\\".contains(c))
    }

    /// Passes over blanks, comments and discarded values.
    fn skip(&mut self) -> Parsed<()> {
        loop {
            self.until(|c| !c.is_whitespace() && c != ',');
            if self.eat(";") {
                self.until(|c| c == '\n' || c == '\r');
            } else if self.eat("#_") {
                self.value()?;
            } else {
                return Ok(());
            }
        }
    }

    fn value(&mut self) -> Parsed<Value> {
        if self.depth == MAX_DEPTH {
            return Err(self.invalid(&format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        self.depth += 1;
        let value = self.skip().and_then(|()| self.form());
        self.depth -= 1;
        value
    }

    fn form(&mut self) -> Parsed<Value> {
        if self.rest.starts_with('{') || self.rest.starts_with("#:") {
            let mut members = serde_json::Map::new();
            for MapEntry { key, line, value } in self.map()? {
                if members.insert(key, value).is_some() {
                    return Err(invalid(line, "a key is given twice"));
                }
            }
            return Ok(members.into());
        }
        for (open, close) in [("[", "]"), ("(", ")"), ("#{", "}")] {
            if self.eat(open) {
                return Ok(self.items(close)?.into_iter().map(|(_, item)| item).collect());
            }
        }
        if self.eat("\"") {
            return self.string().map(Value::from);
        }
        if self.eat("\\") {
            return self.character();
        }
        let token = self.token();
        let unsigned = token.strip_prefix(['+', '-']).unwrap_or(token);
        match token {
            "" => Err(self.invalid("a value is missing, or a bracket does not match")),
            "nil" => Ok(Value::Null),
            "true" | "false" => Ok((token == "true").into()),
            _ if unsigned.starts_with(|c: char| c.is_ascii_digit()) => {
                let number = token.trim_start_matches('+').trim_end_matches(['N', 'M']).parse();
                number
                    .map(Value::Number)
                    .map_err(|_| self.invalid("a number is malformed, or text lacks its quotes"))
            }
            _ if token.starts_with(['“', '”', '\'', '‘']) => {
                Err(self.invalid("text needs straight double quotes"))
            }
            _ => match token.strip_prefix('#') {
                Some(tag) if tag.starts_with(char::is_alphabetic) => self.value(),
                Some(_) => Err(self.invalid("`#` must begin a set, a tag or `#_`")),
                None => Ok(token.strip_prefix(':').unwrap_or(token).into()),
            },
        }
    }

    /// The values up to `close`, each with its line.
    fn items(&mut self, close: &str) -> Parsed<Vec<(usize, Value)>> {
        let opened = self.line;
        let mut items = Vec::new();
        loop {
            self.skip()?;
            if self.eat(close) {
                return Ok(items);
            } else if self.rest.is_empty() {
                return Err(invalid(opened, &format!("`{close}` is missing for what opens here")));
            }
            items.push((self.line, self.value()?));
        }
    }

    /// `{...}`, or `#:namespace{...}`, which puts its plain keys in that namespace.
    fn map(&mut self) -> Parsed<Vec<MapEntry>> {
        let namespace = if self.eat("#:") { Some(self.token()) } else { None };
        self.until(|c| !c.is_whitespace());
        if !self.eat("{") {
            return Err(self.invalid("a map must begin here"));
        }
        let mut items = self.items("}")?.into_iter();
        let mut entries = Vec::new();
        while let Some((line, key)) = items.next() {
            let (_, value) = items.next().ok_or_else(|| invalid(line, "a key in this map has no value"))?;
            let key = key.as_str().map_or_else(|| key.to_string(), String::from);
            let key = match namespace {
                Some(namespace) if !key.contains('/') => format!("{namespace}/{key}"),
                _ => key,
            };
            entries.push(MapEntry { key, line, value });
        }
        Ok(entries)
    }

    fn string(&mut self) -> Parsed<String> {
        let opened = self.line;
        // UTF-16, because a pair of `\u` escapes can make one character.
        let mut units = Vec::new();
        loop {
            units.extend(self.until(|c| c == '"' || c == '\\').replace("\r\n", "\n").encode_utf16());
            if self.eat("\"") {
                return String::from_utf16(&units)
                    .map_err(|_| self.invalid("a \\u escape lacks its other half"));
            } else if self.rest.is_empty() {
                return Err(invalid(opened, "the text that opens here has no closing quote"));
            }
            let (length, unit) = match self.rest.as_bytes().get(1) {
                Some(b'u') => (6, self.rest.get(2..6).and_then(|hex| u16::from_str_radix(hex, 16).ok())),
                Some(b'n') => (2, Some(0x0a)),
                Some(b'r') => (2, Some(0x0d)),
                Some(b't') => (2, Some(0x09)),
                Some(b'b') => (2, Some(0x08)),
                Some(b'f') => (2, Some(0x0c)),
                Some(&byte @ (b'"' | b'\\')) => (2, Some(byte.into())),
                _ => (2, None),
            };
            units.push(unit.ok_or_else(|| self.invalid("an escape is unknown: write \\\\ for a backslash"))?);
            self.advance(length);
        }
    }

    fn character(&mut self) -> Parsed<Value> {
        let first = self.advance(self.rest.chars().next().map_or(0, char::len_utf8));
        let character = match (first, self.token()) {
            (_, "") => first.chars().next(),
            ("n", "ewline") => Some('\n'),
            ("r", "eturn") => Some('\r'),
            ("s", "pace") => Some(' '),
            ("t", "ab") => Some('\t'),
            ("u", hex) => u32::from_str_radix(hex, 16).ok().and_then(char::from_u32),
            _ => None,
        };
        let character = character.ok_or_else(|| self.invalid("a character is unknown"))?;
        Ok(character.to_string().into())
    }
}

fn invalid(line: usize, why: &str) -> Problem {
    Problem::error(line, format!("invalid EDN: {why}"), HINT)
}
