//! `scc` and `clj-kondo`, each with a stand-in that prints a report written here.

use super::*;

/// Prints `report.json` from the folder that it is given, and notes its arguments.
fn stand_in(id: &str, exit: u8) -> Manifest {
    let script =
        format!(r#"echo "$@" >> ../journal; for last; do :; done; cat "$last/report.json"; exit {exit}"#);
    manifest(id, json!(["sh", "-c", script, id]))
}

fn counted(mut entry: Value, code: i64, complexity: i64) -> Value {
    for (key, count) in
        [("Lines", code + 3), ("Code", code), ("Comment", 2), ("Blank", 1), ("Complexity", complexity)]
    {
        entry[key] = count.into();
    }
    entry
}

#[tokio::test]
async fn scc_sums_ranks_and_compares() {
    let world = project(&[]);
    let root = world.path("project").canonicalize().unwrap();
    let language = |name: &str, file: &str, code, complexity| {
        let file = counted(json!({"Language": name, "Location": root.join(file)}), code, complexity);
        counted(json!({"Name": name, "Count": 1, "Files": [file]}), code, complexity)
    };
    let new = json!([language("Rust", "new/a.rs", 30, 1), language("Go", "new/b.go", 5, 4)]);
    world.write("project/new/report.json", new.to_string());
    world.write("project/-o/report.json", json!([language("C", "-o/c.c", 7, 2)]).to_string());
    let node = serve(&world, stand_in("scc", 0)).await;

    assert_eq!(
        analysis(&node, "code_totals", json!({"path": "new"})).await["total"],
        json!({"files": 2, "lines": 41, "code": 35, "comment": 4, "blank": 2, "complexity": 5})
    );
    assert_eq!(
        analysis(&node, "hotspots", json!({"path": "new", "top": 1})).await["files"],
        json!([{"path": "new/b.go", "language": "Go", "lines": 8, "code": 5, "comment": 2, "blank": 1, "complexity": 4}])
    );
    let change = &analysis(&node, "compare_trees", json!({"before": "-o", "after": "new"})).await["change"];
    assert_eq!([&change["total"]["code"], &change["languages"]["C"]["code"]], [28, -7]);
    assert_eq!(world.journal()[2], format!("--format json {}/-o", root.display()));

    assert_fails(&analysis(&node, "file_metrics", json!({"path": "new"})).await, "is a folder");
    for path in OUTSIDE {
        assert_fails(&analysis(&node, "code_totals", json!({"path": path})).await, "inside the root");
    }
    assert_eq!(world.journal().len(), 4);
}

#[tokio::test]
async fn clj_kondo_lists_errors_first_and_nothing_from_outside_the_root() {
    let world = project(&[("a.clj", ""), ("a.clj:/etc/x.clj", "")]);
    let root = world.path("project").canonicalize().unwrap();
    let at = |file: &str, row: u32, mut entry: Value| {
        entry["filename"] = json!(root.join(file));
        entry["row"] = row.into();
        entry["col"] = 1.into();
        entry
    };
    let finding =
        |file, row, level| at(file, row, json!({"level": level, "type": "syntax", "message": "odd"}));
    let usage = |row, to| at("a.clj", row, json!({"from": "a", "from-var": "main", "to": to, "name": "go"}));
    let report = json!({
        "findings": [finding("a.clj", 1, "warning"), finding("link.py", 2, "error"), finding("a.clj", 3, "error")],
        "analysis": {
            "var-definitions": [at("a.clj", 4, json!({"ns": "a", "name": "main"}))],
            "var-usages": [usage(5, "b"), usage(6, "c")],
            "namespace-usages": [at("a.clj", 1, json!({"from": "a", "to": "b"}))],
        },
    });
    world.write("project/report.json", report.to_string());
    let node = serve(&world, stand_in("clj-kondo", 3)).await;

    let error = json!({"path": "a.clj", "line": 3, "column": 1, "level": "error", "linter": "syntax", "message": "odd"});
    assert_eq!(
        analysis(&node, "lint", json!({"path": ".", "limit": 1})).await,
        json!({"total": 2, "entries": [error]})
    );
    for (var, total) in [("go", 2), ("c/go", 1), ("d/go", 0)] {
        assert_eq!(analysis(&node, "var_usages", json!({"path": ".", "var": var})).await["total"], total);
    }
    assert_eq!(analysis(&node, "var_definitions", json!({"path": "."})).await["entries"][0]["name"], "main");
    assert_eq!(analysis(&node, "namespace_graph", json!({"path": "."})).await["entries"][0]["to"], "b");
    assert_fails(&analysis(&node, "lint", json!({"path": "a.clj:/etc"})).await, "with a `:`");
    for path in OUTSIDE {
        assert_fails(&analysis(&node, "lint", json!({"path": path})).await, "inside the root");
    }
}
