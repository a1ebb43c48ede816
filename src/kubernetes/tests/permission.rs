//! Tests what each response to an access review means.

use super::*;

fn reviewer(head: &str) -> (u16, Value) {
    let review = |status: Value| (201, json!({ "status": status }));
    match head.lines().find_map(|line| line.split_once("Bearer ")) {
        Some((_, "may-write")) => review(json!({"allowed": true})),
        Some((_, "may-only-read")) => review(json!({"allowed": false})),
        Some((_, "undecided")) => review(json!({"allowed": false, "evaluationError": "no answer"})),
        Some((_, "may-not-ask")) => status(403, "cannot create selfsubjectaccessreviews"),
        _ => status(401, "Unauthorized"),
    }
}

#[tokio::test]
async fn may_write_fails_only_on_an_explicit_denial_or_a_401() {
    let server = TestServer::tls(reviewer);
    for (token, resource_type, expected) in [
        ("may-write", "helm_release", None),
        ("may-only-read", "helm_release", Some(Layer::Forbidden)),
        ("may-only-read", "kubernetes_manifest", None),
        ("undecided", "helm_release", None),
        ("may-not-ask", "helm_release", None),
        ("has-expired", "helm_release", Some(Layer::Unauthorized)),
    ] {
        let cluster = cluster(&server, json!({ "token": token }));
        let verdict = cluster.may_write(resource_type, Some("web")).await;
        assert_eq!(verdict.err().map(|fault| fault.layer), expected, "{token}");
    }
}
