//! What the versions of OpenAPI, and documents of many files, send.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::clients::{SECRET, failure, serving};
use super::web_server::WebServer;

/// The method, target and body that a call sends.
async fn sent(node: &Node, tool: &str, arguments: Value) -> String {
    let seen = node.mcp().call(tool, arguments).await.unwrap();
    let part = |key: &str| seen[key].as_str().unwrap_or_else(|| panic!("{seen}"));
    format!("{} {} {}", part("method"), part("target"), part("body")).trim_end().to_owned()
}

const SWAGGER: &str = "swagger: 2.0
host: HOST
basePath: /v1
schemes: [http]
securityDefinitions: {key: {type: apiKey, in: query, name: key}}
parameters: {id: {name: id, in: path, type: integer}}
definitions: {Boat: {required: [name], properties: {name: {type: string, x-nullable: true}}}}
paths:
  /boats/{id}:
    parameters: [{$ref: '#/parameters/id'}]
    get:
      operationId: find
      security: [{key: []}]
      parameters:
        - {name: csv, in: query, type: array, items: {type: integer}}
        - {name: multi, in: query, type: array, items: {type: string}, collectionFormat: multi}
        - {name: pipes, in: query, type: array, items: {type: string}, collectionFormat: pipes}
        - {name: grid, in: query, type: array, items: {type: array, collectionFormat: pipes, items: {}}}
    put: {operationId: save, parameters: [{name: boat, in: body, required: true, schema: {$ref: '#/definitions/Boat'}}]}
    patch: {operationId: form, parameters: [{name: tags, in: formData, type: array, items: {type: string}}]}
    post: {operationId: upload, parameters: [{name: scan, in: formData, type: file}]}
    delete: {operationId: sink}
";

#[tokio::test]
async fn a_swagger_document_gives_the_server_the_parameters_and_the_bodies() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    world.write("api.yaml", SWAGGER.replace("HOST", &web.url["http://".len()..]));
    let node = serving(&world, "openapi = '../api.yaml'\ncredentials.key = '${TOKEN}'").await;

    assert_eq!(
        sent(&node, "find", json!({"id": 7, "csv": [1, 2], "multi": ["a", "b"], "pipes": ["a", "b"]})).await,
        format!("GET /v1/boats/7?csv=1,2&multi=a&multi=b&pipes=a%7Cb&key={SECRET}")
    );
    assert_eq!(
        sent(&node, "save", json!({"id": 7, "body": {"name": null}})).await,
        r#"PUT /v1/boats/7 {"name":null}"#
    );
    assert!(sent(&node, "find", json!({"id": 7, "grid": [[1, 2], [3]]})).await.contains("?grid=1%7C2,3&"));
    assert!(failure(&node, "save", json!({"id": 7, "body": {}})).await.contains("name"));
    assert_eq!(
        sent(&node, "form", json!({"id": 7, "body": {"tags": ["a", "b"]}})).await,
        "PATCH /v1/boats/7 tags=a,b"
    );
    let upload = sent(&node, "upload", json!({"id": 7, "body": {"scan": "aGk="}})).await;
    assert!(upload.contains("filename=\"scan\"") && upload.contains("\r\n\r\nhi\r\n"), "{upload}");
    let list = node.mcp().request("tools/list", json!({})).await.unwrap();
    let sink = list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "sink").unwrap();
    assert_eq!(sink["annotations"]["destructiveHint"], true);
}

const LATEST: &str = "openapi: 3.2.0
servers: [{url: /}]
paths:
  /boats:
    query: {operationId: search, requestBody: {content: {application/json: {}}}}
    additionalOperations: {COPY: {$ref: parts/copy.yaml}}
    get:
      operationId: filter
      parameters: [{name: all, in: querystring, content: {application/x-www-form-urlencoded: {}}}]
    post:
      operationId: upload
      requestBody:
        content:
          multipart/form-data:
            schema: {properties: {scan: {contentMediaType: image/png}, list: {contentMediaType: text/csv}, icon: {}}}
            encoding:
              about: {contentType: application/xml}
              tags: {style: form, explode: false}
              icon: {contentType: image/gif}
              sizes: {contentType: application/json}
    put: {$ref: 'http://127.0.0.1:1/elsewhere.yaml'}
    patch: {$ref: /status/404}
  /moved?/boats: {get: {operationId: read}, post: {operationId: write}}
