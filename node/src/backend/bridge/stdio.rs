//! A server that is a child process. Reading and writing never wait for each other, so a server that does one
//! thing at a time cannot deadlock with the bridge, however large the messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::Result;
use tokio::io::AsyncRead;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use super::link::{Outgoing, Sending, Transport};
use super::write_queue::WriteQueue;
use crate::backend::Output;
use crate::backend::child::Child;
use crate::manifest::Program;
use crate::mcp::lines::LineReader;

/// How long to wait for the exit after a pipe has closed, or for the last output after the exit.
const EXIT_GRACE: Duration = Duration::from_millis(500);

pub struct Stdio {
    child: Child,
    queue: Arc<WriteQueue>,
    writer: AbortOnDropHandle<()>,
    _reader: AbortOnDropHandle<()>,
}

impl Stdio {
    pub fn start(program: &Program, inbox: Arc<Inbox>, output: &Output) -> Result<Self> {
        let (child, input, printed) = Child::piped(program, output)?;
        let input = pipe::Sender::from_owned_fd(input.into_owned_fd()?)?;
        let queue = Arc::new(WriteQueue::default());
        let writer = AbortOnDropHandle::new(tokio::spawn(write(queue.clone(), input, inbox.clone())));
        let reader = AbortOnDropHandle::new(tokio::spawn(read(printed, inbox, child.exited())));
        Ok(Self { child, queue, writer, _reader: reader })
    }
}

async fn write(queue: Arc<WriteQueue>, input: pipe::Sender, inbox: Arc<Inbox>) {
    queue.write_to(input).await.ok();
    // If the process has exited, that is the better explanation.
    sleep(2 * EXIT_GRACE).await;
    inbox.fail_all("it closed its standard input");
}

async fn read(printed: impl AsyncRead + Unpin, inbox: Arc<Inbox>, exit: impl Future<Output = String>) {
    let mut lines = LineReader::new(printed, inbox.intake());
    let deliver = async {
        while let Some(line) = lines.next().await {
            inbox.deliver(line, None).await;
        }
    };
    let (mut deliver, mut exit) = (std::pin::pin!(deliver), std::pin::pin!(exit));
    let cause = tokio::select! {
        biased;
        () = &mut deliver => {
            let cause = timeout(EXIT_GRACE, exit).await;
            cause.unwrap_or_else(|_| "it closed its standard output".to_owned())
        }
        // A process that it started may hold the pipe open.
        cause = &mut exit => {
            inbox.end(&cause);
            timeout(EXIT_GRACE, deliver).await.ok();
            cause
        }
    };
    inbox.fail_all(&cause);
}

impl Transport for Stdio {
    fn send(&self, message: Outgoing) -> Option<Sending> {
        self.queue.push(message.id, message.text);
        None
    }

    fn withdraw(&self, id: u64) -> bool {
        self.queue.withdraw(id)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.writer.abort();
        self.child.wait_or_terminate().boxed()
    }
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::{Json, Object};
    use tokio::io::AsyncWriteExt;
    use tokio::time::Instant;

    use super::*;
    use crate::backend::bridge::error::RequestError;
    use crate::backend::bridge::pending::Inbound;
    use crate::backend::{Context, NodeSettings};

