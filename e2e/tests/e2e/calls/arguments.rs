//! An addon gets exactly the arguments that were checked, and checking is cheap.

use super::*;
use crate::existing::clients as external;

/// A bridge to a server whose tool `echo` has this schema, and answers with its arguments.
fn echo(id: &str, schema: Value) -> Manifest {
    let tool = json!({"name": "echo", "inputSchema": schema});
    mock::stdio(id, &[]).with("env", json!({"TOOLS": tool.to_string()}))
}

fn checked_echo(schema: Value) -> Manifest {
    echo("checked", schema).with("validate", true)
}

fn with_properties(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

#[tokio::test]
async fn a_bridge_checks_arguments_only_if_its_manifest_says_validate() {
    let world = World::default();
    let schema = with_properties(json!({"page": {"type": "integer"}}));
    world.give("node", checked_echo(schema.clone()).with("prefix", "checked"));
    let node = serving(&world, echo("unchecked", schema)).await;
    node.sees("checked", "ready").await;
    let arguments = json!({"page": "4", "extra": null, "run": "r1"});
    assert_eq!(node.mcp().call("echo", arguments.clone()).await.unwrap(), arguments);
    assert!(external::failure(&node, "checked__echo", arguments).await.contains("run"));
    assert_eq!(mock::count(&world, "call echo"), 1);
}

#[tokio::test]
async fn a_null_that_the_schema_does_not_allow_is_removed_at_any_depth() {
    let world = World::default();
    let fields = json!({"size": {"type": "integer"}, "note": {"type": ["string", "null"]}});
    let schema = with_properties(json!({"page": {"type": "integer"}, "options": with_properties(fields)}));
    let node = serving(&world, checked_echo(schema)).await;
    let arguments = json!({"page": null, "options": {"size": null, "note": null}});
    assert_eq!(node.mcp().call("echo", arguments).await.unwrap(), json!({"options": {"note": null}}));
}

#[tokio::test]
async fn a_native_addon_gets_no_forbidden_null_and_no_number_as_a_string() {
    let world = World::default();
    let node = serving(&world, probe()).await;
    for arguments in [json!({"token": null}), json!({"ms": "1"})] {
        let result = node.mcp().call("whoami", arguments).await.unwrap();
        assert_eq!(result["label"], "probe", "{result}");
    }
}

#[tokio::test]
async fn a_null_takes_an_external_tools_default() {
    const TOOL: &str = r#"
        [[tools]]
        name = "clean"
        run = ["printf", "cleaning %s", "{folder}"]
        input-schema.properties.folder = { type = "string", default = "scratch" }
    "#;
    let world = World::default();
    let node = external::serving(&world, TOOL).await;
    let result = node.mcp().call("clean", json!({"folder": null})).await.unwrap();
    assert_eq!(text_of(&result), "cleaning scratch");
}

#[tokio::test]
async fn a_string_that_is_plainly_the_wanted_value_is_converted() {
    let world = World::default();
    let schema = with_properties(json!({
        "count": {"type": "integer"},
        "ratio": {"type": "number"},
        "all": {"type": "boolean"},
        "tags": {"type": "array"},
        "options": {"type": "object"},
        "name": {"type": "string"},
    }));
    let node = serving(&world, checked_echo(schema)).await;
    let sent = json!({"count": "4", "ratio": "0.5", "all": "true", "tags": "[1]", "options": "{\"a\":1}", "name": "7"});
    let wanted =
        json!({"count": 4, "ratio": 0.5, "all": true, "tags": [1], "options": {"a": 1}, "name": "7"});
    assert_eq!(node.mcp().call("echo", sent).await.unwrap(), wanted);
    assert!(external::failure(&node, "echo", json!({"count": "four"})).await.contains("count"));
}

#[tokio::test]
async fn arguments_with_a_repeated_key_are_refused_and_nothing_runs() {
    let world = World::default();
    let schema = with_properties(json!({"path": {"type": "string"}, "options": {"type": "object"}}));
    let node = serving(&world, checked_echo(schema)).await;
    for arguments in [r#"{"path":"a","path":"b"}"#, r#"{"options":{"path":"a","path":"b"}}"#] {
        let result = Mcp::outcome(raw_call(&node, "echo", arguments)).await.unwrap();
        assert_eq!(result["isError"], true, "{arguments} gave {result}");
    }
    assert_eq!(mock::count(&world, "call echo"), 0);
}

#[tokio::test]
async fn a_repeated_command_of_a_composite_tool_is_refused() {
    let world = World::default();
    let addon = Manifest::new("composer", "native").with("init-ns", "composer").with("init-fn", "new");
    let node = serving(&world, addon.config("commands", ["lint", "fix"])).await;
    let arguments = r#"{"command":"lint","command":"fix","lint":1,"fix":1}"#;
    let result = Mcp::outcome(raw_call(&node, "analysis", arguments)).await.unwrap();
    assert_eq!(result["isError"], true, "{result}");
}

#[tokio::test]
async fn a_bad_value_deep_in_a_recursive_schema_is_refused_with_its_path() {
    const DEPTH: usize = 20;
    let world = World::default();
    let filter = json!({"$ref": "#/$defs/filter"});
    let branch = |op: &str| {
        let properties = json!({"op": {"const": op}, "args": {"type": "array", "items": filter}});
        json!({"type": "object", "required": ["op", "args"], "properties": properties})
    };
    let mut schema = with_properties(json!({"filter": filter}));
    schema["$defs"] =
        json!({"filter": {"anyOf": [branch("and"), branch("or"), branch("not"), {"type": "string"}]}});
    let node = serving(&world, checked_echo(schema)).await;
    let around = |leaf: Value| {
        let filter = (0..DEPTH).fold(leaf, |inner, _| json!({"op": "and", "args": [inner]}));
        json!({"filter": filter})
    };
    let valid = around(json!("x"));
    assert_eq!(node.mcp().call("echo", valid.clone()).await.unwrap(), valid);
    let problem = external::failure(&node, "echo", around(json!(1))).await;
    assert!(problem.contains(&format!("filter{}", "/args/0".repeat(DEPTH))), "{problem}");
}

const TWO_POSITIONS: &str = r#"
    [[tools]]
    name = "show"
    run = ["printf", "ran with %s and %s", "{first}", "{second}"]
    input-schema.properties = { first = { type = "string" }, second = { type = "string" } }
"#;

#[tokio::test]
async fn an_absent_argument_never_shifts_a_later_one() {
    let world = World::default();
    let node = external::serving(&world, TWO_POSITIONS).await;
    let problem = external::failure(&node, "show", json!({"second": "B"})).await;
    assert!(problem.contains("first") && !problem.contains("ran with"), "{problem}");
    let result = node.mcp().call("show", json!({"first": "A"})).await.unwrap();
    assert_eq!(text_of(&result).trim_end(), "ran with A and");
}

#[tokio::test]
async fn check_warns_of_an_optional_argument_before_a_positional_one() {
    let world = World::default();
    world.write("show.toml", format!("id = 'show'\ntype = 'external'\n{TWO_POSITIONS}"));
    let findings = world.hivemesh(&["check", "show.toml", "--json"]).await.json();
    let problem = &findings["problems"][0];
    assert!(problem["severity"] == "warning" && problem.to_string().contains("first"), "{findings}");
}

#[tokio::test]
async fn a_lone_surrogate_in_arguments_reaches_checked_and_unchecked_tools() {
    let schema = with_properties(json!({"token": {"type": "string"}}));
    for addon in [echo("unchecked", schema.clone()), checked_echo(schema), Probe::linked("probe", &["echo"])]
    {
        let world = World::default();
        let node = serving(&world, addon).await;
        let body = body_of(raw_call(&node, "echo", r#"{"token":"Party \ud83c"}"#)).await;
        assert!(body.contains("structuredContent") && !body.contains("isError"), "{body}");
        assert!(body.contains("Party") || world.journal().concat().contains("Party"), "{body}");
    }
}

#[tokio::test]
async fn an_absent_argument_never_shifts_a_later_item_of_a_request_body() {
    const KEYS: &str = r#"
        [[tools]]
        name = "post"
        input-schema.properties = { first = {}, second = {} }
        http = { url = "http://127.0.0.1:1/", body = { params = ["{first}", "{second}"] } }
    "#;
    let world = World::default();
    let node = external::serving(&world, KEYS).await;
    let problem = external::failure(&node, "post", json!({"second": "B"})).await;
    assert!(problem.contains("`first` must be given"), "{problem}");
}

#[tokio::test]
async fn a_command_whose_arguments_cannot_be_checked_does_not_start() {
    const KEYS: &str = r#"
        [[tools]]
        name = "show"
        run = ["echo", "{text}"]
        input-schema.properties.text = { type = "string", pattern = "(" }
    "#;
    let world = World::default();
    world.write("node/it.toml", format!("id = 'it'\ntype = 'external'\n{KEYS}"));
    let node = world.node("node", &[]);
    node.sees("it", "down").await;
    let error = node.mcp().call("show", json!({"text": "a"})).await.unwrap_err();
    assert_eq!(error["code"], -32602);
    assert!(node.log().contains("`input-schema` of show is invalid"), "{}", node.log());
}
