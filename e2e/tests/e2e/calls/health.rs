//! A working server is left alone, and a broken one is replaced.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;

use super::upstream::{Answer, Upstream};
use super::*;

/// One health ping gets `failure` while a caller's call is in flight and another caller has a session.
async fn assert_a_failed_ping_ends_nothing(failure: fn() -> Answer) {
    let world = World::default();
    let (finish, fails_next_ping) = (Arc::new(Notify::new()), AtomicBool::new(false));
    let held = finish.clone();
    let upstream = Upstream::start(&world, move |server, request| {
        if request.message["params"]["name"] == "write" {
            fails_next_ping.store(true, Relaxed);
            return Answer { after: Some(held.clone()), ..server.answer(request) };
        }
        if request.method() == "ping" && fails_next_ping.swap(false, Relaxed) {
            return failure();
        }
        server.answer(request)
    })
    .await;
    let guarded = Guarded::start(&world, upstream.bridge().with("health-interval", "100ms"), &[]).await;
    let session = guarded.bob.call("read", json!({})).await.unwrap();
    let call = send(guarded.alice.prepare("tools/call", json!({"name": "write"})));
    upstream.receives("tools/call", 2).await;
    upstream.receives("ping", upstream.count("ping") + 4).await;
    finish.notify_one();
    call.await.unwrap().unwrap();
    assert_eq!(guarded.bob.call("read", json!({})).await.unwrap(), session);
    assert_eq!(upstream.count("initialize"), 3, "the bridge and each caller have one session");
}

#[tokio::test]
async fn one_503_on_a_health_ping_ends_no_call_and_no_session() {
    assert_a_failed_ping_ends_nothing(|| Answer::status(503)).await;
}

#[tokio::test]
async fn one_closed_connection_on_a_health_ping_ends_no_call_and_no_session() {
    assert_a_failed_ping_ends_nothing(Answer::hang_up).await;
}

#[tokio::test]
async fn a_server_that_ignores_ping_is_not_restarted() {
    let world = World::default();
    let bridge = stdio_server(&["pingless"]).with("timeout", "3s").with("health-interval", "100ms");
    let node = serving_with(&world, bridge, &[]).await;
    let process = process_of(&node.mcp()).await;
    // A server that answers nothing is restarted after its `timeout`.
    tokio::time::sleep(Duration::from_secs(8)).await;
    assert_eq!(process_of(&node.mcp()).await, process);
}

#[tokio::test]
async fn a_callers_own_process_is_replaced_when_it_hangs() {
    let world = World::default();
    let bridge = stdio_server(&["synchronous"]).with("timeout", "2s").with("health-interval", "200ms");
    let guarded = Guarded::start(&world, bridge, &[]).await;
    let hung = process_of(&guarded.alice).await;
    guarded.alice.call("hold", json!({})).await.unwrap_err();
    world.notes("call hold").await;
    assert_ne!(process_of(&guarded.alice).await, hung);
}

#[tokio::test]
async fn a_callers_process_that_has_exited_frees_its_place() {
    let world = World::default();
    let guarded = Guarded::start(&world, stdio_server(&[]), &["--max-sessions=1"]).await;
    guarded.alice.call("exit", json!({})).await.unwrap_err();
    world.notes("call exit").await;
    process_of(&guarded.bob).await;
}

#[tokio::test]
async fn the_exit_of_a_bridges_shared_process_leaves_callers_own_processes_running() {
    let world = World::default();
    let guarded = Guarded::start(&world, stdio_server(&[]).with("health-interval", "100ms"), &[]).await;
    let own = process_of(&guarded.alice).await;
    let journal = world.journal();
    let shared = journal.iter().find_map(|line| line.strip_prefix("started ")).unwrap();
    assert_ne!(shared, own);
    kill(shared);
    mock::notes(&world, "initialize", 3).await;
    assert_eq!(process_of(&guarded.alice).await, own);
}

#[tokio::test]
async fn a_callers_process_that_exits_after_its_handshake_is_not_started_again_and_again() {
    let world = World::default();
    let guarded = Guarded::start(&world, stdio_server(&[]).with("timeout", "10s"), &[]).await;
    world.write("journal.exit-after-initialize", "");
    let error = guarded.alice.call("pid", json!({})).await.unwrap_err();
    assert!(error.to_string().contains("exit"), "{error}");
    assert_eq!(mock::count(&world, "initialize"), 2);
}

#[tokio::test]
async fn a_shared_process_that_hangs_while_it_is_replaced_is_replaced_again() {
    let world = World::default();
    let bridge = stdio_server(&[]).with("health-interval", "100ms").with("start-timeout", "5s");
    let guarded = Guarded::start(&world, bridge, &[]).await;
    let own = process_of(&guarded.alice).await;
    world.write("journal.ignore-initialize", "");
    kill(world.journal().iter().find_map(|line| line.strip_prefix("started ")).unwrap());
    mock::notes(&world, "initialize", 4).await;
    assert_eq!(process_of(&guarded.alice).await, own);
}
