use super::*;

#[tokio::test(start_paused = true)]
async fn a_bridge_is_down_until_it_has_started() {
    let mut fixture = Fixture::new(http());
    assert_eq!(fixture.bridge.health().await, Health::Down("it is not initialized".to_owned()));
    fixture.start().await.unwrap();
    assert_eq!(fixture.bridge.health().await, Health::Ok);
}

#[tokio::test(start_paused = true)]
async fn one_failed_ping_is_not_a_failed_check() {
    let fixture = Fixture::started(http()).await;
    fixture.server.session(0).set(Behaviour::RefusesNext { status: 500, count: 1 });
    assert_eq!(fixture.bridge.health().await, Health::Ok);
    assert_eq!(fixture.server.session_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_check_replaces_a_lost_session() {
    let fixture = Fixture::started(http()).await;
    fixture.server.session(0).set(Behaviour::Refuses(404));
    assert_eq!(fixture.bridge.health().await, Health::Ok);
    assert_eq!(fixture.session_of(None).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_failing_server_is_degraded_and_then_down_and_a_recovery_restarts_the_clock() {
    let fixture = Fixture::started(http()).await;
    let cause = "it cannot be reached".to_owned();
    for _ in 0..2 {
        fixture.server.set(Behaviour::Unreachable);
        assert_eq!(fixture.bridge.health().await, Health::Degraded(cause.clone()));
        sleep(DOWN_AFTER - SECOND).await;
        assert_eq!(fixture.bridge.health().await, Health::Degraded(cause.clone()));
        sleep(SECOND).await;
        assert_eq!(fixture.bridge.health().await, Health::Down(cause.clone()));
        fixture.server.set(Behaviour::Answers);
        assert_eq!(fixture.bridge.health().await, Health::Ok);
    }
    assert_eq!(fixture.server.session_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failing_server_is_not_down_while_a_call_is_in_flight() {
    let fixture = Fixture::started(http()).await;
    let held = fixture.hold(None).await;
    fixture.server.set(Behaviour::Unreachable);
    for _ in 0..2 {
        assert!(matches!(fixture.bridge.health().await, Health::Degraded(_)));
        sleep(DOWN_AFTER).await;
    }
    drop(held);
    assert!(matches!(fixture.bridge.health().await, Health::Down(_)));
}

#[tokio::test(start_paused = true)]
async fn a_failing_shared_session_is_not_down_while_a_callers_session_works() {
    let fixture = Fixture::started(http()).await;
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(1));
    fixture.server.session(0).set(Behaviour::Unreachable);
    for _ in 0..2 {
        assert!(matches!(fixture.bridge.health().await, Health::Degraded(_)));
        sleep(DOWN_AFTER).await;
    }
    fixture.server.set(Behaviour::Unreachable);
    fixture.bridge.health().await;
    sleep(SECOND).await;
    assert!(matches!(fixture.bridge.health().await, Health::Down(_)));
}

#[tokio::test(start_paused = true)]
async fn a_silent_idle_process_is_slow_and_then_down() {
    let fixture = Fixture::started(stdio()).await;
    fixture.server.set(Behaviour::Silent);
    assert_eq!(
        fixture.bridge.health().await,
        Health::Degraded("it is slow to answer a health check".to_owned())
    );
    sleep(10 * SECOND).await;
    assert_eq!(
        fixture.bridge.health().await,
        Health::Down("it answered no health check for 12 s".to_owned())
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_process_with_a_call_gets_the_whole_call_timeout() {
    let fixture = Fixture::started(stdio()).await;
    let held = fixture.hold(None).await;
    fixture.server.set(Behaviour::Silent);
    let started = Instant::now();
    assert!(matches!(fixture.bridge.health().await, Health::Degraded(_)));
    assert_eq!(held.await.unwrap_err().delivery, Delivery::Lost);
    assert_eq!(started.elapsed(), CALL_TIMEOUT);
}
