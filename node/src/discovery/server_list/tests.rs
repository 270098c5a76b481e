use std::fs;
use std::path::Path;
use std::time::Duration;

use hivemesh_addon_sdk::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::manifest::{Bridge, Environment, Manifest, Program, Server, Source};

/// A home folder with a project in it.
struct Machine {
    _root: TempDir,
    user: User,
}

/// What the first entry of a list becomes.
#[derive(Debug, Default)]
struct Outcome {
    /// `None` if the entry is down or left out.
    manifest: Option<Manifest>,
    problems: String,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap();
        fs::create_dir(home.join("app")).unwrap();
        Self {
            user: User {
                start: home.join("app"),
                config: vec![home.join("Library")],
                home,
                paths: Vec::new(),
            },
            _root: root,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.user.home.join(name)
    }

    fn write(&self, name: &str, content: impl ToString) {
        fs::create_dir_all(self.path(name).with_file_name("")).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    fn read(&self, name: &str, content: impl ToString) -> Outcome {
        let (path, text) = (self.path(name), content.to_string());
        self.write(name, &text);
        let list = match Document::from_toml(&text) {
            Ok(document) => ListFile::from_toml(&text, &document, &path).unwrap(),
            Err(_) => ListFile::from_json(&text, &path, &self.user.start).unwrap(),
        };
        let folder = path.parent().unwrap().to_owned();
        let file =
            ManifestFile { path_index: 0, real_path: path.clone(), path, name: name.to_owned(), folder };
        let list = read(&list, &file, &self.user, Unset::IsError, &mut Inputs::default());
        let describe =
            |problems: &[Problem]| problems.iter().map(|problem| format!("{}\n", problem.message)).collect();
        match list.servers.into_iter().next().unwrap() {
            ListedServer::Entry(ListedEntry {
                document,
                extras: EntryExtras { mut problems, exclude_if_present, .. },
            }) => {
                let lookup = |name: &str| (!name.starts_with("UNSET")).then(|| format!("<{name}>"));
                let mut reading = Manifest::read(
                    document,
                    &list.folder,
                    Environment { lookup: &lookup, unset: Unset::IsError },
                );
                problems.append(&mut reading.problems);
                let mut manifest = reading
                    .manifest
                    .filter(|_| problems.iter().all(|problem| problem.severity == Severity::Warning));
                if let Some(manifest) = &mut manifest {
                    manifest.selection.exclude_if_present =
                        exclude_if_present.into_iter().map(Into::into).collect();
                }
                Outcome { manifest, problems: describe(&problems) }
            }
            ListedServer::Disabled(_) => Outcome::default(),
            ListedServer::Skipped(problems) => Outcome { manifest: None, problems: describe(&problems) },
        }
    }
}

impl Outcome {
    #[track_caller]
    fn manifest(&self) -> &Manifest {
        self.manifest.as_ref().expect(&self.problems)
    }

    #[track_caller]
    fn server(&self) -> &Server {
        let Source::Bridge(Bridge { server, .. }) = &self.manifest().source else { panic!("{self:?}") };
        server
    }

    #[track_caller]
    fn program(&self) -> &Program {
        let Server::Stdio(program) = self.server() else { panic!("{self:?}") };
        program
    }

    #[track_caller]
    fn admitted(&self) -> Vec<&str> {
        ["read", "write", "wipe"].into_iter().filter(|tool| self.manifest().selection.admits(tool)).collect()
    }

