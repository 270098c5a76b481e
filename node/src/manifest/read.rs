//! From a document to a manifest: which keys go together.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::external::external;
use super::fields::{Fields, count, duration, flag, positive, table, text, text_table, texts};
use super::keys::KEYS;
use super::{Bridge, Document, Limits, Manifest, Problem, Program, Server, Severity, Source};
use hivemesh_addon_sdk::{AddonId, Identity, Json, Kind};

/// What a document says.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Present if the public part is valid. That is enough to keep the addon's place and names.
    pub identity: Option<Identity>,
    /// Present if there are no errors.
    pub manifest: Option<Manifest>,
    /// Errors and warnings, by line.
    pub problems: Vec<Problem>,
}

impl Manifest {
    /// Reads a manifest that lies in `folder`, with `lookup` for its variables.
    pub fn read(document: Document, folder: &Path, lookup: &dyn Fn(&str) -> Option<String>) -> Reading {
        let mut fields = Fields::new(KEYS, document, lookup);
        let identity = identity(&mut fields).filter(|_| fields.problems.is_empty());
        let manifest = identity.clone().and_then(|identity| manifest(identity, folder, &mut fields));
        let manifest = manifest.filter(|_| fields.problems.iter().all(|it| it.severity == Severity::Warning));
        fields.warn_of_the_rest(manifest.is_some());
        fields.problems.sort_by_key(|problem| problem.line);
        Reading { identity, manifest, problems: fields.problems }
    }
}

fn id(value: Value) -> Result<AddonId, String> {
    text(value)?.trim().parse().map_err(|error| format!("is wrong: {error}"))
}

fn identity(fields: &mut Fields) -> Option<Identity> {
    let own_id = fields.require("id", id);
    let kind = fields.require("type", |value| {
        Kind::named(text(value)?.trim()).ok_or_else(|| "must be native, mcp-bridge or external".to_owned())
    });
    let ids = |value| texts(value)?.into_iter().map(|it| id(it.into())).collect();
    Some(Identity {
        version: fields.take("version", text),
        description: fields.take("description", text),
        author: fields.take("author", text),
        license: fields.take("license", text),
        capabilities: fields.take("capabilities", texts).unwrap_or_default(),
        dependencies: fields.take("dependencies", ids).unwrap_or_default(),
        overrides: fields.take("overrides", texts).unwrap_or_default(),
        id: own_id?,
        kind: kind?,
    })
}

fn manifest(identity: Identity, folder: &Path, fields: &mut Fields) -> Option<Manifest> {
    let defaults = Limits::default();
    let source = source(identity.kind, folder, fields);
    Some(Manifest {
        identity,
        prefix: fields.take("prefix", text).filter(|prefix| !prefix.is_empty()),
        instances: fields.take("instances", positive),
        limits: Limits {
            timeout: fields.take("timeout", duration).unwrap_or(defaults.timeout),
            start_timeout: fields.take("start-timeout", duration).unwrap_or(defaults.start_timeout),
            health_interval: fields.take("health-interval", duration).unwrap_or(defaults.health_interval),
            concurrency: fields.take("concurrency", positive).unwrap_or(defaults.concurrency),
            queue: fields.take("queue", count).unwrap_or(defaults.queue),
        },
        config: fields.take("config", table).map_or(Json::EMPTY_OBJECT, |config| Json::of(&config)),
        expanded: std::mem::take(&mut fields.expanded),
        source: source?,
        listed: false,
    })
}

fn source(kind: Kind, folder: &Path, fields: &mut Fields) -> Option<Source> {
    // Every hive-mcp manifest names a constructor, whatever its type.
    let is_linked = fields.has("init-ns")
        && !["command", "url", "tools", "openapi", "grpc"].iter().any(|key| fields.has(key));
    match if is_linked { Kind::Native } else { kind } {
        Kind::Native => match one_of(&["command", "endpoint", "init-ns"], fields)? {
            "command" => program(folder, fields).map(Source::Process),
            "endpoint" => fields.take("endpoint", text).map(|it| Source::Endpoint(address(it, folder))),
            _ => {
                let (namespace, function) = (fields.take("init-ns", text), fields.require("init-fn", text));
                Some(Source::Linked { namespace: namespace?, function: function? })
            }
        },
        Kind::McpBridge => {
            let server = match one_of(&["command", "url"], fields)? {
                "command" => Server::Stdio(program(folder, fields)?),
                _ => Server::Http {
                    headers: fields.take("headers", text_table).unwrap_or_default(),
                    url: fields.take("url", text)?,
                },
            };
            let (protocol, roots) =
                (fields.take("protocol", text), fields.take("roots", flag).unwrap_or(false));
            let shared = fields.take("sharing", sharing).unwrap_or(false);
            let oauth =
                matches!(server, Server::Http { .. }).then(|| fields.take("oauth", credentials)).flatten();
            let validate = fields.take("validate", flag).unwrap_or(false);
            Some(Source::Bridge(Bridge { server, protocol, roots, validate, shared, oauth }))
        }
        Kind::External => external(folder, fields).map(Source::External),
    }
}

/// A gRPC address, with the path of a socket resolved.
pub(super) fn address(address: String, folder: &Path) -> String {
    match address.strip_prefix("unix:") {
        Some(path) => format!("unix:{}", folder.join(path).display()),
        None => address,
    }
}

fn sharing(value: Value) -> Result<bool, String> {
    match text(value)?.trim().to_lowercase().as_str() {
        "shared" => Ok(true),
        "per-caller" => Ok(false),
        _ => Err("must be per-caller or shared".to_owned()),
    }
}

fn credentials(value: Value) -> Result<super::ClientCredentials, String> {
    serde_json::from_value(text_table(value)?.into_iter().collect())
        .map_err(|error| format!("is wrong: {error}"))
}

/// The one of `keys` that the manifest has.
pub(super) fn one_of(keys: &[&'static str], fields: &mut Fields) -> Option<&'static str> {
    match keys.iter().filter(|key| fields.has(key)).collect::<Vec<_>>()[..] {
        [key] => return Some(key),
        [] => {
            let message = format!("nothing says where the code is: it needs `{}`", keys.join("` or `"));
            fields.error("type", message, fields.example(keys[0]));
        }
        [first, second, ..] => {
            fields.error(second, format!("`{first}` and `{second}` both say where the code is"), "keep one");
        }
    }
    None
}

/// A program with only its `env` and `cwd`.
pub(super) fn surroundings(folder: &Path, fields: &mut Fields) -> Program {
    let env = fields.take("env", text_table).unwrap_or_default();
    let cwd = fields.take("cwd", text).map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd));
    Program { program: PathBuf::new(), args: Vec::new(), env, cwd }
}

/// A bare name is left to be looked up in `PATH`.
pub(super) fn resolved(program: &str, folder: &Path) -> PathBuf {
    if program.contains('/') { folder.join(program) } else { program.into() }
}

fn program(folder: &Path, fields: &mut Fields) -> Option<Program> {
    let surroundings = surroundings(folder, fields);
    let (program, args) = fields.take("command", |value| {
        let mut words =
            texts(value).map_err(|why| format!("{why}: the program, then each argument"))?.into_iter();
        let program = words.next().filter(|program| !program.is_empty()).ok_or("must name a program")?;
        Ok((program, words.collect()))
    })?;
    Some(Program { program: resolved(&program, folder), args, ..surroundings })
}
