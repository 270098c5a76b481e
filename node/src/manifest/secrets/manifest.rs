//! Where in a manifest secrets can be.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;

use base64::prelude::*;
use hivemesh_addon_sdk::Value;

use super::classify::{Role, secrets_in, secrets_inside};
use super::passwords;
use crate::manifest::Manifest;
use crate::manifest::external::{Action, Body, External, Location, Service, Template};
use crate::manifest::{Bridge, Program, Server, Source};

pub fn secrets(manifest: &Manifest) -> Vec<String> {
    let mut found = Found::default();

    found.config("", &manifest.config.parse().unwrap_or_default());
    for rewrite in manifest.selection.rewrites.values() {
        found.config("", &rewrite.arguments.to_json().parse().unwrap_or_default());
    }
    match &manifest.source {
        Source::Process(program) => found.program(program),
        Source::Bridge(bridge) => found.bridge(bridge),
        Source::External(external) => found.external(external),
        Source::Linked { .. } | Source::Endpoint(_) => {}
    }
    for value in &manifest.expanded {
        if !found.public.contains(value) {
            found.value(value, Role::Credential);
        }
    }
    found.secrets
}

#[derive(Default)]
struct Found {
    secrets: Vec<String>,
    /// Values that are no secrets even if they come from variables.
    public: Vec<String>,
}

impl Found {
    fn value(&mut self, value: &str, role: Role) {
        self.value_in(value, role, Path::new("/"));
    }

    fn value_in(&mut self, value: &str, role: Role, folder: &Path) {
        if role == Role::Public {
            self.public.push(value.to_owned());
        }
        self.secrets.extend(secrets_in(value, role, folder));
    }

    /// A value that can only be a credential, whatever its form.
    fn credential(&mut self, value: &str) {
        self.secrets.push(value.to_owned());
        self.secrets.extend(secrets_inside(value, Role::Credential));
    }

    fn config(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) => self.value(text, Role::named(name)),
            Value::Array(items) => items.iter().for_each(|item| self.config(name, item)),
            Value::Object(members) => members.iter().for_each(|(name, member)| self.config(name, member)),
            Value::Number(number) if Role::named(name) == Role::Credential => {
                self.secrets.push(number.to_string())
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn header(&mut self, name: &str, value: &str) {
        let is_media_type = ["accept", "content-type"].iter().any(|known| name.eq_ignore_ascii_case(known));
        if !is_media_type {
            self.value(value, Role::named(name));
            // A message may quote a token without the scheme before it.
            self.value(value.trim().rsplit(' ').next().unwrap_or_default(), Role::named(name));
        }
    }

    fn headers(&mut self, headers: &BTreeMap<String, String>) {
        headers.iter().for_each(|(name, value)| self.header(name, value));
    }

    fn program(&mut self, program: &Program) {
        // A whole command line is sometimes given as the program by mistake.
        let name = program.program.file_name().unwrap_or_default().to_string_lossy();
        if name.contains([' ', '=']) {
            self.secrets.extend(secrets_inside(&name, Role::Other));
        }
        self.secrets.extend(passwords::in_arguments(&program.args));
        let mut option = "";
        for argument in &program.args {
            let (name, value) = match (argument.starts_with('-'), argument.split_once('=')) {
                (true, Some(named)) => named,
                (true, None) => {
                    // A short option may have its value attached, as in `-pVALUE`.
                    let attached = argument.get(2..).unwrap_or_default();
                    self.secrets.extend(secrets_inside(attached, Role::Other));
                    option = argument;
                    continue;
                }
                (false, _) => (option, argument.as_str()),
            };
            self.value_in(value, Role::named(name), &program.cwd);
            option = "";
        }
        for (name, value) in &program.env {
            self.value_in(value, Role::named(name), &program.cwd);
        }
    }

    fn bridge(&mut self, bridge: &Bridge) {
        match &bridge.server {
            Server::Stdio(program) => self.program(program),
            Server::Http { url, headers } => {
                self.value(url, Role::Other);
                self.headers(headers);
            }
        }
        if let Some(oauth) = &bridge.oauth {
            self.value(&oauth.token_url, Role::Other);
            self.secrets.push(oauth.client_secret.clone());
        }
    }

    fn external(&mut self, external: &External) {
        self.headers(&external.headers);
        match &external.service {
            Service::Tools(tools) => tools.iter().for_each(|tool| self.action(&tool.action)),
            Service::OpenApi(api) => {
                for secret in api.credentials.values().map(|secret| secret.trim()) {
                    self.credential(secret);
                    self.secrets.push(BASE64_STANDARD.encode(secret));
                    self.secrets.extend(secret.split_once(':').map(|(_, password)| password.to_owned()));
                }
                if let Some(url) = &api.base_url {
                    self.value(url, Role::Other);
                }
                if let Location::Url(url) = &api.document {
                    self.value(url, Role::Other);
                }
            }
            Service::Grpc(server) => self.secrets.push(server.address.clone()),
        }
    }

    fn action(&mut self, action: &Action) {
        match action {
            Action::Run(command) => {
                let args = command.args.iter().flat_map(|group| &group.words).map(literal_text).collect();
                self.program(&Program { args, ..command.program.clone() });
            }
            Action::Http(request) => {
                self.value(&literal_text(&request.url), Role::Other);
                for (name, template) in request.query.iter().chain(&request.headers) {
                    self.header(name, &literal_text(template));
                }
                if let Some(body) = &request.body {
                    self.body("", body);
                }
            }
        }
    }

    fn body(&mut self, name: &str, body: &Body) {
        match body {
            Body::Text(template) => self.value(&literal_text(template), Role::named(name)),
            Body::List(items) => items.iter().for_each(|item| self.body(name, item)),
            Body::Table(members) => members.iter().for_each(|(name, member)| self.body(name, member)),
            Body::Plain(_) => {}
        }
    }
}

/// A template without the places for arguments.
fn literal_text(template: &Template) -> String {
    let Ok(text) = template.fill(|_| Ok::<_, Infallible>(String::new()));
    text
}
