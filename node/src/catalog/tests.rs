use std::sync::Arc;

use hivemesh_addon_sdk::{Definitions, Json, SchemaExtension, Value, json};
use hivemesh_registry::{Blob, Published, Snapshot, Stamp};
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::mcp::Revision;
use crate::plan::Plan;
use crate::plan::tests::{edit, id, play, sketches};

fn tool(name: impl ToString, description: &str) -> Value {
    json!({"name": name.to_string(), "description": description, "inputSchema": {"type": "object"}})
}

fn publisher(name: &str, versions: impl IntoIterator<Item = Definitions>) -> Publisher {
    let versions = versions.into_iter().map(|it| Arc::new(Version::new(Blob::new(&it).digest, it))).collect();
    Publisher {
        id: id(name),
        versions,
        overrides: Vec::new(),
        listed: true,
        barred: Vec::new(),
        is_built_in: false,
    }
}

fn publishers(cache: &mut VersionCache, mesh: &Snapshot) -> Vec<Publisher> {
    let publisher =
        |id| Publisher::registered(mesh, id, cache.versions_of(mesh, id).into_iter().flatten().collect());
    Plan::new(mesh).order.iter().map(publisher).collect()
}

fn listed(catalog: &Catalog, revision: Revision) -> Value {
    catalog.table(List::Tools).page(None, revision).unwrap().get("tools").unwrap().parse().unwrap()
}

fn owner(catalog: &Catalog, method: Method, name: &str) -> Option<String> {
    catalog.owner(method, name).map(|owner| owner.addon.to_string())
}

#[test]
fn a_name_is_never_handed_back_while_its_owner_is_unstarted_invalid_or_long_down() {
    let base = publisher("base", [Definitions::tools([tool("t", "base")])]);
    for guard in [
        Publisher { overrides: vec!["t".into()], ..publisher("guard", []) },
        publisher("guard", [Definitions::tools([json!({"name": "t", "inputSchema": {"type": "array"}})])]),
        Publisher { listed: false, ..publisher("guard", [Definitions::tools([tool("t", "guard")])]) },
    ] {
        let catalog = Catalog::new(vec![base.clone(), guard]);
        assert_eq!(owner(&catalog, Method::CallTool, "t").unwrap(), "guard");
        assert_eq!(listed(&catalog, Revision::MODERN), json!([]));
    }
}

#[test]
fn mixed_versions_have_every_name_and_the_latest_supplies_the_definition() {
    let (new, old) =
        (Definitions::tools([tool("a", "new")]), Definitions::tools([tool("a", "old"), tool("b", "old")]));
    let catalog = Catalog::new(vec![publisher("x", [new, old.clone()])]);
    assert_eq!(listed(&catalog, Revision::MODERN), json!([tool("a", "new"), tool("b", "old")]));
    assert_eq!(catalog.table(List::Tools).get("b").unwrap().versions, [Blob::new(&old).digest]);
}

#[test]
fn legacy_clients_get_a_form_that_they_accept() {
    let modern = json!({"name": "t", "inputSchema": {"type": "object", "properties": {"a": true}}, "outputSchema": {"type": "array"}});
    let catalog = Catalog::new(vec![publisher("x", [Definitions::tools([modern.clone()])])]);
    assert_eq!(listed(&catalog, Revision::MODERN), json!([modern]));
    let legacy = json!([{"name": "t", "inputSchema": {"type": "object", "properties": {"a": {}}}}]);
    assert_eq!(listed(&catalog, Revision::LAST_LEGACY), legacy);
}

