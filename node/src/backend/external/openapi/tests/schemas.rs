use super::*;

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// The schema of a parameter that the document declares with this YAML.
fn converted(yaml: &str) -> (Value, Vec<String>) {
    let toolset = load(format!(
        "openapi: 3.0.0\npaths: {{/: {{get: {{parameters: [{{name: p, in: query, schema: {yaml}}}]}}}}}}"
    ))
    .unwrap();
    (input_schema(&toolset, 0)["properties"]["p"].take(), toolset.warnings)
}

#[test]
fn a_keyword_means_the_same_with_or_without_quotes() {
    for (yaml, expected) in [
        (
            "{type: integer, maximum: '10', minimum: +1, default: '5'}",
            json!({"type": "integer", "maximum": 10, "minimum": 1, "default": 5}),
        ),
        (
            "{minimum: .5, exclusiveMinimum: 'true', maxLength: '8.0'}",
            json!({"exclusiveMinimum": 0.5, "maxLength": 8}),
        ),
        (
            "{type: String, enum: [1.10, 007, true, NO], nullable: no}",
            json!({"type": "string", "enum": ["1.10", "007", "true", "NO"]}),
        ),
        ("{type: integer, enum: ['1', 02]}", json!({"type": "integer", "enum": [1, 2]})),
        ("{type: string, enum: [True, NULL]}", json!({"type": "string", "enum": ["True", "NULL"]})),
        (
            "{type: [string, 'null'], enum: [Null]}",
            json!({"type": ["string", "null"], "enum": ["Null", null]}),
        ),
        ("{const: True, default: {a: Null}}", json!({"const": true, "default": {"a": null}})),
        ("{type: integer, enum: [0x10, 0o17]}", json!({"type": "integer", "enum": [16, 15]})),
        ("{enum: [+1, True, '2']}", json!({"enum": ["+1", "True", "2", 1, true]})),
        ("{type: [array, null]}", json!({"type": ["array", "null"], "items": {}})),
        ("{type: array, items: [{type: string}]}", json!({"type": "array", "items": {}})),
    ] {
        assert_eq!(converted(yaml), (expected, Vec::new()), "{yaml}");
    }
}

#[test]
fn a_keyword_that_is_not_understood_is_reported() {
    let (schema, warnings) = converted("{maximum: '1,000'}");
    assert_eq!(
        (schema, &warnings[..]),
        (json!({}), &[r#"`maximum: "1,000"` in a schema is not understood"#.to_owned()][..])
    );
}

#[test]
fn what_only_the_server_sets_is_never_required_and_may_be_sent_back() {
    let boat = json!({"additionalProperties": false, "properties": {"id": {"readOnly": true}, "name": {}}});
    assert!(accepts(&json!({"Root": boat}), json!({"id": 1, "name": "Ark"})));
    assert!(!accepts(&json!({"Root": boat}), json!({"nmae": "Ark"})));
    let named = json!({"required": ["id", "name"]});
    for root in [json!({"allOf": [boat, named]}), json!({"allOf": [reference("Boat"), reference("Named")]})] {
        let schemas = json!({"Root": root, "Boat": boat, "Named": named});
        assert!(accepts(&schemas, json!({"name": "Ark"})) && !accepts(&schemas, json!({})), "{root}");
    }
}

#[test]
fn a_closed_object_takes_the_properties_of_those_that_extend_it_and_stays_closed_elsewhere() {
    let schemas = json!({
        "Root": {"allOf": [reference("Boat"), {"properties": {"tender": reference("Boat")}}]},
        "Boat": {"additionalProperties": false, "properties": {"name": {}}},
    });
    assert!(accepts(&schemas, json!({"name": "Ark", "tender": {"name": "Dinghy"}})));
    assert!(!accepts(&schemas, json!({"tender": {"tender": {}}})));
}

#[test]
fn what_stands_beside_a_reference_counts_only_from_3_1_on() {
    let schemas = json!({"Root": {"$ref": "#/components/schemas/Any", "type": "string"}, "Any": {}});
    let takes_a_number = |version| {
        jsonschema::is_valid(&input_schema(&with_body(version, schemas.clone()), 0), &json!({"body": 1}))
    };
    assert_eq!(["3.0.3", "3.1.0"].map(takes_a_number), [true, false]);
}

#[test]
fn a_schema_of_any_depth_is_read() {
    let deep = format!("{}{{}}{}", r#"{"items":"#.repeat(20_000), "}".repeat(20_000));
    let toolset = load(format!(
        r#"{{"openapi": "3.1.0", "paths": {{"/": {{"get": {{"parameters": [{{"name": "p", "in": "query", "schema": {deep}}}]}}}}}}}}"#
    ));
    assert_eq!(toolset.unwrap().warnings, ["a schema accepts anything below 32 levels"]);
}
