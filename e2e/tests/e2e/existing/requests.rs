//! HTTP requests as tools, declared in a manifest or by an OpenAPI document, as a local server sees them.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::clients::{SECRET, TRACE, failure, serving, traced};
use super::web_server::WebServer;

const TOOLS: &str = r#"
headers = { X-Key = "${TOKEN}" }
max-output = "4KiB"

[[tools]]
name = "put"
input-schema.properties = { id = {}, tags = {}, note = {}, size = {} }
[tools.http]
method = "put"
url = "URL/items/{id}?v=1"
query = { tag = "{tags}" }
headers = { X-Note = "{note}" }
body = { size = "{size}", label = "item {id}", note = "{note}", fixed = [true] }

[[tools]]
name = "get"
input-schema.properties = { kind = {}, detail = {} }
http.url = "URL/{kind}/{detail}"

[[tools]]
name = "redirect"
input-schema.properties.to = {}
http.url = "URL/redirect?{to}"
"#;

const DOCUMENT: &str = "openapi: 3.0.3
servers: [{url: '/{version}', variables: {version: {default: v2}}}]
security: [{missing: []}, {key: [], basic: []}]
components:
  securitySchemes:
    missing: {type: oauth2}
    key: {type: apiKey, in: query, name: key}
    basic: {type: http, scheme: basic}
paths:
  /pets/{id}:
    parameters: [{name: id, in: path, schema: {type: string}}]
    get:
      operationId: pets/get
      tags: [pets]
      parameters:
        - {name: id, in: query, explode: false, schema: {type: array}}
        - {name: filter, in: query, schema: {type: object}}
        - {name: where, in: query, content: {application/json: {}}}
        - {name: X-Note, in: header}
        - {name: Host, in: header}
        - {name: theme, in: cookie}
    put:
      tags: [pets]
      security: []
      requestBody: {content: {application/x-www-form-urlencoded: {encoding: {size: {style: deepObject}}}}}
    post:
      operationId: upload
      requestBody: {content: {multipart/form-data: {schema: {properties: {photo: {format: binary}}}}}}
    delete: {operationId: unchosen}
";

#[tokio::test]
async fn a_declared_request_is_filled_and_no_value_leaves_its_place() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    let node = serving(&world, &TOOLS.replace("URL", &web.url)).await;
    let arguments = json!({"id": "a/b?c#d@e", "tags": ["x&y=z", 2], "size": u64::MAX});
    let seen = &traced(&node, "put", arguments).await["structuredContent"];
    assert_eq!(seen["method"], "PUT");
    assert_eq!(seen["target"], "/items/a%2Fb%3Fc%23d%40e?v=1&tag=x%26y%3Dz&tag=2");
    assert_eq!(seen["body"], r#"{"fixed":[true],"label":"item a/b?c#d@e","size":18446744073709551615}"#);
    let headers = &seen["headers"];
    assert_eq!(
        json!([headers["x-key"], headers["x-note"], headers["tracestate"]]),
        json!([SECRET, null, "acme=1"])
    );
    assert!(headers["traceparent"].as_str().unwrap().contains(TRACE));

    for (arguments, cause) in [
        (json!({"id": ".."}), "must not be `.` or `..`"),
        (json!({"id": "a/../../b"}), "must not be `.` or `..`"),
        (json!({"id": ""}), "`id` must not be empty"),
        (json!({"id": "a", "note": "a\r\nX-Admin: 1"}), "must be one line"),
    ] {
        assert!(failure(&node, "put", arguments).await.contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn credentials_reach_no_other_host_and_no_error() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    let elsewhere = WebServer::start(&world).await;
    let node = serving(&world, &TOOLS.replace("URL", &web.url)).await;
    let seen = node.mcp().call("redirect", json!({"to": "/moved"})).await.unwrap();
    assert_eq!(json!([seen["target"], seen["headers"]["x-key"]]), json!(["/moved", SECRET]));
    assert!(failure(&node, "redirect", json!({"to": elsewhere.url})).await.contains("is not followed"));
    assert_eq!(elsewhere.process.log(), "listening\n");

    assert!(failure(&node, "get", json!({"kind": "bytes", "detail": 5000})).await.contains("`max-output`"));
    let host = web.url.trim_start_matches("http://").to_owned();
    let refused = failure(&node, "get", json!({"kind": "status", "detail": 403})).await;
    drop(web);
    let gone = failure(&node, "get", json!({"kind": "a", "detail": "b"})).await;
    assert!(
        refused.starts_with("HTTP 403 Forbidden: {") && gone.contains("cannot be reached"),
        "{refused} {gone}"
    );
    assert!([refused, gone].iter().all(|message| !message.contains(SECRET) && !message.contains(&host)));
}

#[tokio::test]
async fn chosen_operations_send_their_parameters_bodies_and_credentials() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    world.write("pets.yaml", DOCUMENT);
    let keys =
        "tags = ['pets']\noperations = ['upload']\ncredentials = { key = '${TOKEN}', basic = 'me:pw' }";
    let node = serving(&world, &format!("openapi = '{}/files/pets.yaml'\n{keys}", web.url)).await;
    let list = node.mcp().request("tools/list", json!({})).await.unwrap();
    let tools = list["tools"].as_array().unwrap().iter().filter(|tool| tool["name"] != "mesh_health");
    let hints: Value = tools
        .map(|tool| (tool["name"].as_str().unwrap(), tool["annotations"]["readOnlyHint"].clone()))
        .collect();
    assert_eq!(hints, json!({"pets_get": true, "put_pets_id": false, "upload": false}));

    let call = async |tool, arguments| node.mcp().call(tool, arguments).await.unwrap();
    let arguments = json!({
        "id_path": "a b", "id": [1, 2], "filter": {"age": 3, "key": "mine"}, "where": {"a": 1},
        "X-Note": ["a", "b"], "theme": "dark; admin=1",
    });
    let seen = call("pets_get", arguments).await;
    assert_eq!(seen["target"], format!("/v2/pets/a%20b?id=1,2&age=3&where=%7B%22a%22%3A1%7D&key={SECRET}"));
    let headers = ["authorization", "x-note", "cookie"].map(|name| &seen["headers"][name]);
    assert_eq!(headers, ["Basic bWU6cHc=", "a,b", "theme=dark%3B%20admin%3D1"]);
    let with_host = node.mcp().call("pets_get", json!({"id_path": "a", "Host": "b"})).await;
    assert!(format!("{with_host:?}").contains("Additional properties are not allowed"), "{with_host:?}");

    let seen = call("put_pets_id", json!({"id": "1", "body": {"name": "é&", "size": {"cm": 2}}})).await;
    assert_eq!([&seen["target"], &seen["body"]], ["/v2/pets/1", "name=%C3%A9%26&size%5Bcm%5D=2"]);
    let seen = call("upload", json!({"id": "1", "body": {"photo": "AP8="}})).await;
    let boundary = seen["headers"]["content-type"].as_str().unwrap().split_once("boundary=").unwrap().1;
    let head = "Content-Disposition: form-data; name=\"photo\"; filename=\"photo\"\r\nContent-Type: application/octet-stream";
    assert_eq!(seen["body"], format!("--{boundary}\r\n{head}\r\n\r\n\0\u{ff}\r\n--{boundary}--\r\n"));
}