";

#[tokio::test]
async fn a_document_of_3_2_is_fetched_with_its_other_files_and_its_encodings_are_kept() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    world.write("api.yaml", LATEST.replace("http://127.0.0.1:1", &format!("http://{}:1", world.address())));
    world.write("parts/copy.yaml", "operationId: copy\nparameters: [{$ref: to.yaml}]");
    world.write("parts/to.yaml", "name: to\nin: query\nallowReserved: true");
    let node = serving(&world, &format!("openapi = '{}/files/api.yaml'", web.url)).await;
    node.logs("which is outside the document's folder or origin").await;
    node.logs("which cannot be fetched: the server answered HTTP 404").await;

    assert_eq!(sent(&node, "search", json!({"body": [1]})).await, "QUERY /boats [1]");
    assert_eq!(
        sent(&node, "filter", json!({"all": {"a": [1, 2], "b": "&"}})).await,
        "GET /boats?a=1&a=2&b=%26"
    );
    assert_eq!(sent(&node, "copy", json!({"to": "a/b:c&d=%41%"})).await, "COPY /boats?to=a/b:c%26d%3D%41%25");
    let form = json!({"scan": "aGk=", "list": "a,b", "about": "<a/>", "tags": ["x", "y"], "icon": "aGk=", "sizes": ["s"]});
    let upload = sent(&node, "upload", json!({"body": form})).await;
    for part in [
        "filename=\"scan\"\r\nContent-Type: image/png\r\n\r\nhi\r\n",
        "filename=\"list\"\r\nContent-Type: text/csv\r\n\r\na,b\r\n",
        "name=\"about\"\r\nContent-Type: application/xml\r\n\r\n<a/>\r\n",
        "filename=\"icon\"\r\nContent-Type: image/gif\r\n\r\nhi\r\n",
        "Content-Type: application/json\r\n\r\n[\"s\"]\r\n",
        "name=\"tags\"\r\n\r\nx,y\r\n",
    ] {
        assert!(upload.contains(part), "{part} in {upload}");
    }

    assert_eq!(sent(&node, "read", json!({})).await, "GET /boats");
    let refused = failure(&node, "write", json!({})).await;
    assert!(
        refused.contains("301 Moved Permanently (Location: /boats): the redirect is not followed"),
        "{refused}"
    );
}

#[tokio::test]
async fn an_addon_is_down_while_a_file_of_its_document_cannot_be_fetched() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    world.write("api.yaml", "openapi: 3.0.0\npaths: {/a: {get: {}, put: {$ref: /status/503}}}");
    world
        .give("node", Manifest::new("it", "external").with("openapi", format!("{}/files/api.yaml", web.url)));
    let reason = world.node("node", &[]).sees("it", "down").await["reason"].to_string();
    assert!(reason.contains("cannot be read whole") && reason.contains("503"), "{reason}");
}

#[tokio::test]
async fn check_does_without_secrets_and_warns_of_a_list_that_is_too_large() {
    let world = World::default();
    let paths: Value = (0..200).map(|number| (format!("/{number}"), json!({"get": {}}))).collect();
    world.write("api.json", json!({"openapi": "3.1.0", "paths": paths}).to_string());
    let api = "id = 'api'\ntype = 'external'\nopenapi = '../api.json'\nbase-url = '${URL}/v1'\ntimeout = '${TIME}'\nheaders.Key = '${KEY}'";
    world.write("all/api.toml", api);
    world.write(
        "mcp.json",
        json!({"servers": {"web": {"url": "${env:URL}", "headers": {"Key": "${input:key}"}}}}).to_string(),
    );
    assert_eq!(world.hivemesh(&["check", "all", "mcp.json"]).await.code, Some(1));
    let check = async || world.hivemesh(&["check", "--allow-unset", "all", "mcp.json"]).await;
    assert!(check().await.text().contains("too large for a model: 200 tools"));

    world.write("all/api.toml", format!("{api}\ninclude = ['get_1?', 'get_10*']"));
    let output = check().await;
    assert!(
        output.text().contains(r#"`include` has "get_1?", which matches none"#)
            && !output.text().contains("too large")
    );
    world.write("all/api.toml", format!("{api}\nqueue = 'long'"));
    assert_eq!(check().await.code, Some(1));
}
