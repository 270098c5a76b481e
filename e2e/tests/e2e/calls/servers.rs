//! HTTP servers work with the habits that real ones have.

use super::upstream::{Answer, Upstream};
use super::*;

#[tokio::test]
async fn each_session_sends_back_its_own_cookie_and_no_other() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| match request.method() {
        "initialize" => {
            let cookie = format!("route={}; Path=/", server.count("initialize"));
            server.answer(request).header("set-cookie", cookie)
        }
        _ => server.answer(request),
    })
    .await;
    let guarded = Guarded::start(&world, upstream.bridge(), &[]).await;
    for client in [&guarded.alice, &guarded.bob, &guarded.alice] {
        client.call("read", json!({})).await.unwrap();
    }
    for request in &upstream.server().requests {
        let own = request.session().map(|session| format!("route={session}"));
        assert_eq!(request.header("cookie"), own.as_deref(), "{}", request.method());
    }
}

/// `data` in the gzip format, as one stored block.
fn gzip(data: &[u8]) -> Vec<u8> {
    const HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    const LAST_STORED_BLOCK: &[u8] = &[1];
    let mut crc = u32::MAX;
    for byte in data {
        crc ^= u32::from(*byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
        }
    }
    let length = u16::try_from(data.len()).unwrap();
    let block = [LAST_STORED_BLOCK, &length.to_le_bytes(), &(!length).to_le_bytes(), data].concat();
    [HEADER, &block, &(!crc).to_le_bytes(), &u32::from(length).to_le_bytes()].concat()
}

#[tokio::test]
async fn a_gzip_answer_is_read_though_it_was_not_asked_for() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| {
        let answer = server.answer(request);
        if request.method() != "tools/call" {
            return answer;
        }
        Answer { body: gzip(&answer.body), ..answer }.header("content-encoding", "gzip")
    })
    .await;
    let node = serving(&world, upstream.bridge()).await;
    assert_eq!(text_of(&node.mcp().call("write", json!({})).await.unwrap()), "1");
}

#[tokio::test]
async fn an_answer_in_an_unknown_encoding_is_an_error_that_names_it() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| {
        let answer = server.answer(request);
        if request.method() != "tools/call" {
            return answer;
        }
        Answer { body: gzip(&answer.body), ..answer }.header("content-encoding", "lz4")
    })
    .await;
    let node = serving(&world, upstream.bridge()).await;
    let error = node.mcp().call("write", json!({})).await.unwrap_err();
    assert!(error["message"].as_str().unwrap().contains(r#"Content-Encoding "lz4""#), "{error}");
}

#[tokio::test]
async fn a_legacy_server_may_refuse_server_discover_with_any_status() {
    for status in [500, 401, 403] {
        let world = World::default();
        let upstream = Upstream::start(&world, move |server, request| match request.method() {
            "server/discover" => Answer::status(status),
            _ => server.answer(request),
        })
        .await;
        let node = serving(&world, upstream.bridge()).await;
        assert_eq!(text_of(&node.mcp().call("write", json!({})).await.unwrap()), "1", "HTTP {status}");
    }
}

#[tokio::test]
async fn a_get_stream_that_is_refused_for_the_moment_is_opened_again() {
    for status in [401, 408, 429] {
        let world = World::default();
        let upstream =
            Upstream::start(&world, move |server, request| match (request.method(), server.count("GET")) {
                ("GET", 1) => Answer::status(status),
                _ => server.answer(request),
            })
            .await;
        let _node = serving(&world, upstream.bridge()).await;
        upstream.receives("GET", 2).await;
        assert_eq!(upstream.count("initialize"), 1, "HTTP {status}");
    }
}
