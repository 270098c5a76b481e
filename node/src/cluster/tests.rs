//! Feeds registry changes to a view builder, and compares its views with ones that are made from scratch.

use hivemesh_addon_sdk::{
    AddonId, Command, Definitions, Extension, Identity, Json, SchemaExtension, Value, json,
};
use hivemesh_registry::store::{Batch, Change, Revision};
use hivemesh_registry::{Blob, Grant, Instance, InstanceState, Link, Node, Published, Record, Role, Stamp};
use proptest::prelude::*;

use super::*;
use crate::catalog::{Catalog, Entry, Publisher, VersionCache};
use crate::limits::Limits;
use crate::mcp::List;
use crate::plan::Plan;
use crate::plan::tests::id;

/// A cluster whose registry is whatever a test writes. This node is `n0`. It must be made inside a runtime.
pub struct TestCluster {
    pub cluster: Arc<Cluster>,
    builder: ViewBuilder,
    snapshot: Snapshot,
}

fn built_in() -> Publisher {
    Publisher::built_in(id("hivemesh"), Definitions::tools([tool("t0", 0)]))
}

impl TestCluster {
    pub fn new() -> Self {
        let limits = Limits::default();
        let dialing = Dialing {
            certificates: Default::default(),
            max_message: limits.max_message,
            results: limits.result_budget(),
        };
        Self {
            cluster: Arc::new(Cluster::new("n0".into())),
            builder: ViewBuilder::new(Peers::unmonitored("n0".into(), dialing), built_in()),
            snapshot: Snapshot { link: Link::Live { recovered: None }, ..Snapshot::default() },
        }
    }

    /// Changes the registry, with no new view.
    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.snapshot.apply([Batch { revision: Revision(0), changes: changes.into_iter().collect() }]);
    }

    pub fn write(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.apply(changes);
        self.cluster.publish(self.builder.next_view(&self.cluster.view(), Arc::new(self.snapshot.clone())));
    }
}

pub fn put(key: String, value: &impl serde::Serialize) -> Change {
    Change::put(key, serde_json::to_string(value).unwrap(), None)
}

pub fn node() -> Node {
    Node {
        boot: Stamp(1),
        address: Some("127.0.0.1:1".to_owned()),
        roles: [Role::Host, Role::Coordinator].into(),
        ..Node::default()
    }
}

/// It publishes `definitions`.
pub fn instance(state: InstanceState, definitions: &Definitions) -> Instance {
    Instance {
        timeout_ms: 60_000,
        published: Some(Published { appeared: Stamp(1), digest: Blob::new(definitions).digest }),
        ..Instance::new(Stamp(1), Stamp(1), state)
    }
}

pub fn put_definitions(definitions: &Definitions) -> Change {
    put(format!("definitions/{}/0/1", Blob::new(definitions).digest), definitions)
}

fn tool(name: &str, variant: usize) -> Value {
    json!({"name": name, "description": variant.to_string(), "inputSchema": {"type": "object"}})
}

const VARIANTS: usize = 12;

/// Sets of definitions that override, compose and extend each other.
fn definitions(variant: usize) -> Definitions {
    let name = |offset| format!("t{}", (variant + offset) % 5);
    let mut all = Definitions::tools([tool(&name(0), variant), tool(&name(3), variant)]);
    if variant.is_multiple_of(2) {
        all.prompts.push(json!({"name": name(1)}).into());
        all.resources.push(json!({"name": "r", "uri": format!("s://{}", name(0))}).into());
    }
    if variant.is_multiple_of(3) {
        all.commands.push(Command {
            tool: format!("t{}", 4 + variant % 2),
            definition: tool(&name(0), variant).into(),
        });
    }
    if variant % 4 == 1 {
        // The second is no schema, so it is refused.
        let properties = if variant == 5 { json!({"x": 7}) } else { json!({name(0): {"type": "string"}}) };
        all.schema_extensions.push(SchemaExtension { tool: name(3), properties: properties.into() });
        all.extensions.push(Extension { name: "shared".to_owned(), value: Some(Json::of(&variant)) });
    }
    if variant == 7 {
        all.tools.push(json!({"name": "invalid"}).into());
    }
    all
}

