use std::path::Path;
use std::time::{Duration, Instant};

use base64::prelude::*;
use hivemesh_addon_sdk::json;

use super::*;
use crate::manifest::{Document, Environment, Unset};

fn secrets(keys: &str) -> Secrets {
    let document = Document::from_toml(&format!("id = 'a'\ntype = 'mcp-bridge'\n{keys}")).unwrap();
    let variable = |name: &str| Some(if name == "HOST" { "localhost" } else { "swordfish" }.to_owned());
    Secrets::of(
        &Manifest::read(document, Path::new("/"), Environment { lookup: &variable, unset: Unset::IsError })
            .manifest
            .unwrap(),
    )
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
         env = { OAUTH_CLIENT_ID = '1234-abcd5678', REDIRECT_URI = 'http://a/0a1b2c3d4e', \
         BACK = 'http://localhost:8000/oauth2callback' }",
    );
    let link = "https://id.example.com/?client_id=1234-abcd5678&a=swordfish&b=0a1b2c3d4e&redirect_uri=http://localhost:8000/oauth2callback";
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

fn with_password(password: &str) -> Secrets {
    secrets(&format!("command = ['x']\nenv.PASSWORD = {}", json!(password)))
}

#[test]
fn a_secret_is_found_however_each_character_is_escaped() {
    for (password, quoted) in [
        ("Abcd/efgh+99==", "Abcd/efgh%2B99%3D%3D"),
        ("Abcd/efgh+99==", "Abcd%2fefgh%2b99%3d%3d"),
        ("Abcd/efgh+99==", "Abcd%252Fefgh%252B99%253D%253D"),
        ("Abcd/efgh+99==", r"Abcd\/efgh+99=="),
        ("Abcd/efgh+99==", r"Abcd/efgh\u002B99=="),
        ("Abcd efgh+99!", "Abcd+efgh%2B99%21"),
        ("Ab&cd<ef>99", r"Ab\u0026cd\u003cef\u003e99"),
        ("Ab&cd<ef>99", "Ab&amp;cd&#60;ef&#x3E;99"),
        ("äpass🎉", r"\u00e4pass\ud83c\uDF89"),
        ("äpass🎉", "%C3%A4pass%f0%9f%8e%89"),
        (r#"Abcd"efgh\99"#, r#"Abcd\\\"efgh\\\\99"#),
        (r"Ab%41/c\nd", r"Ab%41\/c\\nd"),
    ] {
        let text = format!(r"é%20\u00e9 {quoted} é\n{quoted}");
        assert_eq!(with_password(password).hide(&text), r"é%20\u00e9 [hidden] é\n[hidden]", "{quoted}");
    }
}

#[test]
fn basic_credentials_are_found_encoded_and_decoded() {
    for user in ["al", "bob", "anna"] {
        let encoded = BASE64_STANDARD.encode(format!("{user}:Wonder1and!"));
        assert_eq!(with_password("Wonder1and!").hide(&format!("Basic {encoded}.")), "Basic [hidden].");
        let header = secrets(&format!("command = ['x']\nenv.H = 'Authorization: Basic {encoded}'"));
        assert_eq!(header.hide(&format!("{user}:Wonder1and! Wonder1and!")), "[hidden] [hidden]");
    }
}

#[test]
fn a_secret_that_is_quoted_as_a_number_becomes_a_string() {
    let data = Json::from_text(r#"{"a":[true,12345678,-1.5e3],"b":9912345678,"c":12345678}"#).unwrap();
    let hidden = with_password("12345678").hide_in_json(&data).to_string();
    assert_eq!(hidden, r#"{"a":[true,"[hidden]",-1.5e3],"b":9912345678,"c":"[hidden]"}"#);
}

#[test]
fn a_password_is_known_by_its_name_or_its_place() {
    for (value, secret) in [
        ("PASSWORD=@dmin/pass123", "@dmin/pass123"),
        ("host=db password='Sp ace9 Pw' dbname=app", "Sp ace9 Pw"),
        (r"host=db password = 'it\'s a b'", "it's a b"),
        ("Server=db;Pwd={Se;cr}}et99x};Uid=sa", "Se;cr}et99x"),
        ("Server=db;Password=a b(c)d;Uid=sa", "a b(c)d"),
        ("scott/T1gerPw99@db:1521/orcl", "T1gerPw99"),
        ("jdbc:oracle:thin:scott/tigers@db", "tigers"),
        ("-pS3cretPw9", "S3cretPw9"),
        ("-pswordfish", "-pswordfish"),
        ("mysql -pswordfish shop", "swordfish"),
        ("curl -u 'alice:Wonder land' host", "Wonder land"),
        ("--user=alice:swordfish", "swordfish"),
        ("https://example.com/cb#access_token=XXyyZZ12345", "XXyyZZ12345"),
        ("open https://example.com/cb#access_token=swordfish", "swordfish"),
    ] {
        let secrets = secrets(&format!("command = ['x', {}]", json!(value)));
        assert_eq!(secrets.hide(&format!("<{secret}>")), "<[hidden]>", "{value}");
    }
    assert_eq!(with_password("@dmin/pass123").hide("@dmin/pass123"), "[hidden]");
    assert_eq!(secrets("command = ['x', '-u', 'alice:Wonder1and!']").hide("Wonder1and!"), "[hidden]");
}

#[test]
fn a_short_word_or_number_is_hidden_only_where_it_stands_alone() {
    let word = with_password("martin");
    assert_eq!(word.hide(r"smarting a_martin \nmartin"), r"smarting a_[hidden] \n[hidden]");
    assert_eq!(word.hide("\x1b[1;31mmartin"), "\x1b[1;31m[hidden]");
    assert_eq!(with_password("100000").hide("11000005 pin%20100000"), "11000005 pin%20[hidden]");
}

#[test]
fn settings_stay() {
    let secrets = secrets(
        "command = ['x', 'gpt-4o-mini', 'https://example.com/v1beta1/graphql', '--model', 'llama-3.1-70b-instruct']\n\
         env = { GIT_AUTHOR_NAME = 'martin', ACCEPT = 'application/json', TOKEN_TYPE = 'Bearer', AUTH_MODE = 'browser' }",
    );
    let text = "martin gpt-4o-mini v1beta1 llama-3.1-70b-instruct application/json Bearer browser";
    assert_eq!(secrets.hide(text), text);
}

#[test]
fn binary_content_of_a_failed_result_stays_whole() {
    let result = |said: &str| {
        let image = json!({"type": "image", "data": "iVBORw0KGgo1AAAAAA1NSUhE", "note": said});
        let resource = json!({"type": "resource", "resource": {"blob": "1AAAAAA1", "uri": said}});
        Ok(Reply::result(json!({"content": [image, resource], "isError": true})))
    };
    let mut outcome = result("AAAAAA");
    with_password("AAAAAA").hide_in_outcome(&mut outcome);
    assert_eq!(outcome, result("[hidden]"));
}

#[test]
fn a_long_text_of_near_matches_takes_linear_time() {
    let secrets = with_password("aaaaaa");
    for unit in ["a", "\\", "&", "%25", "YWFhYWFh"] {
        let text = unit.repeat((1 << 20) / unit.len());
        let started = Instant::now();
        secrets.hide(&text);
        assert!(started.elapsed() < Duration::from_secs(20), "{unit}");
    }
}
