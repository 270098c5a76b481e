use hivemesh_addon_sdk::{Value, json};
use proptest::prelude::*;

use super::*;

const EDN: &str = r#";; The wiki.
{:addon/id "acme.wiki", :addon/type :mcp-bridge
 :addon/dependencies #{"acme.index"} #_#_:addon/timeout "1s"
 :addon/description "two
lines \u00e9 \"quoted\" ; no comment"
 :addon/version nil
 :addon/command ["sh" "-c" exit]
 :addon/config {:depth +2, :rate 1.5M :mode :db/fast :since #inst "2020-01-01" :mark \space :on true}}
"#;

const TOML: &str = r#"id = "acme.wiki"
type = "mcp-bridge"
dependencies = ["acme.index"]
description = "two\nlines é \"quoted\" ; no comment"
command = ["sh", "-c", "exit"]
config = { depth = 2, rate = 1.5, mode = "db/fast", since = "2020-01-01", mark = " ", on = true }
"#;

#[test]
fn an_edn_manifest_however_it_is_saved_reads_like_the_same_one_in_toml() {
    let root = tempfile::tempdir().unwrap();
    let expected = scan_file(root.path(), "a.toml", TOML).offerings[0].manifest.clone().unwrap();
    let namespaced = EDN.replace(":addon/", ":").replace("{:id", "#:addon{:id");
    for text in [EDN, &namespaced, &format!("\u{feff}{}", EDN.replace('\n', "\r\n"))] {
        let inventory = scan_file(root.path(), "a.EDN", text);
        assert_eq!(inventory.problems, []);
        assert_eq!(inventory.offerings[0].manifest.clone().unwrap(), expected);
    }
}

#[test]
fn each_mistake_in_edn_has_its_line_and_cause() {
    let root = tempfile::tempdir().unwrap();
    for (from, to, expected) in [
        ("true}}", "true}", ":2: invalid EDN: `}` is missing"),
        ("true}}", "true}} {}", ":8: invalid EDN: there is more"),
        (":on true", ":on", ":8: invalid EDN: a key in this map has no value"),
        (":on true", ":depth 3", ":8: invalid EDN: a key is given twice"),
        ("exit]", "exit)", ":7: invalid EDN: a value is missing"),
        ("nil", "1.2.3", ":6: invalid EDN: a number is malformed"),
        ("\"acme.wiki\"", "“acme.wiki”", ":2: invalid EDN: text needs straight"),
        (":addon/version nil", ":addon/verson 1", ":6: unknown key `verson` (did you mean `version`?)"),
        ("nil", &"[".repeat(1 << 20), "nests deeper than 64 levels"),
        ("nil", &"#_".repeat(1 << 20), "nests deeper than 64 levels"),
        ("nil", &" ".repeat(4 << 20), "larger than 4 MiB"),
    ] {
        assert_only_problem(&scan_file(root.path(), "a.edn", EDN.replace(from, to)), expected);
    }
}

fn printed(value: &Value, gap: &str) -> String {
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| printed(item, gap) + gap).collect::<String>())
        }
        Value::Object(members) => {
            let members =
                members.iter().map(|(key, member)| format!(":{key}{gap}{}{gap}", printed(member, gap)));
            format!("{{{}}}", members.collect::<String>())
        }
        other => other.to_string(),
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("[a-z][a-z/-]{0,4}", inner, 0..4).prop_map(|members| json!(members)),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_value_survives_printing_and_reading(value in values(), gap in " |,|\r\n| ; [\"}]\n| #_\\[1\\] ") {
        let document = edn::document(&format!("{{:addon/config [{}]}}", printed(&value, &gap))).unwrap();
        prop_assert_eq!(document.iter().collect::<Vec<_>>(), [("config", 1, &json!([value]))]);
    }

    #[test]
    fn any_damage_gives_a_document_or_a_line(at in 0..EDN.len(), cut in 0..9usize, junk in r#"[\\#_"{}\[\]:é;u ]{0,4}"#) {
        let text = [&EDN[..at], &junk, EDN.get(at + cut..).unwrap_or("")].concat();
        if let Err(problem) = edn::document(&text) {
            prop_assert!((1..=text.lines().count() + 1).contains(&problem.line));
        }
    }
}
