//! A secret in a manifest stays on its node, and is shown to nobody.

use serde_json::json;

use super::*;
use crate::registry_contract::text_of_files;
use crate::traces::Collector;

const MARKER: &str = "hush-7f3a9c";

#[tokio::test]
async fn a_marker_in_every_private_key_turns_up_nowhere() {
    for has_etcd in [true, false] {
        let world = World::default();
        let etcd = Etcd::start(&world, 1).await;
        let collector = Collector::start(&world);
        let secret = |place: &str| format!("{MARKER}-{place}");
        let chatty = "echo \"$0 $1 $KEY $EXPANDED\"; echo \"$0 $1 $KEY $EXPANDED\" >&2; exit 1";
        let env = json!({"KEY": secret("env"), "EXPANDED": "${NODE_SECRET}"});
        let command =
            json!(["sh", "-c", chatty, secret("argument"), format!("--token={}", secret("option"))]);
        let url = format!(
            "http://user:{}@{}:9/{}?key={}",
            secret("password"),
            world.address(),
            secret("path"),
            secret("query")
        );
        world.give(
            "a",
            Manifest::new("chatty", "mcp-bridge")
                .with("command", command)
                .with("env", env)
                .with("overrides", ["chat"]),
        );
        world.give(
            "a",
            Manifest::new("remote", "mcp-bridge")
                .with("url", url)
                .with("headers", json!({"X-Key": secret("header")}))
                .with("overrides", ["fetch"]),
        );
        world.give(
            "a",
            Probe::linked("picky", &[]).config("start-ms", secret("config")).with("overrides", ["pick"]),
        );
        world.give("a", Probe::process("fine", &["work"]).config("unused", secret("config")));
        world.give(
            "a",
            Manifest::new("nosy", "mcp-bridge").with("command", json!(["sh", "-c", "env > ../nosy.env"])),
        );

        let registry = if has_etcd { etcd.flag() } else { "--state-dir=state".to_owned() };
        let mut serve = collector.export(world.command(
            binary("fixture"),
            &["serve", &registry, "--log-level=debug", "--audit-log=audit.jsonl"],
        ));
        serve.env("NODE_SECRET", secret("variable"));
        let mut node = world.node_from("a", serve);
        for id in ["chatty", "remote", "picky", "nosy"] {
            node.sees(id, "down").await;
        }
        node.sees("fine", "ready").await;
        let mut seen = vec![node.report("status").await.to_string(), node.report("tools").await.to_string()];
        assert!(seen[0].contains("[hidden] --token=[hidden] [hidden] [hidden]"), "{}", seen[0]);
        for tool in ["chat", "fetch", "pick", "work", "mesh_health"] {
            seen.push(format!("{:?}", node.mcp().call(tool, json!({})).await));
        }
        let mut dump = world.command(
            tool("debian/usr/bin/etcdctl"),
            &["--endpoints", &etcd.endpoints[0], "get", "--prefix", ""],
        );
        dump.env("ETCDCTL_API", "3");
        let stored = if has_etcd { run(dump, "").await.stdout } else { text_of_files(&world.path("state")) };
        assert!(stored.contains("chatty"));
        node.stop().await;
        seen.extend(
            ["audit.jsonl", "nosy.env"].map(|file| std::fs::read_to_string(world.path(file)).unwrap()),
        );
        for text in seen.into_iter().chain([stored, node.log(), collector.everything()]) {
            assert!(!text.contains(MARKER), "{text}");
        }
    }
}
