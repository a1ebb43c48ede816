//! What the refusal of a wrong cluster says, and when a lost block or address stops a run.

use super::*;

#[test]
fn a_wrong_cluster_error_names_the_expected_cluster_and_the_objects_at_stake() {
    let case = Case::on_eks(&format!("{APP}\nresource \"helm_release\" \"web\" {{}}"));
    let problem = claim(&case).check(&seen_at("prod")).unwrap_err();
    let title = "provider kubernetes leads to another cluster than aws_eks_cluster.eks";
    assert_eq!(problem.title, title);
    assert_eq!(
        problem.notes[1..],
        ["the state holds kubernetes_secret.app"]
    );
    let unknown = edited(seen_at("prod"), |evidence| evidence.is_verified = false);
    assert_eq!(verdict(claim(&case).check(&unknown)), "ok");
}

#[test]
fn a_provider_that_has_lost_its_block_stops_a_run_and_one_that_never_had_any_does_not() {
    let lost = "provider kubernetes has lost its block, but still has objects";
    let cluster = EKS.split("provider").next().unwrap();
    let other = r#"resource "kubernetes_secret" "other" {}"#;
    let ambient = |code: &str| Case::new(AMBIENT, "").edited(code, "");
    let from_eks = |rest: &str| Case::on_eks(APP).edited(&format!("{cluster}{rest}"), "");
    for (what, case, expected) in [
        ("with its last object", from_eks(""), lost),
        ("alone", from_eks(APP), lost),
        (
            "an empty block",
            from_eks(&format!("provider \"kubernetes\" {{}}\n{APP}")),
            "ok",
        ),
        ("never any", ambient(AMBIENT), "ok"),
        ("never any, an object less", ambient(other), "ok"),
    ] {
        let unknown = ClusterEvidence::default();
        assert_eq!(verdict(claim(&case).check(&unknown)), expected, "{what}");
        let held = edited(unknown, |evidence| evidence.holds = Some(true));
        assert_eq!(verdict(claim(&case).check(&held)), "ok", "{what}");
    }
}

#[test]
fn an_address_that_has_become_empty_stops_a_run() {
    let computed = "host = try(aws_eks_cluster.eks.endpoint, \"\")";
    let nested = &format!("kubernetes {{ {computed} }}");
    let both = &format!("{computed}\nconfig_paths = []");
    for (body, values, unknown, holds, stops) in [
        (computed, json!({"host": ""}), None, None, true),
        (computed, json!({"host": null}), None, None, true),
        (computed, json!({"host": "a"}), None, None, false),
        (computed, json!({}), Some("host"), None, false),
        (
            nested,
            json!({"kubernetes": [{"host": ""}]}),
            None,
            None,
            true,
        ),
        (
            nested,
            json!({"kubernetes": [{"host": "a"}]}),
            None,
            None,
            false,
        ),
        (
            both,
            json!({"host": "", "config_paths": []}),
            None,
            None,
            true,
        ),
        (
            both,
            json!({"host": "", "config_paths": ["a"]}),
            None,
            None,
            false,
        ),
        // An empty argument may always have been empty, so by itself it does not stop the run.
        ("host = \"\"", json!({"host": ""}), None, None, false),
        ("host = \"\"", json!({"host": ""}), None, Some(false), true),
        (
            "token = \"\"",
            json!({"token": ""}),
            None,
            Some(false),
            false,
        ),
    ] {
        let cluster = r#"resource "aws_eks_cluster" "eks" {}"#;
        let code = format!("{cluster}\n{APP}\nprovider \"kubernetes\" {{\n{body}\n}}");
        let case = Case::new(&code, "");
        let mut seen = ClusterEvidence::default();
        seen.arguments.values = values.as_object().unwrap().clone();
        seen.arguments.unknown.extend(unknown.map(str::to_owned));
        seen.holds = holds;
        let found = verdict(claim(&case).check(&seen));
        assert_eq!(found.ends_with("become empty"), stops, "{values}: {found}");
        let without_objects = ExpectedCluster {
            state: &State::default(),
            ..claim(&case)
        };
        assert_eq!(verdict(without_objects.check(&seen)), "ok");
    }
}

#[test]
fn a_dependency_that_has_moved_or_was_the_provider_s_own_object_is_no_sign_of_a_lost_block() {
    let renamed = AMBIENT
        .replace("\"eks\"", "\"new\"")
        .replace(".eks]", ".new]");
    let moved = "moved {\nfrom = aws_eks_cluster.eks\nto = aws_eks_cluster.new\n}";
    let cut = renamed.replace("depends_on = [aws_eks_cluster.new]", "");
    let after = |r#type: &str| {
        let app = APP.replace("{}", &format!("{{ depends_on = [{type}.base] }}"));
        format!("resource \"{type}\" \"base\" {{}}\n{app}")
    };
    for (before, now, passes) in [
        (AMBIENT, format!("{renamed}{moved}"), true),
        (AMBIENT, format!("{cut}{moved}"), false),
        (AMBIENT, renamed, false),
        (&after("kubernetes_manifest"), APP.to_owned(), true),
        (&after("aws_instance"), APP.to_owned(), false),
    ] {
        let case = Case::new(before, "").edited(&now, "");
        let checked = claim(&case).check(&ClusterEvidence::default());
        assert_eq!(checked.is_ok(), passes, "{before}\n{now}");
    }
}
