use hivemesh_addon_sdk::json;
use proptest::prelude::*;

use super::*;

fn check(schema: &Value, arguments: &str) -> Result<String, String> {
    let schema = Schema::compile(&Json::of(schema)).unwrap();
    let outcome = schema.check_arguments(&Json::from_text(arguments.to_owned()).unwrap());
    outcome.map(|checked| checked.to_string()).map_err(|error| error.to_string())
}

fn with_property(property: Value) -> Value {
    json!({"type": "object", "properties": {"a": property}})
}

fn natural_number() -> Value {
    json!({"required": ["n"], "properties": {"n": {"type": "integer", "minimum": 0}}})
}

#[test]
fn a_problem_names_its_place_and_not_its_value() {
    assert_eq!(check(&natural_number(), r#"{"n":"hunter2"}"#), Err(r#"`n` is not of type "integer""#.into()));
    let schema =
        json!({"required": ["x", "y"], "properties": {"z": {"maxLength": 2}}, "additionalProperties": false});
    assert_eq!(
        check(&schema, r#"{"z":"hunter2","w":1}"#).unwrap_err(),
        r#""x" is a required property; "y" is a required property; Additional properties are not allowed ('w' was unexpected); `z` is longer than 2 characters"#
    );
}

#[test]
fn numbers_of_any_size_are_checked_and_delivered_as_written() {
    let huge = format!(r#"{{"n":{}}}"#, "9".repeat(400));
    assert_eq!(check(&natural_number(), &huge), Ok(huge));
    let error = check(&natural_number(), &format!(r#"{{"n":-{}}}"#, "9".repeat(400))).unwrap_err();
    assert!(error.contains("minimum"), "{error}");
}

#[test]
fn nesting_and_size_past_the_limits_are_refused() {
    let deep = format!(r#"{{"n":1,"a":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    assert_eq!(check(&natural_number(), &deep).unwrap_err(), "the value nests deeper than 128 levels");
    let wide = format!(r#"{{"n":1,"a":[{}0]}}"#, "0,".repeat(MAX_VALUES));
    assert_eq!(check(&natural_number(), &wide).unwrap_err(), CheckError::TooManyValues.to_string());
}

#[test]
fn a_null_is_removed_only_where_the_schema_does_not_allow_it() {
    let inner = json!({"properties": {"x": {"enum": ["scratch"]}, "y": {"type": ["string", "null"]}}});
    let schema = with_property(json!({"items": {"anyOf": [{"type": "string"}, inner]}}));
    assert_eq!(
        check(&schema, r#"{"a":[{"x":null,"y":null}],"b":null}"#).unwrap(),
        r#"{"a":[{"y":null}],"b":null}"#
    );
    let patterns = json!({"patternProperties": {"^a": {"type": "string"}}});
    assert_eq!(check(&patterns, r#"{"a":null}"#).unwrap(), "{}");
    assert!(check(&natural_number(), r#"{"n":null}"#).is_err());
    assert!(check(&with_property(json!({"items": {"type": "string"}})), r#"{"a":[null]}"#).is_err());
}

#[test]
fn a_null_that_is_allowed_stays_beside_one_that_is_not() {
    let nullable = json!({"keep": {"type": ["string", "null"]}});
    let by_pattern = json!({"properties": nullable, "patternProperties": {"^x-": {"type": "string"}}});
    let unevaluated = json!({"properties": nullable, "unevaluatedProperties": false});
    for schema in [&by_pattern, &unevaluated] {
        assert_eq!(check(schema, r#"{"keep":null,"x-a":null}"#).unwrap(), r#"{"keep":null}"#);
    }
    let nested = check(&with_property(by_pattern), r#"{"a":{"keep":null,"x-a":null}}"#);
    assert_eq!(nested.unwrap(), r#"{"a":{"keep":null}}"#);
}

#[test]
fn only_a_pattern_that_backtracks_limits_the_length_of_its_string() {
    let lookahead = "(?=.*[A-Z])(?=.*[0-9])";
    let schema = json!({"properties": {"password": {"pattern": lookahead}, "file": {"pattern": "^[a-z]*$"}}});
    let long = "a".repeat(60_000);
    assert!(check(&schema, &json!({"password": "aB3", "file": long}).to_string()).is_ok());
    let mismatch = check(&schema, r#"{"password":"abc"}"#);
    assert_eq!(mismatch, Err(format!("`password` does not match {lookahead:?}")));
    let too_long = Err(CheckError::TooLongForPattern.to_string());
    assert_eq!(check(&schema, &json!({"password": long}).to_string()), too_long);
    let keys = json!({"patternProperties": {lookahead: {"type": "string"}}});
    assert_eq!(check(&keys, &json!({long: 1}).to_string()), too_long);
}

#[test]
fn a_string_is_converted_only_if_it_plainly_spells_what_is_wanted() {
    let object = json!({"type": "object", "properties": {"n": {"type": "number"}}});
    for (property, given, delivered) in [
        (json!({"type": "integer"}), "18446744073709551617", Some("18446744073709551617")),
        (json!({"type": "boolean"}), "true", Some("true")),
        (json!({"anyOf": [{"type": "null"}, {"type": "array"}]}), "[1]", Some("[1]")),
        (json!({"enum": [1, 2]}), "2", Some("2")),
        (object.clone(), r#"{"n":"1.50"}"#, Some(r#"{"n":1.50}"#)),
        (json!({"type": ["integer", "string"]}), "4", Some(r#""4""#)),
        (object, r#"{"n":1,"n":2}"#, None),
        (json!({"type": "integer"}), "007", None),
        (json!({"type": "integer"}), "1.5", None),
        (json!({"type": "integer", "maximum": 3}), "4", None),
        (json!({"type": "boolean"}), "1", None),
        (json!({"type": ["integer", "null"]}), "null", None),
        (json!({"maxLength": 2}), "1234", None),
        (json!({"anyOf": [{"type": "integer"}, {"type": "string", "maxLength": 3}]}), "12345", None),
        (json!({"anyOf": [{"const": "auto"}, {"type": "integer"}]}), "5", Some("5")),
    ] {
        let outcome = check(&with_property(property), &json!({"a": given}).to_string());
        assert_eq!(outcome.ok(), delivered.map(|value| format!(r#"{{"a":{value}}}"#)), "{given}");
    }
}

#[test]
fn the_branch_that_a_condition_selects_converts_and_names_the_place() {
    let schema = json!({
        "properties": {"k": {"type": "integer"}},
        "if": {"properties": {"k": {"const": 1}}},
        "then": {"properties": {"v": {"type": "integer"}}},
        "else": {"properties": {"v": {"type": "boolean"}, "w": {"type": "integer"}}},
    });
    assert_eq!(check(&schema, r#"{"k":1,"v":"1"}"#).unwrap(), r#"{"k":1,"v":1}"#);
    assert_eq!(check(&schema, r#"{"k":2,"v":"true"}"#).unwrap(), r#"{"k":2,"v":true}"#);
    assert_eq!(check(&schema, r#"{"k":"1","v":"1","w":"1"}"#).unwrap(), r#"{"k":1,"v":1,"w":"1"}"#);
    assert_eq!(check(&schema, r#"{"k":1,"v":"x"}"#).unwrap_err(), r#"`v` is not of type "integer""#);
}

#[test]
fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
    for text in [r#"{"k":1,"k":1}"#, r#"{"a":[{"k":"x:y","\u006b":2}]}"#, r#"{"k":1e999,"k":1}"#] {
        assert_eq!(check(&json!({}), text).unwrap_err(), r#"the key "k" is given twice"#);
    }
    assert!(check(&json!({}), r#"{"k":{"k":"a:b"},"l":{"k":1}}"#).is_ok());
}

#[test]
fn half_a_surrogate_pair_is_checked_and_delivered_as_the_replacement_character() {
    let schema = with_property(json!({"const": "\u{fffd}🎉"}));
    assert_eq!(check(&schema, r#"{"a":"\ud83c\ud83c\udf89"}"#).unwrap(), r#"{"a":"\ufffd\ud83c\udf89"}"#);
}

#[test]
fn a_check_that_would_take_minutes_is_refused() {
    let slow_pattern = json!({"not": {"pattern": "^(a|aa)+(?=b)\\1$"}});
    let arguments = json!({"a": vec!["a".repeat(24); 100_000]}).to_string();
    let error = check(&with_property(json!({"items": slow_pattern})), &arguments).unwrap_err();
    assert_eq!(error, CheckError::TooSlow.to_string());
}

#[test]
fn alternatives_that_double_at_each_of_many_references_are_explained() {
    let level = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
    let mut schema = with_property(level(0));
    for n in 0..60 {
        schema["$defs"][n.to_string()] =
            json!({"anyOf": [level(n + 1), {"allOf": [level(n + 1), level(n + 1)]}]});
    }
    schema["$defs"]["60"] = json!({"type": "string"});
    assert_eq!(check(&schema, r#"{"a":1}"#).unwrap_err(), r#"`a` is not of type "string""#);
}

/// An expression is a string, or an object whose `args` are expressions.
fn expressions(keyword: &str, operators: usize, is_tagged: bool, is_doubled: bool) -> Value {
    let args = json!({"type": "array", "items": {"$ref": "#/$defs/e"}});
    let args = if is_doubled { json!({"allOf": [args, args]}) } else { args };
    let operator = |number: usize| {
        let tag =
            if is_tagged { json!({"const": number}) } else { json!({"minimum": number, "maximum": number}) };
        json!({"type": "object", "required": ["op", "args"], "properties": {"args": args, "op": tag}})
    };
    let alternatives: Vec<_> = (0..operators).map(operator).chain([json!({"type": "string"})]).collect();
    let mut schema = with_property(json!({"$ref": "#/$defs/e"}));
    schema["$defs"]["e"] = json!({keyword: alternatives});
    schema
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn a_wrong_leaf_at_the_depth_limit_of_a_recursive_schema_is_named(
        keyword in "anyOf|oneOf",
        operators in 1..6usize,
        is_tagged: bool,
        is_doubled: bool,
        levels in prop::collection::vec((0..6usize, 0..3usize), 60..=63),
    ) {
        let schema = expressions(&keyword, operators, is_tagged, is_doubled);
        let arguments = |leaf: Value| {
            let nested = levels.iter().rev().fold(leaf, |inner, &(operator, place)| {
                let mut args = vec![json!("x"); 3];
                args[place] = inner;
                json!({"op": operator % operators, "args": args})
            });
            json!({"a": nested}).to_string()
        };
        prop_assert_eq!(check(&schema, &arguments(json!("x"))), Ok(arguments(json!("x"))));
        let path: String = levels.iter().map(|(_, place)| format!("/args/{place}")).collect();
        let expected = format!(r#"`a{path}` is not of type "object" or "string""#);
        prop_assert_eq!(check(&schema, &arguments(json!(1))), Err(expected));
    }

    #[test]
    fn whatever_is_delivered_is_valid_and_what_is_valid_is_unchanged(schema in any_schema(), value in any_value()) {
        let (schema, given) = (with_property(schema), json!({"a": value}));
        let outcome = check(&schema, &given.to_string());
        if jsonschema::is_valid(&schema, &given) {
            prop_assert_eq!(outcome, Ok(given.to_string()));
        } else {
            match outcome {
                Ok(delivered) => prop_assert!(jsonschema::is_valid(&schema, &delivered.parse().unwrap())),
                Err(message) => prop_assert!(message.contains("`a"), "{}", message),
            }
        }
    }
}

fn any_schema() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        "string|integer|boolean|null|array|object".prop_map(|name| json!({"type": name})),
        Just(json!({"enum": [1, "x"]})),
        Just(json!({"$ref": "#"})),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            ("anyOf|oneOf|allOf", prop::collection::vec(inner.clone(), 1..4))
                .prop_map(|(key, all)| json!({key: all})),
            ("items|additionalProperties", inner.clone()).prop_map(|(key, schema)| json!({key: schema})),
            inner.prop_map(|schema| json!({"required": ["a"], "properties": {"a": schema}})),
        ]
    })
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop::sample::select(vec![
        json!(null),
        json!(1),
        json!("1"),
        json!("x"),
        json!("true"),
        json!("[1]"),
    ]);
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("a|b", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}
