use super::*;

#[tokio::test(start_paused = true)]
async fn a_slot_opens_one_session_when_first_needed_and_another_after_it_is_closed() {
    let fixture = Fixture::new(stdio());
    let slot = Slot::new(fixture.connector(), None);
    assert!(!slot.is_open());
    let (first, second) = tokio::join!(slot.session(), slot.session());
    assert!(Arc::ptr_eq(&first.unwrap(), &second.unwrap()));
    assert!(slot.is_working());
    assert_eq!(fixture.server.session(0).count("notifications/initialized"), 1);

    slot.close().await;
    assert!(!slot.is_open() && fixture.server.session(0).is_closed());
    assert_eq!(slot.call(&mut call("echo", None)).await.map(session_number), Ok(1));
    assert_eq!(fixture.server.session(1).count("server/discover"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_fails_to_start_at_the_start_timeout_and_can_be_tried_again() {
    let mut fixture = Fixture::new(stdio());
    fixture.server.set(Behaviour::Silent);
    let started = Instant::now();
    let error = fixture.start().await.unwrap_err();
    assert_eq!(started.elapsed(), START_TIMEOUT);
    assert_eq!(error.message, "it was not ready within its `start-timeout` of 20s");
    assert_eq!(error.delivery, Delivery::Refused);

    fixture.server.set(Behaviour::Answers);
    assert_eq!(fixture.start().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_server_fails_to_start_at_once() {
    let mut fixture = Fixture::new(http());
    fixture.server.set(Behaviour::Unreachable);
    let started = Instant::now();
    assert_eq!(fixture.start().await.unwrap_err().message, "it cannot be reached");
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_ends_loses_its_calls_and_fails_the_addon() {
    let mut fixture = Fixture::started(stdio()).await;
    let held = fixture.hold(None).await;
    fixture.server.session(0).exit();
    assert_eq!(held.await.unwrap_err().delivery, Delivery::Lost);
    assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Early);
    assert_eq!(fixture.notices().await, [Notice::Failed("it exited".to_owned())]);
    assert_eq!(fixture.bridge.health().await, Health::Down("it exited".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_lost_session_refuses_is_sent_again_in_a_new_one() {
    let mut fixture = Fixture::started(http()).await;
    fixture.server.session(0).set(Behaviour::Refuses(404));
    assert_eq!(fixture.session_of(None).await, Ok(1));
    assert_eq!(fixture.server.session(1).count("tools/call"), 1);
    assert_eq!(fixture.notices().await, [Notice::DefinitionsChanged]);
}

#[tokio::test(start_paused = true)]
async fn a_session_lost_with_a_server_error_is_replaced_but_its_call_is_not_sent_again() {
    let fixture = Fixture::started(http()).await;
    fixture.server.session(0).set(Behaviour::Refuses(500));
    assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Lost);
    assert_eq!(fixture.server.session(1).count("tools/call"), 0);
    assert_eq!(fixture.session_of(None).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn replacing_a_session_ends_its_subscriptions() {
    let fixture = Fixture::started(http()).await;
    let mut subscription = fixture.bridge.call(Call::new(Method::Subscribe, "file:///a"));
    assert!(timeout(SECOND, &mut subscription).await.is_err());
    fixture.server.session(0).set(Behaviour::Refuses(404));
    assert_eq!(fixture.session_of(None).await, Ok(1));
    assert_eq!(subscription.await.unwrap_err().message, "the server has lost the session");
}

#[tokio::test(start_paused = true)]
async fn a_session_is_kept_if_only_the_call_is_refused_or_the_server_is_busy() {
    for behaviour in [Behaviour::RefusesNext { status: 404, count: 1 }, Behaviour::Refuses(429)] {
        let fixture = Fixture::started(http()).await;
        fixture.server.session(0).set(behaviour);
        assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Answered);
        assert_eq!(fixture.server.session_count(), 1, "{behaviour:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_is_kept_if_a_new_one_fails_too() {
    let fixture = Fixture::started(http()).await;
    fixture.server.set(Behaviour::Refuses(404));
    assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Answered);
    fixture.server.set(Behaviour::Answers);
    assert_eq!(fixture.session_of(None).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_kept_if_it_recovers_while_a_new_one_opens() {
    let fixture = Fixture::started(http()).await;
    // The call, and the ping and the list of the first probe.
    fixture.server.session(0).set(Behaviour::RefusesNext { status: 404, count: 3 });
    assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Answered);
    assert!(fixture.server.session(1).is_closed());
    assert_eq!(fixture.session_of(None).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_kept_if_a_new_one_does_not_open_in_time() {
    let fixture = Fixture::started(http()).await;
    fixture.server.session(0).set(Behaviour::Refuses(404));
    fixture.server.set_for_new_sessions(Behaviour::Silent);
    let started = Instant::now();
    assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Answered);
    assert_eq!((started.elapsed(), fixture.server.session_count()), (10 * SECOND, 2));
    fixture.server.set(Behaviour::Answers);
    assert_eq!(fixture.session_of(None).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_modern_http_server_has_one_session_for_all_callers_that_no_status_replaces() {
    let mut fixture = Fixture::new(http());
    fixture.server.set(Behaviour::AnswersAsModern);
    fixture.start().await.unwrap();
    assert_eq!(fixture.server.session(0).count("initialize"), 0);
    assert_eq!(fixture.session_of(Some("ann")).await, Ok(0));

    fixture.server.session(0).set(Behaviour::Refuses(404));
    assert_eq!(fixture.session_of(None).await.unwrap_err().delivery, Delivery::Answered);
    assert!(matches!(fixture.bridge.health().await, Health::Degraded(_)));
    assert_eq!(fixture.server.session_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_both_handshakes_is_tried_with_the_transport_of_2024() {
    let mut fixture = Fixture::new(http());
    fixture.server.set(Behaviour::Refuses(405));
    assert_eq!(fixture.start().await.unwrap_err().message, "the server answered HTTP 405 Method Not Allowed");
    let handshakes =
        |number| ["server/discover", "initialize"].map(|method| fixture.server.session(number).count(method));
    assert_eq!([handshakes(0), handshakes(1)], [[1, 1], [0, 1]]);
}
