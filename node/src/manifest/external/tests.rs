use std::path::Path;

use super::*;
use crate::manifest::{Document, Environment, Manifest, Reading, Source, Unset};

fn read(tool: &str) -> Reading {
    let text = format!(
        "id = 'a'\ntype = 'external'\n[[tools]]\nname = 't'\ndescription = '${{KEY}}'\n\
         input_schema.properties.x = {{}}\n{tool}"
    );
    let lookup = |name: &str| (name == "KEY").then(|| "s3cret{x}".to_owned());
    Manifest::read(
        Document::from_toml(&text).unwrap(),
        Path::new("/addons"),
        Environment { lookup: &lookup, unset: Unset::IsError },
    )
}

#[test]
fn only_a_name_in_braces_is_a_slot_and_variables_reach_no_definition() {
    let source = read("run = ['p', '{x}|{{x}}|{ x }|{\"a\":{x}}|${KEY}|{']").manifest.unwrap().source;
    let Source::External(External { service: Service::Tools(tools), .. }) = source else { panic!() };
    let Action::Run(command) = &tools[0].action else { panic!() };
    let word = command.args[0].words[0].fill(|_| Ok::<_, ()>("1".to_owned())).unwrap();
    assert_eq!(word, r#"1|{x}|{ x }|{"a":1}|s3cret{x}|{"#);
    assert!(tools[0].definition.to_string().contains(r#""description":"${KEY}""#));
}

#[test]
fn each_mistake_in_a_tool_names_the_tool_and_the_cause() {
    for (tool, cause) in [
        ("", "it needs `run` or `http`"),
        ("run = ['p', '{y}']", "uses {y}, which is not in `input-schema`"),
        ("run = ['p', {when = 'y', add = []}]", "uses {y}"),
        ("run = ['p', '${OTHER}']", "uses the variable OTHER"),
        ("run = ['{x}']", "must begin with a program"),
        ("run = []", "must begin with a program"),
        ("run = ['p', '--{x}']", "lets an argument name an option"),
        ("run = ['env', '/bin/bash', '-lc', 'echo {x}']", "into a script"),
        ("run = ['bash', '-c', '-o', 'pipefail', '--', 'echo {x}']", "into a script"),
        ("run = ['python3.11', '-X', 'utf8', '-c', 'print({x})']", "into a script"),
        ("run = ['sh', '{x}', '-c', 'echo {x}']", "into a script"),
        ("run = ['node', '--eval={x}']", "into a script"),
        ("run = ['p']\nstdn = ''", "unknown key `stdn`"),
        ("http = {}", "`url` is missing"),
        ("http.url = 'http://{x}/'", "lets an argument choose the host"),
        ("http.url = 'http:///{x}/'", "lets an argument choose the host"),
        ("http.url = 'http://host{x}'", "lets an argument choose the host"),
    ] {
        let problems = read(tool).problems;
        let is_named = |message: &str| message.starts_with("in tool t, ") && message.contains(cause);
        assert!(problems.len() == 1 && is_named(&problems[0].message), "{tool}: {problems:?}");
    }
}
