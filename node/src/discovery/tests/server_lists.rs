use std::collections::BTreeSet;

use hivemesh_addon_sdk::json;

use super::*;
use crate::manifest::{Bridge, Program, Server, Source};

fn server(inventory: &Inventory, index: usize) -> Server {
    let source = inventory.offerings[index].manifest.as_ref().unwrap().source.clone();
    let Source::Bridge(Bridge { server, .. }) = source else { panic!("{source:?}") };
    server
}

pub fn program(inventory: &Inventory, index: usize) -> Program {
    let Server::Stdio(program) = server(inventory, index) else { panic!() };
    program
}

#[test]
fn each_clients_way_of_saving_a_list_reads_like_a_clean_one() {
    let root = tempfile::tempdir().unwrap();
    let clean = r#"{"mcpServers": {"a": {"command": "sh", "args": ["-c", "exit"]}}}"#;
    let expected = scan_file(root.path(), "mcp.json", clean);
    assert_eq!(program(&expected, 0).args, ["-c", "exit"]);
    for text in [
        &clean.replace(r#""sh""#, r#"" sh ""#),
        "\u{feff}// mine\r\n{\"servers\": {\"a\": {/* é */ \"type\": \"stdio\", \"command\": \"sh\", \"args\": [\"-c\", \"exit\",],},},}",
        r#"{"editor.tabSize": 2, "mcp": {"servers": {"a": {"Command": "sh -c exit", "env": {"A": null}}}}}"#,
        r#"{"mcpServers": {"a": {"url": "x"}, "off": {"disabled": true}, "a": {"command": "sh -c exit", "disabled": false}}}"#,
    ] {
        let inventory = scan_file(root.path(), "mcp.json", text);
        assert_eq!((&inventory.offerings, &inventory.problems[..]), (&expected.offerings, &[][..]), "{text}");
    }
}

#[test]
fn the_clients_variables_and_env_files_are_understood() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "app/.env", "# keys\r\nexport A=\"1 # ${B}\"\r\n\r\nB = 2 # two\r\nC=file\r\n");
    let args = [
        "${workspaceFolder}${/}x",
        "${workspaceFolderBasename}",
        "${env:PATH}",
        "${input:a-b}",
        "${NO_SUCH:-c}",
    ];
    let list = json!({
        "inputs": [{"id": "a-b", "default": "given"}],
        "servers": {
            "a": {"command": "sh", "args": args, "envFile": "${workspaceFolder}/.env", "env": {"C": 3}},
            "b": {"url": "http://localhost:1/", "headers": {"X-Key": "${input:api-key}"}},
        },
    });
    let inventory = scan_file(root.path(), "app/.vscode/mcp.json", list.to_string());
    let program = program(&inventory, 0);
    let workspace = root.path().join("app");
    let path = std::env::var("PATH").unwrap();
    assert_eq!(program.args, [workspace.join("x").to_str().unwrap(), "app", &path, "given", "c"]);
    assert_eq!(["A", "B", "C"].map(|name| &*program.env[name]), ["1 # ${B}", "2", "3"]);
    assert_eq!(program.cwd, workspace);
    assert_only_problem(&inventory, "`headers` uses the variable INPUT_API_KEY, which is not set");
}

#[test]
fn any_name_gives_an_id_of_its_own_and_is_the_prefix() {
    let root = tempfile::tempdir().unwrap();
    let names = ["My Server", "a b", "a-b", "a/b", "天气", "地图", "${X}", "io.github/x", &"n".repeat(300)];
    let servers: serde_json::Value = names.iter().map(|name| (*name, json!({"command": "sh"}))).collect();
    let inventory = scan_file(root.path(), "mcp.json", json!({"mcpServers": servers}).to_string());
    assert_eq!(inventory.problems, []);
    let prefixes = inventory
        .offerings
        .iter()
        .map(|offering| offering.manifest.as_ref().unwrap().prefix.as_deref().unwrap());
    assert_eq!(prefixes.collect::<BTreeSet<_>>(), names.into());
    assert!(["My-Server", "a-b", "io-github-x"].iter().all(|id| ids(&inventory).contains(id)));
}

#[test]
fn each_mistake_in_a_list_has_its_line_and_cause() {
    let root = tempfile::tempdir().unwrap();
    for (entry, expected) in [
        (r#"{"command": "sh""#, "invalid JSON"),
        (&"[".repeat(100_000), "invalid JSON"),
        ("{}", ":2: nothing says where the code is"),
        (
            r#"{"command": "sh", "arg": []}"#,
            ":2: the server \"a\" has the unknown key `arg` (did you mean `args`?)",
        ),
        (
            r#"{"command": "sh", "envFile": "none"}"#,
            ":2: the server \"a\" has an `envFile` that cannot be read",
        ),
        (r#"{"command": "/opt/hivemesh", "args": ["serve"]}"#, ":2: the server \"a\" is hivemesh itself"),
        (r#"{"url": "http://localhost:7700/mcp"}"#, "is hivemesh itself"),
        (r#"{"command": "npx", "args": ["mcp-remote", "http://127.0.0.1:7700/mcp"]}"#, "is hivemesh itself"),
    ] {
        let text = format!("{{\"mcpServers\": {{\n\"a\": {entry}}}}}");
        assert_only_problem(&scan_file(root.path(), "mcp.json", text), expected);
    }
    assert_only_problem(&scan_file(root.path(), "mcp.json", "{}"), "it has no `mcpServers` or `servers`");
}

#[test]
fn a_later_list_replaces_or_turns_off_an_entry_and_keeps_it_while_it_is_broken() {
    let root = tempfile::tempdir().unwrap();
    let entry = |word: &str| json!({"command": "sh", "args": [word]});
    write(
        root.path(),
        "user.json",
        json!({"mcpServers": {"a": entry("user"), "b": entry("user"), "c": entry("user")}}).to_string(),
    );
    write(
        root.path(),
        "project.toml",
        "[mcp_servers]\na = { command = 'sh', args = ['project'] }\nb.enabled = false",
    );
    let mut scanner =
        Scanner::new(["user.json", "project.toml"].map(|name| root.path().join(name)).into(), None, |_| None);
    let inventory = scanner.scan(&Locations::new());
    assert_eq!((ids(&inventory), &inventory.problems[..]), (vec!["c", "a"], &[][..]));
    assert_eq!(program(&inventory, 1).args, ["project"]);

    write(root.path(), "project.toml", "[mcp_servers");
    for _ in 0..2 {
        assert_eq!(ids(&scanner.scan(&Locations::new())), ["c"]);
    }
}

#[test]
fn a_projects_settings_restrict_the_servers_of_the_users_list_even_while_they_are_broken() {
    let root = tempfile::tempdir().unwrap();
    let names = ["user/opencode.json", "app/opencode.json"];
    write(root.path(), names[0], r#"{"mcp": {"db": {"command": ["sh"]}}, "tools": {"db_*": true}}"#);
    write(root.path(), names[1], r#"{"tools": {"db_wipe": false}}"#);
    let mut scanner = Scanner::new(names.map(|name| root.path().join(name)).into(), None, |_| None);
    let inventory = scanner.scan(&Locations::new());
    let selection = &inventory.offerings[0].manifest.as_ref().unwrap().selection;
    assert!(selection.admits("read") && !selection.admits("wipe"));

    write(root.path(), names[1], "{");
    let inventory = scanner.scan(&Locations::new());
    assert!(inventory.offerings[0].manifest.as_ref().unwrap_err().contains("which may restrict it"));
}