#[test]
fn an_extension_is_listed_and_validated_and_a_bad_one_harms_nothing() {
    let extender = |name, properties: Value| {
        let schema_extensions = vec![SchemaExtension { tool: "t".into(), properties: properties.into() }];
        publisher(name, [Definitions { schema_extensions, ..Definitions::default() }])
    };
    let base = publisher("base", [Definitions::tools([tool("t", "")])]);
    let catalog = Catalog::new(vec![
        extender("good", json!({"n": {"type": "integer"}})),
        base,
        extender("bad", json!({"m": 7})),
    ]);
    assert_eq!(
        listed(&catalog, Revision::MODERN)[0]["inputSchema"]["properties"],
        json!({"n": {"type": "integer"}})
    );
    let definition = catalog.table(List::Tools).get("t").unwrap().listing().unwrap();
    assert!(definition.check(Some(&json!({"n": "x"}).into())).is_err());
    assert_eq!(catalog.problems().map(|problem| problem.publisher.id.as_str()).collect::<Vec<_>>(), ["bad"]);
}

#[test]
fn a_uri_goes_by_exact_match_then_template_then_scheme() {
    let resources = vec![json!({"name": "r", "uri": "s://a"}).into()];
    let resource_templates = vec![json!({"name": "r", "uriTemplate": "s://{x}"}).into()];
    let catalog = Catalog::new(vec![
        publisher("exact", [Definitions { resources, ..Definitions::default() }]),
        publisher("template", [Definitions { resource_templates, ..Definitions::default() }]),
    ]);
    let owners = ["s://a", "s://b", "s://b/c", "t://a"].map(|uri| owner(&catalog, Method::ReadResource, uri));
    assert_eq!(
        owners.each_ref().map(Option::as_deref),
        [Some("exact"), Some("template"), Some("template"), None]
    );
}

#[test]
fn a_cursor_skips_nothing_when_earlier_entries_go() {
    let many = publisher("many", [Definitions::tools((0..2500).map(|n| tool(n, "")))]);
    let before = Catalog::new(vec![publisher("few", [Definitions::tools([tool("x", "")])]), many.clone()]);
    let first = before.table(List::Tools).page(None, Revision::MODERN).unwrap();
    assert_eq!(first.get("tools").and_then(Json::array).unwrap().len(), 2000);
    let after = Catalog::new(vec![many]);
    let second =
        after.table(List::Tools).page(first.string("nextCursor").as_deref(), Revision::MODERN).unwrap();
    let expected: Value = (1999..2500).map(|n| tool(n, "")).collect();
    assert_eq!(second.to_json().parse::<Value>().unwrap(), json!({"tools": expected}));
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn the_same_snapshot_gives_the_same_catalog_and_the_last_in_order_owns_each_name(
        sketches in sketches(),
        choices in prop::collection::vec(any::<Index>(), 50),
        names in prop::collection::vec(prop::collection::btree_set(0..6u8, 0..4), 13),
    ) {
        let mut mesh = play(&sketches, &choices);
        let names_of = |addon: &AddonId| &names[addon.as_str().parse::<usize>().unwrap()];
        // One front has watched every step. The other has only just started.
        let mut veteran = VersionCache::default();
        let mut in_use = Vec::new();
        let order = Plan::new(&mesh).order;
        for key in crate::plan::tests::instance_keys(&mesh) {
            let blob = Blob::new(&Definitions::tools(names_of(&key.0).iter().map(|name| tool(name, key.0.as_str()))));
            edit(&mut mesh, &key, |it| it.published = Some(Published { appeared: Stamp(1), digest: blob.digest.clone() }));
            mesh.definitions.insert_mut(blob.digest.clone(), Arc::new(blob));
            in_use = publishers(&mut veteran, &mesh);
        }
        let [old, new] = [veteran, VersionCache::default()].map(|mut cache| Catalog::new(publishers(&mut cache, &mesh)));
        drop(in_use);
        prop_assert_eq!(listed(&old, Revision::MODERN), listed(&new, Revision::MODERN));
        for name in 0..6 {
            let mut publishers: Vec<_> = order.iter().filter(|it| names_of(it).contains(&name)).cloned().collect();
            let expected = publishers.pop().map(|last| (last, publishers));
            let entry = new.table(List::Tools).get(&name.to_string());
            prop_assert_eq!(entry.map(|it| (it.owner.clone(), it.shadows())), expected);
        }
    }
}
