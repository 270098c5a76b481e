//! Plays whole clusters through the planner: random graphs, random placement, random orders of events.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use hivemesh_addon_sdk::{AddonId, Identity};
use hivemesh_registry::{
    Instance, InstanceState, Node, NodeName, Origin, Record, Role, Snapshot, Stamp, Unreadable,
};
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

pub fn id(name: impl ToString) -> AddonId {
    name.to_string().parse().unwrap()
}

fn node() -> Node {
    Node {
        boot: Stamp(1),
        roles: [Role::Host, Role::Coordinator].into(),
        group: "g".into(),
        ..Node::default()
    }
}

fn abandoned(mesh: &Snapshot) -> impl Iterator<Item = &AddonId> {
    mesh.records.keys().filter(|addon| sweep::is_abandoned(mesh, addon))
}

/// The addon and node of each instance, in order.
pub fn instance_keys(mesh: &Snapshot) -> BTreeSet<(AddonId, NodeName)> {
    mesh.instances.iter().map(|(addon, node, _)| (addon.clone(), node.clone())).collect()
}

/// Registers `addon` if it is new, and has `host` offer it.
pub fn offer(mesh: &mut Snapshot, addon: &str, dependencies: &[impl ToString], host: &str, cap: Option<u32>) {
    let dependencies: Vec<_> = dependencies.iter().map(|it| id(it.to_string())).collect();
    let identity = Identity { dependencies: dependencies.clone(), ..Identity::native(addon) };
    let origins = vec![Origin { group: "g".into(), file: format!("{addon}.toml") }];
    let record = Record { origins, ..Record::new(identity, Stamp(mesh.records.size() as u64)) };
    if !mesh.records.contains_key(addon) {
        mesh.records.insert_mut(id(addon), record.into());
    }
    mesh.nodes.insert(host.into(), node().into());
    let waiting = Instance::new(Stamp(1), Stamp(1), InstanceState::Waiting);
    let instance = Instance { dependencies, cap: cap.and_then(NonZeroU32::new), ..waiting };
    mesh.instances.insert(id(addon), host.into(), instance.into());
}

pub fn edit(mesh: &mut Snapshot, (addon, node): &(AddonId, NodeName), change: impl FnOnce(&mut Instance)) {
    let mut instance = Instance::clone(mesh.instances.get(addon, node).unwrap());
    change(&mut instance);
    mesh.instances.insert(addon.clone(), node.clone(), instance.into());
}

fn set(mesh: &mut Snapshot, addon: &str, host: &str, state: InstanceState) {
    edit(mesh, &(id(addon), host.into()), |instance| instance.state = state);
}

fn mesh_of(addons: &[(&str, &[&str])]) -> Snapshot {
    let mut mesh = Snapshot::default();
    addons.iter().for_each(|(addon, dependencies)| offer(&mut mesh, addon, dependencies, "n", None));
    mesh
}

fn write_grants(mesh: &mut Snapshot) -> Plan {
    let plan = Plan::new(mesh);
    mesh.grants = plan.grants.iter().map(|(id, grant)| (id.clone(), grant.clone().into())).collect();
    plan
}

#[test]
fn the_earliest_write_goes_first_among_those_that_are_free() {
    let plan = Plan::new(&mesh_of(&[("d", &["b"]), ("c", &[]), ("b", &["gone"]), ("a", &[])]));
    assert_eq!(*plan.order, ["c", "b", "d", "a"].map(id));
}

#[test]
fn a_reason_names_the_root_cause_or_the_cycle() {
    let mut mesh = mesh_of(&[
        ("db", &[]),
        ("api", &["db"]),
        ("ui", &["api"]),
        ("x", &["y"]),
        ("y", &["x"]),
        ("m", &["no"]),
    ]);
    set(&mut mesh, "db", "n", InstanceState::Down("it broke".into()));
    let plan = Plan::new(&mesh);
    assert_eq!(
        plan.explain(&id("ui")),
        "ui is waiting: it needs api, which depends on db, which is down: on n, it broke"
    );
    assert_eq!(plan.explain(&id("x")), "x is waiting: its dependencies form a cycle: x -> y -> x");
    assert_eq!(plan.explain(&id("m")), "m is waiting: it needs no, which is not registered");
}

#[test]
fn dependents_of_an_addon_that_goes_down_keep_serving_as_degraded() {
    let mut mesh = mesh_of(&[("db", &[]), ("api", &["db"]), ("ui", &["api"])]);
    set(&mut mesh, "db", "n", InstanceState::Down("it broke".into()));
    set(&mut mesh, "api", "n", InstanceState::Ready);
    let plan = Plan::new(&mesh);
    assert_eq!(plan.statuses[&id("api")].state(), State::Degraded);
    assert_eq!(plan.grants[&id("ui")].start.len(), 1);
}

#[test]
fn capped_addons_are_spread_and_what_runs_is_preferred() {
    let mut mesh = Snapshot::default();
    for (addon, host) in
        ["a", "b", "c"].into_iter().flat_map(|addon| ["1", "2", "3"].map(|host| (addon, host)))
    {
        offer(&mut mesh, addon, &[""; 0], host, Some(1));
    }
    set(&mut mesh, "c", "1", InstanceState::Ready);
    let plan = Plan::new(&mesh);
    let chosen: Vec<_> =
        plan.order.iter().flat_map(|addon| plan.grants[addon].start.clone()).map(|(node, _)| node).collect();
    assert_eq!(chosen, ["2", "3", "1"].map(NodeName::from));
}

