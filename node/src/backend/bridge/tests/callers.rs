use super::*;

#[tokio::test(start_paused = true)]
async fn each_caller_keeps_a_session_of_its_own_until_shutdown() {
    let fixture = Fixture::started(stdio()).await;
    for (caller, session) in [(Some("ann"), 1), (Some("bob"), 2), (None, 0), (Some("ann"), 1)] {
        assert_eq!(fixture.session_of(caller).await, Ok(session));
    }
    fixture.bridge.shutdown().await;
    assert!((0..3).all(|number| fixture.server.session(number).is_closed()));
}

#[tokio::test(start_paused = true)]
async fn callers_of_a_shared_bridge_use_one_session() {
    let mut fixture = Fixture::new(stdio());
    fixture.bridge.settings.shared = true;
    fixture.start().await.unwrap();
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_full_table_refuses_a_new_caller_until_a_session_ends() {
    let fixture = Fixture::started(stdio()).await;
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(1));
    assert_eq!(fixture.session_of(Some("bob")).await, Ok(2));
    let error = fixture.session_of(Some("eve")).await.unwrap_err();
    assert_eq!((error.code, error.delivery), (code::OVERLOADED, Delivery::Refused));
    fixture.server.session(1).exit();
    assert_eq!(fixture.session_of(Some("eve")).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_callers_ended_session_is_opened_by_its_next_call_and_not_by_a_check() {
    let mut fixture = Fixture::started(stdio()).await;
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(1));
    fixture.server.session(1).exit();
    assert_eq!(fixture.bridge.health().await, Health::Ok);
    assert_eq!(fixture.notices().await, []);
    assert_eq!(fixture.server.session_count(), 2);
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn the_shared_session_is_opened_again_if_it_ends_while_a_caller_is_served() {
    let mut fixture = Fixture::started(stdio()).await;
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(1));
    fixture.server.session(0).exit();
    assert_eq!(fixture.bridge.health().await, Health::Ok);
    assert_eq!(fixture.notices().await, [Notice::DefinitionsChanged]);
    assert_eq!(fixture.session_of(None).await, Ok(2));
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_closed_once_idle_for_the_session_timeout_but_not_during_a_call() {
    let fixture = Fixture::started(stdio()).await;
    let _held = fixture.hold(Some("ann")).await;
    assert_eq!(fixture.session_of(Some("bob")).await, Ok(2));
    for (pause, is_closed) in [(SESSION_TIMEOUT - SECOND, false), (SECOND, true)] {
        sleep(pause).await;
        assert_eq!(fixture.bridge.health().await, Health::Ok);
        sleep(SECOND).await;
        assert_eq!(fixture.server.session(2).is_closed(), is_closed);
    }
    assert!(!fixture.server.session(1).is_closed());
    assert_eq!(fixture.session_of(Some("bob")).await, Ok(3));
}
