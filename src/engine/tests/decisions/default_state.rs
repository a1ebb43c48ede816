//! Whether a state belongs to this root module or to another.

use super::*;
use crate::engine::facts::moves::{assume, pending};
use crate::engine::facts::request::RivalModule;
use crate::engine::safety::default_state::check;

const REFUSED: &str = "the state `dev` has resources, and none of them is in this code";

/// The decision for a state that holds the addresses in `stored`, once pending moves are applied.
fn outcome(code: &str, stored: &str, default_name: Option<&str>, rivals: &[RivalModule]) -> String {
    let mut case = Case::new(r#"resource "a" "b" {}"#, "").edited(code, "");
    let model = case.state.instances[0].clone();
    let at = |address: &str| Instance {
        address: address.parse().unwrap(),
        ..model.clone()
    };
    case.state.instances = stored.split_whitespace().map(at).collect();
    let moves = pending(&case.project.workspace.moved, &case.state);
    case.state = assume(case.state, &moves);
    case.request.default_state_name = default_name.map(str::to_owned);
    case.request.rival_modules = rivals.to_vec();
    verdict(check(case.facts(), &moves))
}

#[test]
fn a_default_state_is_foreign_only_if_it_has_resources_and_the_code_knows_none() {
    let moved = |from, to| format!("moved {{\nfrom = {from}\nto = {to}\n}}");
    let removed = |from| format!("removed {{\nfrom = {from}\n}}");
    let data = r#"data "a" "zones" {}"#.to_owned();
    for (more, stored, expected) in [
        (String::new(), "", "ok"),
        (String::new(), "a.ours a.old", "ok"),
        (String::new(), "a.ours[3]", "ok"),
        (String::new(), "a.theirs", REFUSED),
        (String::new(), "b.ours module.m.a.ours", REFUSED),
        (String::new(), "data.a.zones", "ok"),
        (data, "data.a.zones a.theirs", REFUSED),
        (moved("a.old", "a.ours"), "a.old", "ok"),
        (moved("a.old", "a.gone"), "a.old", "ok"),
        (moved("a.old", "a.ours"), "a.theirs", REFUSED),
        (removed("a.old"), "a.old[0]", "ok"),
        (removed("module.m"), "module.m[1].a.old", "ok"),
        (removed("a.old"), "a.theirs", REFUSED),
    ] {
        let code = format!("resource \"a\" \"ours\" {{}}\n{more}\n");
        assert_eq!(
            outcome(&code, stored, Some("dev"), &[]),
            expected,
            "{code}{stored}"
        );
        assert_eq!(outcome(&code, stored, None, &[]), "ok", "{code}{stored}");
    }
}

#[test]
fn a_state_is_a_rival_s_if_it_holds_what_only_the_rival_declares() {
    const THEIRS: &str = "this state may belong to the root module in `db`";
    let code = "resource \"a\" \"both\" {}\nremoved {\nfrom = a.given\n}\n";
    let declared = Some("a.both a.theirs a.given module.m");
    for (declared, stored, expected) in [
        (declared, "", "ok"),
        (declared, "a.both a.old", "ok"),
        (declared, "a.both a.given", "ok"),
        (declared, "a.both a.theirs[0]", THEIRS),
        (declared, "a.both module.m[1].a.b", THEIRS),
        (declared, "a.old", THEIRS),
        (Some(""), "a.both a.theirs", "ok"),
        (Some(""), "a.theirs", THEIRS),
        (None, "a.both", "ok"),
        (None, "a.both a.old", THEIRS),
    ] {
        let targets = |text: &str| {
            let addresses = text.split_whitespace();
            Vec::from_iter(addresses.map(|address| address.parse().unwrap()))
        };
        let rival = RivalModule {
            folder: "db".to_owned(),
            declared: declared.map(targets),
        };
        let found = outcome(code, stored, None, &[rival]);
        assert_eq!(found, expected, "{declared:?}: {stored}");
    }
}