    #[track_caller]
    fn assert_down(&self, cause: &str) {
        assert!(self.manifest.is_none() && self.problems.contains(cause), "{self:?}");
    }
}

fn list(entry: Value) -> Value {
    json!({"mcpServers": {"db": entry}})
}

fn with_args(args: &[&str]) -> Value {
    list(json!({"command": "sh", "args": args}))
}

const USER_LISTS: [&str; 5] = [
    ".cursor/mcp.json",
    ".claude.json",
    ".gemini/settings.json",
    ".config/Code/User/mcp.json",
    "Library/Application Support/Code/User/mcp.json",
];

#[test]
fn the_workspace_of_a_users_list_is_where_the_node_starts_and_never_the_home_folder() {
    let mut machine = Machine::new();
    for name in USER_LISTS {
        let outcome = machine.read(name, with_args(&["${workspaceFolder}"]));
        assert_eq!(Path::new(&outcome.program().args[0]), machine.path("app"), "{name}");
    }
    for start in [machine.user.home.clone(), "/".into()] {
        machine.user.start = start;
        for name in USER_LISTS {
            machine.read(name, with_args(&["${workspaceFolder}/."])).assert_down("the whole home folder");
            machine.read(name, with_args(&["plain"])).program();
        }
        for dot in [".", "./.", "--root=.", "${UNSET:-.}"] {
            machine.read(".cursor/mcp.json", with_args(&[dot])).assert_down("the whole home folder");
        }
        let of_project = machine.read("app/.cursor/mcp.json", with_args(&["${workspaceFolder}"]));
        assert_eq!(Path::new(&of_project.program().args[0]), machine.path("app"));
    }
}

#[test]
fn each_client_has_its_own_keys_folder_and_unit_of_time() {
    let machine = Machine::new();
    let entry = |timeout: u32| json!({"command": "sh", "args": ["a"], "env": {"K": "v"}, "timeout": timeout});
    let zed_of_old = json!({"command": {"path": "sh", "args": ["a"], "env": {"K": "v"}}, "settings": {}});
    let opencode =
        json!({"type": "local", "command": ["sh", "a"], "environment": {"K": "v"}, "timeout": 9000});
    let codex =
        "model = 'x'\n[mcp_servers.db]\ncommand = 'sh'\nargs = ['a']\nenv.K = 'v'\ntool_timeout_sec = 9.0";
    for (name, text) in [
        ("other/.mcp.json", list(entry(9000)).to_string()),
        ("other/.mcp.json", json!({"db": entry(9000)}).to_string()),
        ("other/.gemini/settings.json", list(entry(9000)).to_string()),
        ("other/.roo/mcp.json", list(entry(9)).to_string()),
        ("other/.zed/settings.json", json!({"theme": "x", "context_servers": {"db": entry(9)}}).to_string()),
        (
            "other/.zed/settings.json",
            json!({"context_server_timeout": 9, "context_servers": {"db": zed_of_old}}).to_string(),
        ),
        ("other/opencode.jsonc", json!({"mcp": {"db": opencode}}).to_string()),
        ("other/.codex/config.toml", codex.to_owned()),
    ] {
        let outcome = machine.read(name, &text);
        let Program { program, args, env, cwd } = outcome.program();
        assert_eq!(
            (program.to_str(), &args[..], &*env["K"]),
            (Some("sh"), &["a".to_owned()][..], "v"),
            "{text}"
        );
        assert_eq!((cwd, &*outcome.problems), (&machine.path("other"), ""), "{text}");
        assert_eq!(outcome.manifest().limits.timeout, Duration::from_secs(9), "{text}");
    }
    let unknown = machine.read("other/servers.json", list(entry(9)));
    assert!(
        unknown.problems.contains("in seconds and some in ms")
            && unknown.manifest().limits == Default::default()
    );
}

#[test]
fn each_client_has_its_own_variables() {
    let machine = Machine::new();
    machine.write("app/key", "from file\n");
    let app = machine.path("app").display().to_string();
    let plugin = machine.path("plugin").display().to_string();
    for (name, key, given, expected) in [
        ("app/.gemini/settings.json", "mcpServers", "$A-${B}-$UNSET-$1", "<A>-<B>-$UNSET-$1".to_owned()),
        ("app/.mcp.json", "mcpServers", "$A-${B}-${CLAUDE_PROJECT_DIR:-.}", format!("$A-<B>-{app}")),
        ("app/.zed/settings.json", "context_servers", "${A}", "${A}".to_owned()),
        ("app/opencode.json", "mcp", "{env:A}-{file:key}-${B}", "<A>-from file-${B}".to_owned()),
        ("app/.vscode/mcp.json", "servers", "~/x", "<HOME>/x".to_owned()),
        ("app/.cursor/mcp.json", "mcpServers", "~/x", "~/x".to_owned()),
        (
            "plugin/.claude-plugin/plugin.json",
            "mcpServers",
            "${CLAUDE_PLUGIN_ROOT}:${user_config.key}",
            format!("{plugin}:<CLAUDE_PLUGIN_OPTION_KEY>"),
        ),
        (
            "plugin/gemini-extension.json",
            "mcpServers",
            "${extensionPath}:${workspacePath}",
            format!("{plugin}:{app}"),
        ),
    ] {
        let outcome = machine.read(name, json!({key: {"db": {"command": "sh", "args": [given]}}}));
        assert_eq!(outcome.program().args, [expected], "{name}");
        assert_eq!(outcome.program().cwd, machine.path("app"), "{name}");
    }
    let unset = list(json!({"command": "sh", "env": {"KEY": "$UNSET_KEY"}}));
    machine.read("app/.gemini/settings.json", unset).assert_down("UNSET_KEY");
}

#[test]
fn vs_code_appends_to_the_path_and_a_program_is_found_from_its_cwd() {
    let machine = Machine::new();
    machine.write("app/sub/run", "");
    let entry = json!({"command": "./run", "cwd": "sub", "env": {"PATH": "/extra"}});
    let outcome = machine.read("app/.vscode/mcp.json", json!({"servers": {"db": entry}}));
    assert_eq!(outcome.program().env["PATH"], format!("{}:/extra", std::env::var("PATH").unwrap()));
    assert_eq!(outcome.program().program, machine.path("app/sub/run"));
}

#[test]
fn codex_takes_headers_from_variables() {
    let keys = "url = 'https://a.test'\nbearer_token_env_var = 'KEY'\nhttp_headers.A = '${x}'\nenv_http_headers = { B = 'PATH', C = 'UNSET' }";
    let outcome = Machine::new().read(".codex/config.toml", format!("[mcp_servers.db]\n{keys}"));
    let Server::Http { headers, .. } = outcome.server() else { panic!() };
    assert_eq!(json!(headers), json!({"A": "${x}", "Authorization": "Bearer <KEY>", "B": "<PATH>"}));
}

#[test]
fn claude_code_has_the_servers_of_the_project_that_the_node_starts_in() {
    let machine = Machine::new();
    let file = |project: Value| json!({"mcpServers": {"db": {"command": "user"}}, "projects": {machine.path("app").to_str().unwrap(): project}});
    let outcome = machine.read(".claude.json", file(list(json!({"command": "local"}))));
    assert_eq!(outcome.program().name(), "local");
    machine.read(".claude.json", file(json!({"disabledMcpServers": ["db"]}))).assert_down("");
}

#[test]
fn every_way_to_restrict_tools_is_applied() {
    let machine = Machine::new();
    let with = |key: &str, value: Value| list(json!({"command": "sh", key: value}));
    let entry = json!({"db": {"command": "sh"}});
    let zed = |agent: Value| json!({"context_servers": entry, "agent": agent}).to_string();
    let opencode = |rules: &str| format!(r#"{{"mcp": {entry}, {rules}}}"#);
    machine.write(
        "denying/.claude/settings.local.json",
        json!({"permissions": {"deny": ["mcp__db__w*", "Bash"]}}),
    );
    for (name, text) in [
        ("a.json", with("includeTools", json!(["read(x)"])).to_string()),
        ("a.json", with("tools", json!(["read"])).to_string()),
        ("a.json", with("excludeTools", json!(["write", "wipe"])).to_string()),
        ("a.json", with("DisabledTools", json!(["write", "wipe"])).to_string()),
        (
            "a.json",
            list(
                json!({"command": "sh", "includeTools": ["read", "wipe"], "hivemesh": {"include": ["*r*"]}}),
            )
            .to_string(),
        ),
        (
            "a.json",
            list(json!({"command": "sh", "disabledTools": ["wipe"], "hivemesh": {"exclude": ["write"]}}))
                .to_string(),
        ),
        (
            "a.toml",
            "[mcp_servers.db]\ncommand = 'sh'\nenabled_tools = ['read', 'wipe']\ndisabled_tools = ['wipe']"
                .to_owned(),
        ),
        ("denying/.mcp.json", json!({"mcpServers": entry}).to_string()),
        (
            "settings.json",
            json!({"mcpServers": entry, "tools": {"exclude": ["write", "mcp_db_wipe"]}}).to_string(),
        ),
        (
            "zed.json",
            zed(
                json!({"default_profile": "p", "profiles": {"p": {"context_servers": {"db": {"tools": {"read": true}}}}}}),
            ),
        ),
        (
            "zed.json",
            zed(
                json!({"tool_permissions": {"default": "deny", "tools": {"mcp:db:read": {"default": "allow"}}}}),
            ),
        ),
        ("opencode.json", opencode(r#""tools": {"d*": false, "db_read": true, "bash": false}"#)),
        (
            "opencode.json",
            opencode(r#""permission": {"db_write": "allow", "*_w*": "deny", "other_*": "deny"}"#),
        ),
    ] {
        assert_eq!(machine.read(name, &text).admitted(), ["read"], "{text}");
    }
    assert!(machine.read("a.json", with("includeTools", json!([]))).admitted().is_empty());
    for settings in [json!({"excluded": ["db"]}), json!({"allowed": ["other"]})] {
        machine.read("settings.json", json!({"mcpServers": entry, "mcp": settings})).assert_down("");
    }
}

#[test]
fn a_restriction_that_cannot_be_applied_or_understood_keeps_the_entry_down() {
    for (key, value, cause) in [
        ("sandboxEnabled", json!(true), "has no sandbox"),
        ("headersHelper", json!("./token"), "headers from a program"),
        ("disabledTools", json!({"wipe": true}), "not a list of names"),
        ("disabeldTools", json!(["wipe"]), "unknown key"),
        ("exclude", json!(["wipe"]), "unknown key"),
        ("hiddenTools", json!(["wipe"]), "unknown key"),
        ("Command", json!("other"), "has both"),
        ("disabled", json!("yes"), "neither true nor false"),
        ("hivemesh", json!({"exlude": ["wipe"]}), "unknown key"),
    ] {
        Machine::new().read("a.json", list(json!({"command": "sh", key: value}))).assert_down(cause);
    }
}

#[test]
fn the_hivemesh_object_takes_any_key_of_a_manifest() {
    let own = json!({"prefix": "", "timeout": "3s", "dependencies": ["x"], "env": {"B": "${workspaceFolderBasename}"}});
    let outcome = Machine::new().read(
        "app/.mcp.json",
        list(json!({"command": "sh", "env": {"A": "1"}, "timeout": 9000, "hivemesh": own})),
    );
    let Manifest { prefix, limits, identity, .. } = outcome.manifest();
    assert_eq!((prefix, limits.timeout.as_secs(), identity.dependencies.len()), (&None, 3, 1));
    assert_eq!(["A", "B"].map(|name| &*outcome.program().env[name]), ["1", "app"]);
}

#[test]
fn settings_beside_a_list_bar_servers_and_tools_as_their_client_spells_them() {
    let machine = Machine::new();
    let entry = json!({"db": {"command": "${UNSET:-sh}"}});
    machine.write("app/.claude/settings.json", json!({"permissions": {"deny": ["mcp__db__files_remove"]}}));
    assert!(
        !machine
            .read(".claude.json", json!({"mcpServers": entry}))
            .manifest()
            .selection
            .admits("files.remove")
    );
    for settings in [
        json!({"deniedMcpServers": [{"serverCommand": ["sh"]}]}),
        json!({"allowedMcpServers": [{"serverName": "db"}, {"serverCommand": ["other"]}]}),
    ] {
        machine.write("app/.claude/settings.json", settings);
        machine.read("app/.mcp.json", json!({"mcpServers": entry})).assert_down("");
    }
    machine
        .read("app/.vscode/settings.json", json!({"mcp": {"servers": entry}, "chat.mcp.access": "none"}))
        .assert_down("");
}

#[test]
fn a_clients_settings_with_no_servers_are_only_warned_of() {
    for (name, text) in
        [(".zed/settings.json", "{}"), ("opencode.json", "{}"), (".codex/config.toml", "model = 'x'")]
    {
        assert_eq!(Machine::new().read(name, text).problems, "it has no servers\n");
    }
    Machine::new().read("opencode.json", json!({"mcp": {"servers": {"command": ["sh"]}}})).program();
}

#[test]
fn the_users_settings_restrict_a_projects_list_and_empty_ones_do_not() {
    let machine = Machine::new();
    machine.write(".claude/settings.json", json!({"permissions": {"deny": ["mcp__db__w*"]}}));
    assert_eq!(machine.read("app/.mcp.json", with_args(&[])).admitted(), ["read"]);
    machine.write("app/.vscode/settings.json", "// none");
    machine.read("app/.vscode/mcp.json", with_args(&[])).program();
    machine.write("app/.vscode/settings.json", json!({"chat.mcp.access": "none"}));
    machine.read("app/.vscode/mcp.json", with_args(&[])).assert_down("");
}
