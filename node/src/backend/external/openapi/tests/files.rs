use super::*;

const ROOT: &str = "openapi: 3.0.3
paths:
  /boats: {$ref: paths/boats.yaml}
  /docks: {get: {$ref: './paths/../paths/docks.json#/list'}}
components:
  schemas: {$ref: schemas/index.yaml}
";

#[test]
fn references_lead_through_files_from_the_one_that_they_are_in() {
    let toolset = load_files(&[
        ("api.yaml", ROOT.as_bytes()),
        ("paths/boats.yaml", b"post:\n  operationId: add\n  requestBody: {content: {application/json: {schema: {$ref: '../api.yaml#/components/schemas/Boat'}}}}"),
        ("paths/docks.json", br##"{"list": {"operationId": "docks", "parameters": [{"$ref" : "#/size"}]}, "size": {"name": "size", "in": "query"}}"##),
        ("schemas/index.yaml", b"Boat: {$ref: 'big boat.yaml'}"),
        ("schemas/big boat.yaml", b"properties: {length: {type: integer}, tender: {$ref: '#'}}"),
    ])
    .unwrap();
    assert!(
        toolset.skipped.is_empty() && toolset.warnings.is_empty(),
        "{:?}",
        (toolset.skipped, toolset.warnings)
    );
    let [add, docks] = [0, 1].map(|index| input_schema(&toolset, index));
    assert!(jsonschema::is_valid(&add, &json!({"body": {"tender": {"length": 3}}})));
    assert!(!jsonschema::is_valid(&add, &json!({"body": {"tender": {"length": "long"}}})));
    assert_eq!(docks["properties"], json!({"size": {}}));
}

#[test]
fn no_reference_is_read_outside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let outside = root.path().join("outside.yaml");
    std::fs::write(&outside, "operationId: leaked").unwrap();
    std::fs::create_dir(root.path().join("api")).unwrap();
    std::os::unix::fs::symlink(&outside, root.path().join("api/link.yaml")).unwrap();
    let absolute = outside.to_str().unwrap();
    for reference in [
        "../outside.yaml",
        "%2e%2e/outside.yaml",
        "..%2Foutside.yaml",
        "link.yaml",
        absolute,
        &format!("file://{absolute}"),
        "http://localhost/x",
    ] {
        let path = root.path().join("api/api.json");
        std::fs::write(
            &path,
            json!({"openapi": "3.1.0", "paths": {"/": {"get": {"$ref": reference}}}}).to_string(),
        )
        .unwrap();
        let error = load_file(&path, &api(), &Headers::new()).err().unwrap().message;
        assert!(error.ends_with("is outside the document's folder or origin"), "{reference}: {error}");
    }
}

#[test]
fn a_document_of_too_many_files_is_refused_whole() {
    let mut paths: Value =
        (0..10_000).map(|number| (format!("/{number}"), json!({"$ref": format!("{number}.yaml")}))).collect();
    paths["/"] = json!({"get": {}});
    let error = load(json!({"openapi": "3.1.0", "paths": paths}).to_string()).err().unwrap().message;
    assert!(error.contains("more than 10000 files"), "{error}");
}

#[test]
fn a_schema_that_is_missing_accepts_anything_and_is_reported() {
    let toolset = with_body("3.0.3", json!({"Root": {"properties": {"a": {"$ref": "gone.yaml"}}}}));
    assert!(
        toolset.warnings[0]
            .starts_with("a schema accepts anything, because it refers to gone.yaml, which cannot be read")
    );
    assert!(jsonschema::is_valid(&input_schema(&toolset, 0), &json!({"body": {"a": 1}})));
}

#[test]
fn properties_in_a_file_of_their_own_may_lead_back_to_it() {
    let root = "{openapi: 3.0.3, paths: {/: {put: {requestBody: {content: {application/json: {schema: {properties: {$ref: './a:b.yaml'}}}}}}}}}";
    let node = b"left: &side {type: object, properties: {$ref: './a:b.yaml'}}\nright: *side";
    let schema = input_schema(&load_files(&[("api.yaml", root.as_bytes()), ("a:b.yaml", node)]).unwrap(), 0);
    assert!(!jsonschema::is_valid(&schema, &json!({"body": {"left": {"right": 1}}})));
}

#[test]
fn a_reference_to_an_empty_file_is_reported() {
    let root = b"openapi: 3.0.3\npaths: {/a: {$ref: e.yaml}, /b: {get: {}, put: {$ref: e.yaml}, post: {requestBody: {$ref: e.yaml}}}}";
    let toolset = load_files(&[("api.yaml", root), ("e.yaml", b"# soon")]).unwrap();
    assert_eq!((toolset.definitions.len(), toolset.skipped.len()), (1, 3));
}