#[test]
fn only_a_settled_host_of_the_group_that_could_read_the_file_witnesses_a_removal() {
    let mut mesh = mesh_of(&[("a", &[])]);
    assert_eq!(abandoned(&mesh).count(), 0);
    mesh.instances = Default::default();
    let unreadable = Unreadable { files: ["a.toml".to_owned()].into(), ..Unreadable::default() };
    for (witness, removes) in [
        (node(), true),
        (Node { group: "other".into(), ..node() }, false),
        (Node { draining: true, ..node() }, false),
        (Node { roles: [Role::Front].into(), ..node() }, false),
        (Node { unreadable, ..node() }, false),
    ] {
        mesh.nodes.insert("n".into(), witness.into());
        assert_eq!(abandoned(&mesh).count(), usize::from(removes));
    }
}

#[derive(Clone, Debug)]
pub struct Sketch {
    /// Numbers past the last addon are missing dependencies.
    dependencies: Vec<usize>,
    hosts: BTreeSet<u8>,
    cap: Option<u32>,
}

pub fn sketches() -> impl Strategy<Value = Vec<Sketch>> {
    let sketch = (
        prop::collection::vec(0..13usize, 0..3),
        prop::collection::btree_set(0..3u8, 1..3),
        prop::option::of(1..3u32),
    );
    prop::collection::vec(
        sketch.prop_map(|(dependencies, hosts, cap)| Sketch { dependencies, hosts, cap }),
        8..13,
    )
}

/// Lets offers arrive, grants be written and instances start, in the order that `choices` picks, until nothing moves.
pub fn play(sketches: &[Sketch], choices: &[Index]) -> Snapshot {
    let mut mesh = Snapshot::default();
    let mut arrivals: Vec<_> = sketches
        .iter()
        .enumerate()
        .flat_map(|(n, it)| it.hosts.iter().map(move |host| (n, it, host)))
        .collect();
    for choice in choices.iter().cycle() {
        let plan = write_grants(&mut mesh);
        assert_eq!(Plan::new(&mesh), plan, "planning twice changes nothing");
        let granted = |(id, node): &(AddonId, NodeName)| {
            plan.grants.get(id).is_some_and(|it| it.start.contains(&(node.clone(), Stamp(1))))
        };
        let instances = instance_keys(&mesh)
            .into_iter()
            .map(|key| (key.clone(), mesh.instances.get(&key.0, &key.1).unwrap()));
        let can_move = instances.filter(|(key, instance)| !instance.state.serves() && granted(key));
        let moves: Vec<_> = can_move.map(|(key, _)| key.clone()).collect();
        if moves.is_empty() && arrivals.is_empty() {
            break;
        }
        let pick = choice.index(moves.len() + arrivals.len());
        if let Some(key) = moves.get(pick) {
            for dependency in &mesh.instances.get(&key.0, &key.1).unwrap().dependencies {
                assert!(
                    mesh.instances_of(dependency).any(|(_, it)| it.state.serves()),
                    "{key:?} before {dependency}"
                );
            }
            edit(&mut mesh, key, |it| {
                it.state = if it.state.is_placed() { InstanceState::Ready } else { InstanceState::Starting };
            });
        } else {
            let (number, sketch, host) = arrivals.swap_remove(pick - moves.len());
            offer(&mut mesh, &number.to_string(), &sketch.dependencies, &host.to_string(), sketch.cap);
        }
    }
    mesh
}

/// Whether every path of dependencies from `addon` ends, at an addon that exists.
fn is_sound(sketches: &[Sketch], addon: usize, path: &[usize]) -> bool {
    let longer = [path, &[addon]].concat();
    !path.contains(&addon)
        && sketches
            .get(addon)
            .is_some_and(|it| it.dependencies.iter().all(|next| is_sound(sketches, *next, &longer)))
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn nothing_starts_early_and_only_dependents_of_a_cycle_or_a_gap_are_blocked(
        sketches in sketches(), choices in prop::collection::vec(any::<Index>(), 50),
    ) {
        let mesh = play(&sketches, &choices);
        let plan = Plan::new(&mesh);
        prop_assert_eq!(plan.order.iter().collect::<BTreeSet<_>>().len(), sketches.len());
        let place = |addon: usize| plan.order.iter().position(|it| *it == id(addon));
        for (addon, sketch) in sketches.iter().enumerate() {
            let running = mesh.instances_of(&id(addon)).filter(|(_, it)| it.state.is_placed()).count();
            if is_sound(&sketches, addon, &[]) {
                prop_assert_eq!(&plan.statuses[&id(addon)], &AddonStatus::Ready);
                prop_assert_eq!(running, sketch.hosts.len().min(sketch.cap.unwrap_or(9) as usize));
                prop_assert!(sketch.dependencies.iter().all(|it| place(*it) < place(addon)));
            } else {
                let reason = plan.reason(&id(addon)).unwrap();
                prop_assert_eq!(running, 0);
                prop_assert!(reason.contains("form a cycle") || reason.ends_with("is not registered"), "{}", reason);
            }
        }
    }

    #[test]
    fn the_order_depends_on_the_records_alone(sketches in sketches(), choices in prop::collection::vec(any::<Index>(), 50)) {
        let mesh = play(&sketches, &choices);
        let restarted = Snapshot { records: mesh.records.clone(), ..Snapshot::default() };
        prop_assert_eq!(Plan::new(&restarted).order, Plan::new(&mesh).order);
    }
}