    const ANSWER: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"text":"private"}}"#;
    const NOTIFICATION: &str = r#"{"jsonrpc":"2.0","method":"notifications/x"}"#;

    struct Observed {
        outcome: Option<Result<Object, RequestError>>,
        waited: Duration,
        notifications: usize,
        log: Vec<String>,
    }

    impl Observed {
        fn is_delivered(&self) -> bool {
            let expected = Object::new().with("text", Json::of("private"));
            self.outcome == Some(Ok(expected)) && self.waited.is_zero()
        }

        fn has_failed(&self) -> bool {
            matches!(self.outcome, Some(Err(RequestError::Answered(_))))
        }
    }

    /// What becomes of request 1 when a server prints `first`, and `late` after the outcome. Fails if the word
    /// `private` is logged.
    async fn print(first: &str, late: &str) -> Observed {
        let output = Output::new("server".parse().unwrap());
        let (inbox, unsolicited) =
            Inbox::new(Context { node: NodeSettings::alone(), output: output.clone() });
        let mut inbound = inbox.expect(1, "tools/call", None).unwrap();
        let (mut server, printed) = tokio::io::duplex(4096);
        tokio::spawn(read(printed, Arc::new(inbox), std::future::pending()));
        let started = Instant::now();
        server.write_all(format!("{first}\n").as_bytes()).await.unwrap();
        let outcome = match timeout(Duration::from_secs(60), inbound.recv()).await {
            Ok(Some(Inbound::Response(outcome))) => Some(outcome),
            _ => None,
        };
        let waited = started.elapsed();
        server.write_all(late.as_bytes()).await.unwrap();
        sleep(Duration::from_secs(5)).await;
        let log = output.lines();
        assert!(!log.concat().contains("private"), "{log:?}");
        Observed { outcome, waited, notifications: unsolicited.len(), log }
    }

    #[tokio::test(start_paused = true)]
    async fn a_notification_and_an_answer_on_one_line_are_both_delivered() {
        for line in [
            format!("{NOTIFICATION}{ANSWER}"),
            format!("{ANSWER} {NOTIFICATION}"),
            format!("{NOTIFICATION}working...{ANSWER}"),
        ] {
            let observed = print(&line, "").await;
            assert!(observed.is_delivered(), "{line}");
            assert_eq!(observed.notifications, 1, "{line}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pretty_printed_answer_is_delivered() {
        let pretty = "{\n \"jsonrpc\": \"2.0\",\n \"id\": 1,\n \"result\": {\n  \"text\": \"private\"\n }\n}";
        for text in [pretty.to_owned(), format!("working...{pretty}"), format!("{NOTIFICATION}{pretty}")] {
            assert!(print(&text, "").await.is_delivered(), "{text}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pretty_printed_answer_that_stops_fails_after_a_second_and_its_rest_is_not_logged() {
        let start = "{\n \"jsonrpc\": \"2.0\",\n \"id\": 1,\n \"result\": {";
        let observed = print(start, "  \"text\": \"private\"\n }\n}\nready\n").await;
        assert!(observed.has_failed());
        assert_eq!(observed.waited.as_secs(), 1);
        assert_eq!(observed.log, ["ready"]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_with_raw_line_breaks_fails_at_once_and_its_rest_is_not_logged() {
        let observed = print(&ANSWER.replace("private", "first\nprivate\nprivate"), "ready\n").await;
        assert!(observed.has_failed() && observed.waited.is_zero());
        assert_eq!(observed.log, ["ready"]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_with_no_version_is_delivered_or_fails_at_once() {
        assert!(print(r#"{"id":1,"result":{"text":"private"}}"#, "").await.is_delivered());
        let nested = print(r#"{"id":1,"result":{"private":{"jsonrpc":"2.0"}}}"#, "").await;
        assert!(matches!(nested.outcome, Some(Ok(_))));
        for line in [
            r#"{"id":1,"error":{"code":7,"message":"private"}}"#,
            r#"{"id":1,"result":"private"}"#,
            r#"{"id": 1, "result": {"private": NaN}}"#,
            r#"{"result":{"private":NaN},"id":1}"#,
        ] {
            let observed = print(line, "").await;
            assert!(observed.has_failed() && observed.waited.is_zero(), "{line}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_is_cut_before_its_id_fails_at_once() {
        for line in [
            r#"{"result":{"content":[{"text":"private"#,
            r#"{"jsonrpc": "2.0", "result": {"text": "private"#,
            r#"{"jsonrpc":"2.0","error":{"code":7,"message":"private"#,
            r#"{"jsonrpc":"2.0","result":{"text":"private"}}"#,
        ] {
            let observed = print(line, "").await;
            assert!(observed.has_failed() && observed.waited.is_zero(), "{line}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_log_line_or_a_malformed_notification_answers_nothing() {
        for text in [
            r#"{"level":"info","id":1}"#,
            r#"{"error":"no disk","id":1,"level":"warn"}"#,
            r#"{"level":"info","id":1,"result":{"text":"private"}}"#,
            r#"DEBUG row {"id": 1, "result": None}"#,
            "{\n \"level\": \"info\",\n \"id\": 1\n}",
            r#"{"jsonrpc":"2.0","method":"notifications/x","params":"private"}"#,
            r#"{"jsonrpc":"2.0","params":{"result":"private"#,
            r#"sending {"jsonrpc":"2.0","result":{"text":"private"}...}"#,
        ] {
            let observed = print(text, "").await;
            assert_eq!(observed.outcome, None, "{text}");
            assert_eq!(observed.log.len(), 1, "{text}");
        }
    }
}
