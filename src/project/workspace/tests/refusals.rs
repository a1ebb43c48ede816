//! Tests of configurations that cannot be loaded, and of what their errors say.

use proptest::prelude::*;

use super::{load_folder, try_load};
use crate::model::problem::{Problem, ProblemKind};
use crate::model::seeded;
use crate::project::workspace::syntax::{self, MAX_NESTING};
use crate::project::workspace::{ProjectionContext, Wanted};

#[track_caller]
fn refusal(files: &[(&str, &str)]) -> Problem {
    let error = try_load(files, false).map(drop).unwrap_err();
    assert!(!error.needs_init());
    let problem = Problem::from(error);
    assert_eq!(problem.kind, ProblemKind::Usage);
    assert!(!problem.hints.is_empty());
    problem
}

#[test]
fn a_broken_file_is_refused_at_its_place() {
    let cases = [
        (
            "locals {\n  a = é ¤\n}",
            "main.tf:2: expected a new line",
            "¤",
        ),
        ("locals {\n  a = \"b\n}", "string is never closed", "\""),
        ("locals {\n  a = <<X\n}", "string is never closed", "\n"),
        (
            "\nlocals {\n  a = 1\n",
            "main.tf:2: this block is never",
            "l",
        ),
        ("locals {\n  a = 1\n  a = 2\n}", "`a` is set twice", "a"),
        ("locals { a = \"%{if b}\" }", "do not pair", "\""),
        ("locals { a = \"C:\\dir\" }", "an escape", "\\"),
        ("<<<<<<< HEAD\n", "an argument or a block", "<"),
        ("region = \"a\"", "outside any block", "region"),
        ("data \"a\" {}", "a type and a name", "data \"a\""),
        (
            "data a b {}\ndata a b {}",
            "declared at main.tf:1",
            "data a b",
        ),
        ("module m {}", "has no `source`", "module m"),
        (
            "module m { source = \"./m\" }",
            "cannot read `./m`",
            "module m",
        ),
        ("moved { from = a.b }", "an address in `to`", "moved"),
        (
            "data a b { c = local.d }\nlocals { d = data.a.b }\ndata a e { c = local.d }",
            "in a cycle: data.a.b, local.d",
            "data a b",
        ),
    ];
    for (text, title, marked) in cases {
        let problem = refusal(&[("main.tf", text)]);
        assert!(problem.title.contains(title), "{}", problem.title);
        let snippet = problem.snippet.unwrap();
        assert_eq!(&snippet.source[snippet.span], marked, "{text}");
    }
    for text in [
        "{\n\"locals\": {,}}",
        "{\n\"locals\": 1}",
        "{\"locals\":\n{\"a\": \"${\"}}",
    ] {
        let title = refusal(&[("main.tf.json", text)]).title;
        assert!(title.contains("main.tf.json:2"), "{title}");
    }
}

#[test]
fn a_folder_without_readable_configuration_is_refused() {
    let title = refusal(&[("main.tofu", ""), ("a.tfvars", "")]).title;
    assert!(title.contains("holds no Terraform configuration"));
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("main.tf"), b"\xff\xfe#\0").unwrap();
    let error = load_folder(dir.path(), false).unwrap_err();
    assert_eq!(error.to_string(), "main.tf is saved as UTF-16");
}

