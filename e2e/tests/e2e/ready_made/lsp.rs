//! `lsp`, against python-lsp-server.

use super::*;

#[tokio::test]
async fn a_real_language_server_answers_about_what_is_on_disk_now() {
    let main = "my äpp/main.py";
    let shapes = "my äpp/shapes.py";
    let world = project(&[
        (shapes, "\u{feff}def area(side):\r\n    \"\"\"Of a square.\"\"\"\r\n    return side * side\r\n"),
        (main, "from shapes import area\n\nprint(area(2), missing)\n"),
    ]);
    let node = serve(&world, manifest("lsp", json!([tool("pylsp/bin/pylsp")]))).await;
    let at = |path: &str, line: u32, column: u32| json!({"path": path, "line": line, "column": column});
    let used = || at(main, 3, 7);

    assert_eq!(analysis(&node, "definition", used()).await["entries"], json!([at(shapes, 1, 5)]));
    let references = analysis(&node, "references", used()).await["entries"].take();
    for location in [at(shapes, 1, 5), at(main, 1, 20), used()] {
        assert!(references.as_array().unwrap().contains(&location), "{references}");
    }
    let hover = analysis(&node, "hover", used()).await;
    assert!(hover["content"][0]["text"].as_str().unwrap().contains("Of a square."), "{hover}");
    assert_eq!(
        analysis(&node, "symbols", json!({"path": shapes})).await["entries"],
        json!([{"name": "area", "kind": "function", "container": null, "line": 1, "column": 1}])
    );
    for _ in 0..2 {
        assert_eq!(
            analysis(&node, "diagnostics", json!({"path": main})).await["entries"],
            json!([{"severity": "error", "message": "undefined name 'missing'", "line": 3, "column": 16}])
        );
    }
    world.write(format!("project/{main}"), "print(1)\n");
    assert_eq!(analysis(&node, "diagnostics", json!({"path": main})).await["entries"], json!([]));

    assert_fails(&analysis(&node, "hover", used()).await, "has no line 3");
    for path in OUTSIDE {
        assert_fails(&analysis(&node, "symbols", json!({"path": path})).await, "inside the root");
    }

    for id in ["scc", "clj-kondo"] {
        world.give("node", manifest(id, json!(["true"])));
    }
    eventually("three addons make one tool, and no command hides another", async || {
        let list = node.mcp().request("tools/list", json!({})).await.unwrap();
        let tool = list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "analysis").unwrap();
        such_that(tool["inputSchema"]["properties"]["command"]["enum"].as_array().unwrap().len(), |count| {
            *count == 14
        })
    })
    .await;
}

#[tokio::test]
async fn a_language_server_that_exits_is_down_with_the_end_of_its_stderr() {
    let world = project(&[]);
    world.give("node", manifest("lsp", json!(["sh", "-c", "echo no licence >&2"])));
    let node = world.node_from("node", world.command(binary("hivemesh"), &["serve"]));
    let reason = node.sees("lsp", "down").await["reason"].to_string();
    assert!(reason.contains("has stopped") && reason.contains("no licence"), "{reason}");
}
