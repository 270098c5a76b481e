mod files;
mod schemas;

use hivemesh_addon_sdk::{Json, Object, Value, json};

use super::style::{Style, Target};
use super::*;

/// Loads `api.yaml` among these files.
fn load_files(files: &[(&str, &[u8])]) -> Result<Toolset> {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join("api").join(name);
        std::fs::create_dir_all(path.with_file_name("")).unwrap();
        std::fs::write(path, content).unwrap();
    }
    load_file(&root.path().join("api/api.yaml"), &api(), &Headers::new())
}

fn api() -> OpenApi {
    OpenApi {
        document: Location::Url(String::new()),
        base_url: Some("http://localhost".to_owned()),
        credentials: BTreeMap::new(),
        tags: Vec::new(),
        operations: Vec::new(),
    }
}

fn load(text: impl Into<Vec<u8>>) -> Result<Toolset> {
    load_files(&[("api.yaml", &text.into())])
}

fn input_schema(toolset: &Toolset, index: usize) -> Value {
    toolset.definitions[index].parse::<Value>().unwrap()["inputSchema"].take()
}

/// One operation, whose body is the schema `Root`.
fn with_body(version: &str, schemas: Value) -> Toolset {
    let content = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Root"}}});
    let paths = json!({"/": {"post": {"requestBody": {"content": content}}}});
    load(json!({"openapi": version, "paths": paths, "components": {"schemas": schemas}}).to_string()).unwrap()
}

fn accepts(schemas: &Value, body: Value) -> bool {
    jsonschema::is_valid(&input_schema(&with_body("3.0.3", schemas.clone()), 0), &json!({"body": body}))
}

#[test]
fn each_style_spells_a_list_and_an_object() {
    let values = [json!(["a b", 2]), json!({"k": 1, "l": "/"})].map(Json::from);
    for (style, explode, expected) in [
        ("simple", false, ["a%20b,2", "k,1,l,%2F"]),
        ("simple", true, ["a%20b,2", "k=1,l=%2F"]),
        ("label", false, [".a%20b,2", ".k,1,l,%2F"]),
        ("label", true, [".a%20b.2", ".k=1.l=%2F"]),
        ("matrix", false, [";p=a%20b,2", ";p=k,1,l,%2F"]),
        ("matrix", true, [";p=a%20b;p=2", ";k=1;l=%2F"]),
        ("form", false, ["p=a%20b,2", "p=k,1,l,%2F"]),
        ("form", true, ["p=a%20b&p=2", "k=1&l=%2F"]),
        ("spaceDelimited", false, ["p=a%20b%202", "p=k%201%20l%20%2F"]),
        ("pipeDelimited", false, ["p=a%20b%7C2", "p=k%7C1%7Cl%7C%2F"]),
        ("deepObject", true, ["p%5B0%5D=a%20b&p%5B1%5D=2", "p%5Bk%5D=1&p%5Bl%5D=%2F"]),
    ] {
        let declaration = Object::new().with("style", json!(style)).with("explode", json!(explode));
        let is_pair = !["simple", "label", "matrix"].contains(&style);
        let spelled = values.each_ref().map(|value| match is_pair {
            true => Style::of(&declaration, Target::Query).unwrap().pairs("p", value).join("&"),
            false => Style::of(&declaration, Target::Path).unwrap().text("p", value),
        });
        assert_eq!(spelled, expected, "{style} {explode}");
    }
}

#[test]
fn a_schema_of_3_0_keeps_its_meaning_through_recursion() {
    let root = json!({"$ref": "#/components/schemas/Root"});
    let schemas = json!({"Root": {"type": "object", "required": ["id", "size"], "properties": {
        "id": {"type": "string", "readOnly": true},
        "size": {"type": "integer", "minimum": 0, "exclusiveMinimum": true, "nullable": true},
        "parent": {"allOf": [root], "nullable": true},
    }}});
    assert!(accepts(&schemas, json!({"size": null, "parent": {"size": 1, "parent": null}})));
    assert!(!accepts(&schemas, json!({"size": 1, "parent": {"size": 0}})));
    assert!(!accepts(&schemas, json!({"size": 1, "parent": {}})));
}

#[test]
fn subtypes_that_include_their_parent_can_be_checked() {
    let schemas = json!({
        "Root": {"required": ["kind"], "oneOf": [{"$ref": "#/components/schemas/Cat"}]},
        "Cat": {"allOf": [{"$ref": "#/components/schemas/Root"}]},
    });
    assert!(accepts(&schemas, json!({"kind": "cat"})) && !accepts(&schemas, json!({})));
}

const YAML: &str = "openapi: 3.1.0
paths:
  /a:
    get:
      parameters: [{name: country, in: query, schema: {enum: [NO, SE]}}]
      responses: {200: {description: Fine}}
    put: {requestBody: {$ref: '#/body'}}
    psot: {}
    post: {parameters: [{$ref: '#/paths/~1a/post/parameters/0'}]}
";

#[test]
fn a_document_as_people_save_it_loads_and_what_is_skipped_has_a_reason() {
    let clean = load(YAML).unwrap();
    assert!(clean.definitions[0].to_string().contains(r#""enum":["NO","SE"]"#));
    assert_eq!(
        clean.skipped,
        [
            "psot /a is skipped: its method is unknown",
            "PUT /a is skipped: it refers to #/body, which does not exist",
            "POST /a is skipped: its references go round in a circle"
        ]
    );
    let saved = format!("\u{feff}# mine\r\n---\r\n{}", YAML.replace('\n', "\r\n"));
    assert_eq!(load(saved.clone()).unwrap().definitions, clean.definitions);
    let wide: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(wide).unwrap().definitions, clean.definitions);
}

#[test]
fn a_document_that_cannot_be_used_says_why() {
    let aliases: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (text, cause) in [
        ("swagger: '2.0'".to_owned(), "has no operations"),
        ("<html>".to_owned(), "does not say `openapi"),
        ("{\n\"openapi\": }".to_owned(), "line 2"),
        (format!("openapi: 3.0.0\na0: &a0 x\n{aliases}"), "is invalid"),
    ] {
        let error = load(text).err().unwrap().message;
        assert!(error.contains(cause), "{error}");
    }
}