#[test]
fn init_is_needed_exactly_when_the_installed_module_is_not_the_one_called() {
    let registry = "registry.terraform.io/org/eks/aws";
    let github = "git::https://github.com/org/eks.git//a?ref=v1";
    let cases = [
        ("org/eks/aws", "20.8.1", registry, false),
        ("org/eks/aws", "~> 20.0", registry, false),
        ("org/eks/aws", ">= 19, < 21.0, != 20.8.0", registry, false),
        ("org/eks/aws", "~> 20.7.0", registry, true),
        ("org/eks/aws", ">= 21", registry, true),
        ("org/vpc/aws", "20.8.1", registry, true),
        ("org/eks/aws//a", "20.8.1", registry, true),
        ("github.com/org/eks//a?ref=v1", "", github, false),
        ("github.com/org/eks//a?ref=v2", "", github, true),
        (
            "git@host:org/eks.git",
            "",
            "git::ssh://git@host/org/eks.git",
            false,
        ),
    ];
    for (source, version, recorded, needs_init) in cases {
        let main = format!("module m {{\nsource = {source:?}\nversion = {version:?}\n}}");
        let record = serde_json::json!({"Modules": [
            {"Key": "m", "Source": recorded, "Version": "20.8.1", "Dir": ".terraform/modules/m"},
        ]});
        let files = [
            ("main.tf", main.as_str()),
            (".terraform/modules/modules.json", &record.to_string()),
            (".terraform/modules/m/main.tf", ""),
        ];
        let error = try_load(&files, false).err().map(|e| e.needs_init());
        assert_eq!(error, needs_init.then_some(true), "{source} {version}");
    }
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_beyond() {
    let forms = [
        ("[", "]"),
        ("(", ")"),
        ("{a = ", "}"),
        ("f(", ")"),
        ("\"a${", "}\""),
        ("!", ""),
        ("a ? b : ", ""),
        ("a[", "]"),
        ("[for a in b : 1 + ", "].a"),
    ];
    let context = ProjectionContext {
        root: "/".into(),
        workspace_name: "default".into(),
    };
    for (open, close) in forms {
        let nested = |depth| {
            let value = format!("{}1{}", open.repeat(depth), close.repeat(depth));
            format!("output o {{ value = {value} }}\ndata a b {{ count = {value} }}")
        };
        let workspace = try_load(&[("main.tf", &nested(MAX_NESTING - 1))], false).unwrap();
        let wanted = [Wanted::Output("o".into())];
        let projection = workspace.project(&wanted, &Default::default(), &context);
        assert!(projection.files.contains_key("main.tf"));
        let title = refusal(&[("main.tf", &nested(50_000))]).title;
        assert!(title.contains("limit of 100 levels"), "{open}: {title}");
    }
    let directives = format!("locals {{ a = \"{}\" }}", "%{if a}".repeat(50_000));
    let json = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let blocks = "a {\n".repeat(50_000);
    for file in [
        ("a.tf", &*directives),
        ("a.tf.json", &json),
        ("a.tf", &blocks),
    ] {
        assert!(refusal(&[file]).title.contains("limit of 100 levels"));
    }
}

#[test]
fn a_huge_file_and_endless_module_calls_are_refused() {
    let title = refusal(&[("main.tf", &" ".repeat((16 << 20) + 1))]).title;
    assert_eq!(title, "main.tf is larger than the limit of 16 MiB");

    let twice =
        |to: &str| format!("module a {{ source = {to:?} }}\nmodule b {{ source = {to:?} }}");
    let title = refusal(&[("main.tf", &twice("./"))]).title;
    assert!(title.contains("limit of 64 levels of modules"), "{title}");

    let levels = (0..20).map(|n| (format!("{n}/main.tf"), twice(&format!("../{}", n + 1))));
    let ends = [
        ("main.tf".into(), twice("./0")),
        ("20/main.tf".into(), String::new()),
    ];
    let files: Vec<(String, String)> = levels.chain(ends).collect();
    let files: Vec<(&str, &str)> = files.iter().map(|(a, b)| (&**a, &**b)).collect();
    assert!(
        refusal(&files)
            .title
            .contains("limit of 50000 module calls")
    );
}

#[test]
fn a_damaged_file_is_parsed_or_refused_within_its_text() {
    let files = [
        (
            "a.tf",
            include_str!("../../../../tests/fixtures/graph/syntax/main.tf"),
        ),
        (
            "a.tf.json",
            include_str!("../../../../tests/fixtures/graph/files/generated.tf.json"),
        ),
    ];
    let damage = r#"(é|\PC|\n|\\u|<<-?|[$%]\{~?|%\{endif\}|/\*|["{}\[\]().]){0,3}"#;
    let edits = prop::collection::vec((0..2500usize, 0..20usize, damage), 1..4);
    proptest!(seeded(), |(edits in edits)| {
        for (name, text) in files {
            let mut text = text.to_owned();
            for (at, length, insertion) in &edits {
                let range = text.floor_char_boundary(*at)..text.floor_char_boundary(at + length);
                text.replace_range(range, insertion);
            }
            if let Err(error) = syntax::parse(name.into(), &text) {
                let snippet = Problem::from(error).snippet.unwrap();
                prop_assert!(text.get(snippet.span).is_some());
            }
        }
    });
}