fn any_addon() -> impl Strategy<Value = AddonId> {
    (0..6u8).prop_map(|number| id(format!("a{number}")))
}

fn any_node() -> impl Strategy<Value = NodeName> {
    (0..3u8).prop_map(|number| format!("n{number}").into())
}

fn any_dependencies() -> impl Strategy<Value = Vec<AddonId>> {
    prop_oneof![Just(Vec::new()), prop::collection::vec(any_addon(), 1..3)]
}

fn any_record() -> impl Strategy<Value = Change> {
    let overrides = prop::collection::vec("t[0-5]", 0..2);
    (any_addon(), any_dependencies(), overrides, 0..8u64, prop::option::of(0..VARIANTS)).prop_map(
        |(addon, dependencies, overrides, stamp, variant)| {
            let identity = Identity { dependencies, overrides, ..Identity::native(addon.as_str()) };
            let definitions = variant.map(|variant| Blob::new(&definitions(variant)).digest);
            put(format!("addons/{addon}"), &Record { definitions, ..Record::new(identity, Stamp(stamp)) })
        },
    )
}

fn any_instance() -> impl Strategy<Value = Change> {
    use InstanceState::{Down, Ready, Starting, Stopping, Waiting};
    let state = prop::sample::select(vec![
        Ready,
        Ready,
        Ready,
        Waiting,
        Waiting,
        Starting,
        Stopping,
        Down("!".into()),
    ]);
    (any_addon(), any_node(), state, any_dependencies(), 0..3u32, 0..VARIANTS).prop_map(
        |(addon, node, state, dependencies, cap, variant)| {
            let instance =
                Instance { dependencies, cap: cap.try_into().ok(), ..instance(state, &definitions(variant)) };
            put(format!("instances/{addon}/{node}"), &instance)
        },
    )
}

fn any_change() -> impl Strategy<Value = Change> {
    let protected = prop::collection::btree_set(("t[1-4](/t1)?", any_addon()), 0..2);
    let any_node_record = (any_node(), any::<bool>(), protected).prop_map(|(name, draining, protected)| {
        put(format!("nodes/{name}"), &Node { draining, protected, ..node() })
    });
    let any_grant = (any_addon(), any_node()).prop_map(|(addon, node)| {
        put(format!("plan/{addon}"), &Grant { start: [(node, Stamp(1))].into(), ..Grant::default() })
    });
    prop_oneof![
        4 => any_record(),
        10 => any_instance(),
        2 => any_node_record,
        2 => any_grant,
        3 => (0..VARIANTS).prop_map(|variant| put_definitions(&definitions(variant))),
        1 => any_addon().prop_map(|addon| Change::delete(format!("addons/{addon}"))),
        1 => any_node().prop_map(|node| Change::delete(format!("nodes/{node}"))),
        2 => (any_addon(), any_node()).prop_map(|(addon, node)| Change::delete(format!("instances/{addon}/{node}"))),
    ]
}

fn describe_entry(entry: &Entry) -> Value {
    let commands = entry.composite.iter().flat_map(|composite| composite.commands.entries());
    json!({
        "name": entry.name,
        "owner": entry.owner,
        "listing": entry.listing().map(|definition| &definition.text),
        "versions": entry.versions,
        "commands": commands.map(describe_entry).collect::<Vec<_>>(),
        "shadowed": entry.shadowed.iter().map(describe_entry).collect::<Vec<_>>(),
    })
}

fn describe_catalog(catalog: &Catalog) -> Value {
    let table =
        |list| catalog.table(list).entries().iter().map(|entry| describe_entry(entry)).collect::<Vec<_>>();
    let fingerprints = List::ALL.map(|list| catalog.table(list).fingerprint());
    json!({"fingerprints": fingerprints, "tables": List::ALL.map(table), "problems": catalog.problems_by_addon(), "values": catalog.extensions.values})
}

