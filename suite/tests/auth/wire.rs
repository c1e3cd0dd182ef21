//! Challenges, well-known URLs and resource identifiers.

use mcp_proctor::internal::protocol::oauth::{
    Challenge, identifies_server, resource_metadata_urls, server_metadata_urls,
};
use url::Url;

fn parse_challenge(values: &[&str]) -> Option<Challenge> {
    Challenge::from_headers(
        &values
            .iter()
            .map(|value| ("www-authenticate", *value))
            .collect(),
    )
}

#[test]
fn bearer_challenge_is_parsed_among_other_schemes() {
    let bearer =
        parse_challenge(&[r#"Basic realm="a, scope=no", bearer REALM="x\"y", scope="read write""#])
            .unwrap();
    assert_eq!(bearer.get("realm"), Some("x\"y"));
    assert_eq!(Vec::from_iter(bearer.scopes()), ["read", "write"]);
    assert_eq!(
        parse_challenge(&["Basic realm=x", "Bearer"]),
        Some(Challenge::default())
    );
    assert_eq!(parse_challenge(&["Basic realm=x"]), None);
}

#[test]
fn well_known_urls_are_in_priority_order() {
    let paths = |urls: Vec<Url>| {
        urls.iter()
            .map(|url| url.path().replace("/.well-known/", "~"))
            .collect::<Vec<_>>()
    };
    let (with_path, without_path) = (
        "https://a.invalid/t/?q".parse().unwrap(),
        "https://a.invalid".parse().unwrap(),
    );
    assert_eq!(
        paths(server_metadata_urls(&with_path)),
        [
            "~oauth-authorization-server/t",
            "~openid-configuration/t",
            "/t~openid-configuration"
        ]
    );
    assert_eq!(
        paths(server_metadata_urls(&without_path)),
        ["~oauth-authorization-server", "~openid-configuration"]
    );
    assert_eq!(
        paths(resource_metadata_urls(&with_path)),
        ["~oauth-protected-resource/t", "~oauth-protected-resource"]
    );
    assert_eq!(
        paths(resource_metadata_urls(&without_path)),
        ["~oauth-protected-resource"]
    );
}

#[test]
fn resource_identifier_matches_url_or_path_prefix() {
    let server = "https://a.invalid/api/mcp".parse().unwrap();
    for resource in [
        "https://a.invalid/api/mcp/",
        "HTTPS://A.INVALID:443/api",
        "https://a.invalid",
    ] {
        assert!(identifies_server(resource, &server), "{resource}");
    }
    for resource in [
        "https://a.invalid/ap",
        "https://a.invalid/api/mcp/x",
        "http://a.invalid",
        "https://a.invalid:1",
        "https://a.invalid#f",
        "https://b.invalid",
        "a.invalid",
    ] {
        assert!(!identifies_server(resource, &server), "{resource}");
    }
    assert!(identifies_server(
        "http://localhost:1/mcp",
        &"http://127.0.0.1:1/mcp".parse().unwrap()
    ));
}
