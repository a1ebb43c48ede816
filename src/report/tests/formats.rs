//! Tests the output for programs, and that no format shows a secret or a control code.

use insta::assert_snapshot;
use serde_json::Value;

use super::*;

fn all_output(text: &str, json: bool, variables: &[(&str, &str)]) -> String {
    let run = Run::new(json, variables).play(saying_everywhere(text));
    let files = ["new/report.json", "summary.md", "outputs.env"].map(|name| run.file(name));
    run.stdout.text() + &run.stderr.text() + &files.concat()
}

#[test]
fn no_format_shows_a_secret() {
    for text in [SECRET.to_owned(), SECRET.replace("ret", "r\x1b[1met")] {
        for (json, variables) in [(false, GITLAB), (true, &[])] {
            let output = all_output(&text, json, variables);
            assert!(output.contains("(masked)"));
            assert!(
                !output.contains("s3c") && !output.contains("token"),
                "{output}"
            );
        }
    }
}

#[test]
fn foreign_text_cannot_steer_a_terminal_or_forge_a_section() {
    let text = "a\x1b[2J\x1b]0;title\x07\u{9b}1m\u{202e}\n\x1b[0Ksection_end:1:stage_1\r\x1b[0Kb";
    let is_steering = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!all_output(text, true, &[]).contains(is_steering));
    let own_markers = all_output(text, false, GITLAB).matches(is_steering).count();
    assert_eq!(
        own_markers,
        all_output("a", false, GITLAB).matches(is_steering).count()
    );
}

#[test]
fn json_puts_only_versioned_events_on_stdout() {
    let run = Run::new(true, GITLAB).play(failed_up());
    let stdout = run.stdout.text();
    let events: Vec<Value> = stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(events.len(), failed_up().len());
    assert!(events.iter().all(|event| event["format_version"] == 1));
    assert_eq!(
        events[1],
        json!({
            "format_version": 1,
            "time": "1970-01-01T00:00:00Z",
            "type": "stage_started",
            "stage": "network",
        })
    );
    assert!(run.stderr.text().contains("aws_vpc.main will be created"));
}

#[test]
fn a_failed_run_has_a_report_and_a_summary() {
    let run = Run::new(false, &[]).play(failed_up());
    assert_eq!(run.reporter.files_written(), Ok(()));
    assert_snapshot!(run.file("new/report.json") + &run.file("summary.md"));
}

#[test]
fn the_summary_of_a_plan_lists_changes_and_shows_names_as_code() {
    let name = "`a` | @all <b>\n/merge";
    let changes = vec![
        change("a.new", Action::Create),
        change("z.old[\"```\"]", Action::Delete),
    ];
    let stages = vec![
        stage(name, Outcome::Succeeded, 1, 2.0),
        stage("apps", Outcome::Deferred, 0, 0.0),
    ];
    let run = Run::new(false, &[]).play(vec![
        (0, started(Command::Plan, &[name, "apps"])),
        (1, Event::PlanMade { changes }),
        (
            2,
            Event::ResourcesDeferred {
                resources: vec!["helm_release.web".into()],
                reason: "no cluster yet".into(),
                expected: Vec::new(),
            },
        ),
        (
            2,
            Event::RunFinished {
                summary: ending(Command::Plan, stages, None),
            },
        ),
    ]);
    assert_snapshot!(run.file("summary.md"));
}

fn dotenv_of(outputs: Value) -> (String, String) {
    let summary = RunSummary {
        outputs: serde_json::from_value(outputs).unwrap(),
        ..ending(Command::Up, Vec::new(), None)
    };
    let run = Run::new(false, &[]).play(vec![(0, Event::RunFinished { summary })]);
    (run.file("outputs.env"), run.stderr.text())
}

#[test]
fn dotenv_holds_only_outputs_that_arrive_unchanged() {
    let (file, warnings) = dotenv_of(json!({
        "a-b": "x=y z", "a_b": "twin", "path": ["a", 1], "unset": null, "é": "a",
        "lines": "a\nPATH=/tmp", "padded": " a", "expands": "$CI_JOB_TOKEN",
        "large": "x".repeat(5000),
    }));
    assert_snapshot!(file + &warnings);
}

#[test]
fn dotenv_stops_at_twenty_variables() {
    let (file, warnings) = dotenv_of((10..31).map(|n| (format!("n{n}"), n)).collect());
    assert_eq!(file.lines().count(), 20);
    assert!(warnings.contains("`n30`"));
}

#[test]
fn a_file_that_cannot_be_written_is_reported_and_spares_the_others() {
    let run = Run::new(false, &[]);
    std::fs::write(run.folder.path().join("new"), "").unwrap();
    std::os::unix::fs::symlink("linked.md", run.folder.path().join("summary.md")).unwrap();
    let run = run.play(failed_up());
    assert!(
        run.reporter
            .files_written()
            .unwrap_err()
            .title
            .contains("new/report.json")
    );
    assert!(run.file("linked.md").starts_with("### stagectl up"));
}
