use super::*;

/// Makes a call that is parked, and returns its next round, with no answer yet.
async fn park(fixture: &Fixture) -> Call {
    let mut call = call("ask", None);
    let reply = fixture.bridge.call(call.clone()).await.unwrap();
    let Reply::InputRequired(asked) = reply else { panic!("{reply:?}") };
    assert!(asked.parked);
    call.state = asked.state;
    call
}

fn answered(mut call: Call) -> Call {
    call.answers = Some(json!({"question": {"action": "accept"}}).into());
    call
}

fn assert_cancelled_at_the_server(fixture: &Fixture) {
    let session = fixture.server.session(0);
    assert_eq!(session.count("notifications/cancelled"), 1);
    assert!(matches!(&session.replies()[..], [reply] if reply["error"].is_object()));
}

#[tokio::test(start_paused = true)]
async fn a_parked_call_asks_until_it_is_answered_and_then_completes() {
    let fixture = Fixture::started(stdio()).await;
    let round = park(&fixture).await;
    sleep(CALL_TIMEOUT - SECOND).await;
    let again = fixture.bridge.call(round.clone()).await;
    assert!(matches!(again, Ok(Reply::InputRequired(asked)) if asked.state == round.state));
    assert_eq!(fixture.bridge.call(answered(round)).await.map(session_number), Ok(0));
    assert_eq!(fixture.server.session(0).replies()[0]["result"], json!({"action": "accept"}));
    assert_eq!(fixture.server.session(0).count("tools/call"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_parked_call_expires_after_the_call_timeout() {
    let fixture = Fixture::started(stdio()).await;
    let round = park(&fixture).await;
    sleep(CALL_TIMEOUT + SECOND).await;
    assert_cancelled_at_the_server(&fixture);
    assert_eq!(fixture.bridge.call(answered(round)).await.unwrap_err().code, code::INVALID_PARAMS);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_call_is_cancelled_at_once() {
    let fixture = Fixture::started(stdio()).await;
    let mut round = park(&fixture).await;
    round.method = Method::Abandon;
    fixture.bridge.call(round).await.unwrap();
    assert_cancelled_at_the_server(&fixture);
}

#[tokio::test(start_paused = true)]
async fn a_call_over_the_limit_of_parked_calls_fails() {
    let fixture = Fixture::started(stdio()).await;
    park(&fixture).await;
    let error = fixture.bridge.call(call("ask", None)).await.unwrap_err();
    assert!(error.message.contains("--max-parked"), "{error}");
    assert_cancelled_at_the_server(&fixture);
}

#[tokio::test(start_paused = true)]
async fn a_process_may_be_silent_while_it_waits_for_an_answer() {
    let fixture = Fixture::started(stdio()).await;
    park(&fixture).await;
    fixture.server.set(Behaviour::Silent);
    let mut check = fixture.bridge.running().unwrap().sessions.shared.check();
    check.changed().await.unwrap();
    assert!(matches!(*check.borrow(), Condition::Working));
}
