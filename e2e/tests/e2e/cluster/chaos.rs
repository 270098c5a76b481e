//! The short run of `cargo xtask chaos`, which judges counts and outcomes but not times.

use hivemesh_e2e::harness::*;

async fn assert_rows_hold(rows: &str) {
    let world = World::default();
    let output = run(world.command(binary("chaos"), &["--short", "--seed=1", "--row", rows]), "").await;
    println!("{}{}", output.stderr, output.stdout);
    assert_eq!(output.code, Some(0));
}

#[tokio::test]
async fn the_guarantees_hold_when_nodes_restart_die_or_freeze() {
    assert_rows_hold("rolling,kill,freeze,standby,coordinator").await;
}

#[tokio::test]
async fn the_guarantees_hold_when_etcd_fails_and_under_random_faults() {
    assert_rows_hold("etcd,random").await;
}

#[tokio::test]
async fn the_guarantees_hold_when_etcd_is_restored_or_full_and_when_a_canary_is_rolled_back() {
    assert_rows_hold("restore,quota,canary").await;
}
