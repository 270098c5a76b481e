//! From a document to a manifest: which keys go together.

use std::path::{Path, PathBuf};

use hivemesh_addon_sdk::{AddonId, Identity, Json, Kind};
use serde_json::Value;

use super::external::external;
use super::fields::Fields;
use super::keys::KEYS;
use super::value::{ValueError, count, duration, flag, positive, table, text, text_table, texts};
use super::{
    Bridge, ClientCredentials, Document, Environment, Limits, Manifest, Problem, Program, Selection, Server,
    Severity, Source,
};

/// The outcome of reading a document as a manifest.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Present if the public part is valid. That is enough to keep the addon's load order and reserved names.
    pub identity: Option<Identity>,
    /// Present if there are no errors.
    pub manifest: Option<Manifest>,
    /// As much of it as can be read, even if there are errors.
    pub selection: Selection,
    /// Errors and warnings, by line.
    pub problems: Vec<Problem>,
}

impl Manifest {
    /// Reads a manifest that lies in `folder`, with its variables from `environment`.
    pub fn read(document: Document, folder: &Path, environment: Environment) -> Reading {
        let mut fields = Fields::new(KEYS, document, environment);
        let identity = match identity(&mut fields) {
            Some(identity) if fields.problems.is_empty() => Some(identity),
            _ => None,
        };
        let selection = Selection::read(&mut fields);
        let mut manifest =
            identity.clone().and_then(|identity| manifest(identity, selection.clone(), folder, &mut fields));
        if fields.problems.iter().any(|problem| problem.severity == Severity::Error) {
            manifest = None;
        }
        fields.warn_of_unused_keys(manifest.is_some());
        fields.problems.sort_by_key(|problem| problem.line);
        Reading { identity, manifest, selection, problems: fields.problems }
    }
}

fn id(value: Value) -> Result<AddonId, ValueError> {
    text(value)?.trim().parse().map_err(ValueError::InvalidId)
}

fn ids(value: Value) -> Result<Vec<AddonId>, ValueError> {
    texts(value)?.into_iter().map(|text| id(text.into())).collect()
}

fn kind(value: Value) -> Result<Kind, ValueError> {
    Kind::named(text(value)?.trim()).ok_or(ValueError::Expected("native, mcp-bridge or external"))
}

fn identity(fields: &mut Fields) -> Option<Identity> {
    let own_id = fields.require("id", id);
    let kind = fields.require("type", kind);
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

fn manifest(
    identity: Identity,
    selection: Selection,
    folder: &Path,
    fields: &mut Fields,
) -> Option<Manifest> {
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
        selection,
        expanded: std::mem::take(&mut fields.expanded),
        assumed: std::mem::take(&mut fields.assumed),
        source: source?,
        is_from_list: false,
        unpacked: None,
    })
}

fn source(kind: Kind, folder: &Path, fields: &mut Fields) -> Option<Source> {
    // Every hive-mcp manifest names a constructor, whatever its type.
    let is_linked = fields.has("init-ns")
        && !["command", "url", "tools", "openapi", "grpc"].iter().any(|key| fields.has(key));
    if is_linked {
        return native(folder, fields);
    }
    match kind {
        Kind::Native => native(folder, fields),
        Kind::McpBridge => bridge(folder, fields).map(Source::Bridge),
        Kind::External => external(folder, fields).map(Source::External),
    }
}

fn native(folder: &Path, fields: &mut Fields) -> Option<Source> {
    match one_of(&["command", "endpoint", "init-ns"], fields)? {
        "command" => program(folder, fields).map(Source::Process),
        "endpoint" => Some(Source::Endpoint(address(fields.take("endpoint", text)?, folder))),
        _ => {
            let namespace = fields.take("init-ns", text);
            let function = fields.require("init-fn", text);
            Some(Source::Linked { namespace: namespace?, function: function? })
        }
    }
}

fn bridge(folder: &Path, fields: &mut Fields) -> Option<Bridge> {
    let server = match one_of(&["command", "url"], fields)? {
        "command" => Server::Stdio(program(folder, fields)?),
        _ => Server::Http {
            headers: fields.take("headers", text_table).unwrap_or_default(),
            url: fields.take("url", text)?,
        },
    };
    let protocol = fields.take("protocol", text);
    let roots = fields.take("roots", flag).unwrap_or(false);
    let shared = fields.take("sharing", sharing).unwrap_or(false);
    let oauth = match server {
        Server::Http { .. } => fields.take("oauth", credentials),
        Server::Stdio(_) => None,
    };
    let validate = fields.take("validate", flag).unwrap_or(false);
    Some(Bridge { server, protocol, roots, validate, shared, oauth })
}

/// A gRPC address, with the path of a socket resolved.
pub(super) fn address(address: String, folder: &Path) -> String {
    match address.strip_prefix("unix:") {
        Some(path) => format!("unix:{}", folder.join(path).display()),
        None => address,
    }
}

fn sharing(value: Value) -> Result<bool, ValueError> {
    match text(value)?.trim().to_lowercase().as_str() {
        "shared" => Ok(true),
        "per-caller" => Ok(false),
        _ => Err(ValueError::Expected("per-caller or shared")),
    }
}

fn credentials(value: Value) -> Result<ClientCredentials, ValueError> {
    serde_json::from_value(text_table(value)?.into_iter().collect()).map_err(ValueError::InvalidTable)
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
pub(super) fn program_environment(folder: &Path, fields: &mut Fields) -> Program {
    let env = fields.take("env", text_table).unwrap_or_default();
    let cwd = fields.take("cwd", text).map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd));
    Program { program: PathBuf::new(), args: Vec::new(), env, cwd }
}

/// A bare name is left to be looked up in `PATH`.
pub(super) fn resolved(program: &str, folder: &Path) -> PathBuf {
    if program.contains('/') { folder.join(program) } else { program.into() }
}

fn program(folder: &Path, fields: &mut Fields) -> Option<Program> {
    let environment = program_environment(folder, fields);
    let mut words = fields.take("command", command_words)?;
    let program = resolved(&words.remove(0), folder);
    Some(Program { program, args: words, ..environment })
}

/// A program and its arguments. The list is never empty.
fn command_words(value: Value) -> Result<Vec<String>, ValueError> {
    let words = texts(value).map_err(|error| ValueError::InvalidCommand(error.into()))?;
    if words.first().is_none_or(String::is_empty) {
        return Err(ValueError::NoProgram);
    }
    Ok(words)
}