/// `before` is only for an addon of which no definitions can be read: it keeps those that it had.
fn catalog_from_scratch(snapshot: &Snapshot, plan: &Plan, before: &Catalog) -> Catalog {
    let publishers = plan.order.iter().map(|addon| {
        let named = VersionCache::default().versions_of(snapshot, addon);
        let is_unreadable = !named.is_empty() && named.iter().all(Option::is_none);
        let versions = match before.publishers.iter().find(|publisher| publisher.id == *addon) {
            Some(old) if is_unreadable => old.versions.clone(),
            _ => named.into_iter().flatten().collect(),
        };
        Publisher::registered(snapshot, addon, versions)
    });
    Catalog::new([built_in()].into_iter().chain(publishers))
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn after_any_deltas_the_plan_and_the_catalog_equal_those_built_from_scratch(
        steps in prop::collection::vec((any_change(), prop::bool::weighted(0.7)), 120),
    ) {
        let runtime = crate::paused_runtime();
        let _entered = runtime.enter();
        let mut test = TestCluster::new();
        test.apply((0..3).map(|number| put(format!("nodes/n{number}"), &node())));
        for (change, is_seen) in steps {
            // A view that is slow to be built skips snapshots.
            if !is_seen {
                test.apply([change]);
                continue;
            }
            let before = test.cluster.view();
            test.write([change]);
            let view = test.cluster.view();
            let plan = Plan::new(&view.snapshot);
            prop_assert_eq!(&view.plan, &plan);
            let catalog = catalog_from_scratch(&view.snapshot, &plan, &before.catalog);
            prop_assert_eq!(describe_catalog(&view.catalog), describe_catalog(&catalog));
            prop_assert_eq!(view.routes.size(), plan.order.len());
            for addon in plan.order.iter() {
                let serving = view.snapshot.instances_of(addon).filter(|(_, instance)| instance.state.serves());
                let routed = view.routes[addon].replicas.iter().filter(|replica| replica.readiness <= route::Readiness::Leaving);
                prop_assert!(serving.map(|(node, _)| node).eq(routed.map(|replica| &replica.node)));
            }
        }
    }
}

fn with_two_addons() -> TestCluster {
    let mut test = TestCluster::new();
    test.write([put("nodes/n0".to_owned(), &node())]);
    for addon in ["a", "b"] {
        let own = Definitions::tools([tool(addon, 0)]);
        test.write([
            put_definitions(&own),
            put(format!("addons/{addon}"), &Record::new(Identity::native(addon), Stamp(1))),
            put(format!("instances/{addon}/n0"), &instance(InstanceState::Ready, &own)),
        ]);
    }
    test
}

#[tokio::test(start_paused = true)]
async fn a_change_of_one_addon_leaves_the_entries_of_another_as_they_are() {
    let mut test = with_two_addons();
    let before = test.cluster.view();
    let edited = Definitions::tools([tool("b", 1)]);
    test.write([
        put_definitions(&edited),
        put("instances/b/n0".to_owned(), &instance(InstanceState::Ready, &edited)),
    ]);
    let after = test.cluster.view();
    let is_kept = |name| {
        let [old, new] = [&before, &after].map(|view| view.catalog.table(List::Tools).get(name).unwrap());
        Arc::ptr_eq(old, new)
    };
    assert!(is_kept("a") && !is_kept("b"));
    assert!(Arc::ptr_eq(&before.plan.order, &after.plan.order));
}

#[tokio::test(start_paused = true)]
async fn an_addon_that_is_down_for_long_is_unlisted_until_it_is_back() {
    let mut test = with_two_addons();
    let set =
        |state| [put("instances/a/n0".to_owned(), &instance(state, &Definitions::tools([tool("a", 0)])))];
    let is_listed = |test: &TestCluster| {
        test.cluster.view().catalog.table(List::Tools).get("a").unwrap().listing().is_some()
    };
    test.write(set(InstanceState::Down("!".to_owned())));
    assert!(is_listed(&test));
    sleep_until(test.builder.next_unlisting().unwrap()).await;
    test.write([]);
    assert!(!is_listed(&test));
    test.write(set(InstanceState::Ready));
    assert!(is_listed(&test));
}
