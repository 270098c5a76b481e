use std::path::Path;

use crate::manifest::Document;
use hivemesh_addon_sdk::json;

use super::*;

fn secrets(keys: &str) -> Secrets {
    let document = Document::from_toml(&format!("id = 'a'\ntype = 'mcp-bridge'\n{keys}")).unwrap();
    let variable = |name: &str| Some(if name == "HOST" { "localhost" } else { "swordfish" }.to_owned());
    Secrets::of(&Manifest::read(document, Path::new("/"), &variable).manifest.unwrap())
}

#[test]
fn a_secret_is_found_inside_a_longer_value() {
    for (keys, secret) in [
        ("command = ['x', '--header', 'Authorization: Bearer opensesame']", "opensesame"),
        ("command = ['x', '--header=X-Api-Key:opensesame']", "opensesame"),
        ("command = ['x', '--password', 'opensesame']", "opensesame"),
        ("command = ['x', '-pZq81mLp0Xc73Tr']", "Zq81mLp0Xc73Tr"),
        ("command = ['sh', '-c', 'run --as Zq81mLp0Xc73Tr; exit']", "Zq81mLp0Xc73Tr"),
        ("command = ['TOKEN=opensesame npx server']", "opensesame"),
        ("command = ['x', '${ANY}']", "swordfish"),
        ("command = ['x', 'postgres://app:open%20sesame@db/main']", "open sesame"),
        ("command = ['x']\nenv.DB = 'host=db user=app password=opensesame'", "opensesame"),
        ("command = ['x']\nenv.DB = 'Server=db;Pwd=opensesame;'", "opensesame"),
        ("command = ['x']\nenv.DB = 'app:opensesame@tcp(db:3306)/main'", "opensesame"),
        ("command = ['x']\nenv.HEADERS = '{\"Authorization\": \"Bearer opensesame\"}'", "opensesame"),
        ("url = 'http://host/tickets/k3yk3yk3y'", "k3yk3yk3y"),
        ("url = 'http://host/?key=a%20b/c'", "a%20b%2Fc"),
        ("url = 'http://ann:opensesame@host/'", "YW5uOm9wZW5zZXNhbWU="),
        ("url = 'http://host/'\nheaders.Cookie = 'a=1; session=Zq81mLp0'", "Zq81mLp0"),
    ] {
        assert_eq!(secrets(keys).hide(&format!("<{secret}>")), "<[hidden]>", "{keys}");
    }
}

#[test]
fn addresses_packages_paths_and_plain_words_stay() {
    let secrets = secrets(
        "command = ['npx', '@acme/some-long-server', 'https://login.example.com/tickets', '--host', 'localhost', \
         '--bind=127.0.0.1', '--auth-host', '${HOST}', '--region', 'us-east-1', '/usr/bin']\n\
         env = { MODE = 'production', SITE = 'login.example.com', AUTH = 'Bearer opensesame' }",
    );
    let text = "@acme/some-long-server in production, us-east-1 and /usr/bin: open http://localhost:22300/a, \
                http://127.0.0.1:1/ or https://login.example.com/tickets for a Bearer token";
    assert_eq!(secrets.hide(text), text);
}

#[test]
fn a_login_link_keeps_its_client_id_and_its_redirect() {
    let secrets = secrets(
        "command = ['x', '--client-id', '${ANY}', 'Zq81mLp0Xc73Tr']\n\
         env = { OAUTH_CLIENT_ID = '1234-abcd5678', REDIRECT_URI = 'http://localhost:8000/oauth2callback' }",
    );
    let link = "https://id.example.com/?client_id=1234-abcd5678&a=swordfish&redirect_uri=http://localhost:8000/oauth2callback";
    assert_eq!(secrets.hide(link), link);

    let data = |said: &str| json!({"elicitations": [{"url": "https://example.com/?tenant=Zq81mLp0Xc73Tr"}], "said": said});
    let error = |said: &str| Error::coded(code::URL_ELICITATION_REQUIRED, "Log in").with_data(data(said));
    let mut outcome = Err(error("Zq81mLp0Xc73Tr"));
    secrets.hide_in_outcome(&mut outcome);
    assert_eq!(outcome, Err(error("[hidden]")));
}

#[test]
fn secrets_that_overlap_leave_nothing_of_either() {
    let secrets = secrets("command = ['x', 'abc123def', '123def456']");
    assert_eq!(secrets.hide("abc123def456 abc123def"), "[hidden] [hidden]");
}

#[test]
fn a_failed_result_keeps_its_form_and_a_successful_one_is_untouched() {
    let secrets = secrets("command = ['x']\nenv = { A_KEY = 'content', B_KEY = 'resource' }");
    let result = |is_error: bool, said: &str| {
        let block = json!({"type": "resource", "note": said});
        Ok(Reply::result(json!({"content": [block], "isError": is_error, "structuredContent": {said: 1.5}})))
    };
    for (is_error, shown) in [(true, "my \"[hidden]\""), (false, "my \"content\"")] {
        let mut outcome = result(is_error, "my \"content\"");
        secrets.hide_in_outcome(&mut outcome);
        assert_eq!(outcome, result(is_error, shown));
    }
}

#[test]
fn a_secret_is_found_however_json_escapes_it() {
    let data = Json::from_text(r#"["\u0061bc123\/def \ud83c", 1e400]"#).unwrap();
    let hidden = secrets("command = ['x', 'abc123/def']").hide_in_json(&data);
    assert_eq!(hidden.to_string(), "[\"[hidden] \u{fffd}\", 1e400]");
}

#[test]
fn a_text_that_is_cut_says_so() {
    let scrubbed = Secrets::default().scrub(&"a\t".repeat(MAX_LINE_CHARS));
    assert!(scrubbed.ends_with("a\t…"));
}
