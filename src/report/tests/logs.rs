//! The text for people: plain, in a GitLab job, and on a terminal.

use insta::assert_snapshot;
use proptest::prelude::*;

use super::*;
use crate::model::seeded;
use crate::report::board::Size;
use crate::report::progress::Progress;
use crate::report::text::Palette;

#[test]
fn a_plain_log_throttles_progress_and_keeps_results_on_stdout() {
    let run = Run::new(false, &[]).play(failed_up());
    assert_snapshot!(format!(
        "{}=== stdout{}",
        run.stderr.text(),
        run.stdout.text()
    ));
}

#[test]
fn each_stage_is_a_section_that_ends_before_the_error() {
    let mut events = failed_up();
    events.remove(events.len() - 2);
    let log = Run::new(false, GITLAB).play(events).stderr.text();
    let markers: Vec<_> = log
        .split("\x1b[0Ksection_")
        .skip(1)
        .map(|rest| rest.split_once("\r\x1b[0K").unwrap().0)
        .collect();
    assert_eq!(
        markers,
        [
            "start:0:stage_1[collapsed=true]",
            "end:45:stage_1",
            "start:45:stage_2[collapsed=true]",
            "end:206:stage_2"
        ]
    );
    assert!(log.rfind("section_end").unwrap() < log.find("error: stage").unwrap());
}

#[test]
fn a_noisy_hour_stays_far_under_gitlabs_limit_and_keeps_its_ending() {
    let run = Run::new(false, GITLAB);
    let action = Action::Create;
    let addresses: Vec<_> = (0..500)
        .map(|n| address(&format!("module.platform.aws_instance.node[{n}]")))
        .collect();
    let attributes = "      + attribute = (known after apply)\n".repeat(60);
    let diff = addresses
        .iter()
        .map(|each| format!("  # {each} will be created\n{attributes}"));
    run.at(
        0,
        &Event::StageStarted {
            stage: "apps".into(),
        },
    );
    run.at(
        0,
        &Event::DiffRendered {
            diff: diff.collect(),
        },
    );
    for address in &addresses {
        run.at(
            0,
            &Event::ResourceStarted {
                address: address.clone(),
                action,
            },
        );
    }
    for seconds in (10..=3600).step_by(10) {
        for address in &addresses {
            run.at(
                seconds,
                &Event::ResourceProgressed {
                    address: address.clone(),
                    action,
                    seconds,
                },
            );
        }
        run.at(
            seconds,
            &Event::OutputReceived {
                source: "hook".into(),
                line: "x".repeat(9000),
            },
        );
        run.at(
            seconds,
            &Event::Warned {
                message: "y".repeat(2000),
            },
        );
    }
    let mut problem = failure().notes(vec!["z".repeat(1000); 500]);
    problem.diagnostics = vec![problem.diagnostics[0].clone(); 5000];
    let summary = ending(
        Command::Up,
        vec![stage("apps", Outcome::Failed, 0, 3600.0)],
        Some(problem),
    );
    run.at(3600, &Event::RunFinished { summary });

    let log = run.stdout.text() + &run.stderr.text();
    assert!(log.len() < 1_000_000, "{} bytes", log.len());
    for kept in [
        "node[499] will be created",
        "leaving out the details of some plans",
        "still creating module.platform.aws_instance.node[0] (1h00m)",
        "up failed in 1h00m",
        "context deadline exceeded",
    ] {
        assert!(log.contains(kept), "{kept}");
    }
    assert!(log.ends_with("stagectl up --env prod\n"));
}

#[test]
fn a_problem_points_into_the_users_file() {
    let problem = Problem::usage("unknown key `naem` in [[stage]]")
        .hint("did you mean `name`?")
        .at(Snippet {
            file: "/infra/stages.toml".into(),
            source: "# é\n[[stage]]\nnaem = 'a'\n".into(),
            span: 15..19,
        });
    assert_snapshot!(problem::render(&problem, &cleaner(), Palette::default()));
}

#[test]
fn a_diff_is_coloured_by_line_unless_colour_is_off() {
    let diff = "  # a.b must be replaced\n-/+ resource {\n  + a\n  ~ b\n  - c\n    d\n";
    let paint = |variables| {
        let palette = Stream::new(true, io::sink(), &environment(variables)).palette;
        diff::paint(diff, palette)
    };
    assert_snapshot!(paint(&[]).replace('\x1b', "␛"));
    assert_eq!(paint(&[("NO_COLOR", "1")]), format!("\n{diff}\n"));
    assert_eq!(paint(&[("TERM", "dumb")]), format!("\n{diff}\n"));
}

fn busy() -> Progress {
    let mut progress = Progress::default();
    let mut record =
        |second, event| progress.record(&event, &cleaner(), Duration::from_secs(second));
    record(
        0,
        started(
            Command::Up,
            &["network", "cluster", "in-cluster", "monitoring"],
        ),
    );
    record(
        9,
        Event::StageFinished {
            summary: stage("network", Outcome::Succeeded, 1, 9.0),
        },
    );
    record(
        9,
        Event::StageStarted {
            stage: "cluster".into(),
        },
    );
    record(
        9,
        Event::StepStarted {
            step: 2,
            of: 3,
            purpose: String::new(),
        },
    );
    let reason = "401: the API server refuses the token of data.aws_eks_cluster_auth.this; \
                  access may still be spreading";
    record(
        70,
        Event::GateWaited {
            provider: helm(),
            reason: reason.into(),
            seconds: 20,
        },
    );
    for n in 0..12 {
        let text = format!(
            "module.eks.module.node_group[\"汉字\"].aws_eks_node_group.with_a_long_name[{n}]"
        );
        record(
            10 + n,
            Event::ResourceStarted {
                address: address(&text),
                action: Action::Create,
            },
        );
    }
    progress
}

fn board(rows: usize, columns: usize, coloured: bool) -> String {
    board::draw(
        &busy(),
        Duration::from_secs(75),
        Size { rows, columns },
        Palette {
            coloured,
            columns: None,
        },
    )
}

#[test]
fn the_board_shows_stages_gates_and_resources() {
    assert_snapshot!(format!(
        "{}\n{}",
        board(24, 80, false),
        board(10, 40, false)
    ));
}

#[test]
fn the_board_counts_a_replacement_once_and_only_when_it_is_done() {
    let mut progress = Progress::default();
    let mut board_after = |event| {
        progress.record(&event, &cleaner(), Duration::ZERO);
        let size = Size {
            rows: 24,
            columns: 80,
        };
        board::draw(&progress, Duration::ZERO, size, Palette::default())
    };
    let start = |activity| Event::ActivityStarted { activity };
    let finish = |text, action| Event::ResourceFinished {
        address: address(text),
        action,
        seconds: 0,
    };
    let changes = vec![
        change("a.replaced", Action::Replace),
        change("a.updated", Action::Update),
        change("a.moved", Action::Move),
        change("data.a.read", Action::Read),
    ];
    board_after(Event::PlanMade { changes });
    for (event, ending) in [
        (start(Activity::Applying), "applying, 0 of 2 done"),
        (finish("data.a.read", Action::Read), "0 of 2 done"),
        (finish("a.replaced", Action::Delete), "0 of 2 done"),
        (finish("a.updated", Action::Update), "1 of 2 done"),
        (finish("a.replaced", Action::Create), "2 of 2 done"),
        (start(Activity::Planning), "planning"),
        (start(Activity::Applying), "applying"),
    ] {
        let board = board_after(event);
        assert!(board.ends_with(ending), "{board}");
    }
}

#[test]
fn a_problem_is_wrapped_at_a_terminal_but_its_command_is_not() {
    let problem = Problem::failed("the state could not be saved, since the backend refuses it")
        .note("the changes of this step are only in a local file")
        .hint("once the backend works again, save it: terraform -chdir=/infra state push errored.tfstate");
    let palette = Palette {
        coloured: false,
        columns: Some(40),
    };
    let lines = [
        "error: the state could not be saved,",
        "       since the backend refuses it",
        "note: the changes of this step are only",
        "      in a local file",
        "hint: once the backend works again,",
        "      save it:",
        "      terraform -chdir=/infra state push errored.tfstate",
    ];
    let shown = problem::render(&problem, &cleaner(), palette);
    assert_eq!(Vec::from_iter(shown.lines()), lines);
}

#[test]
fn the_board_fits_any_terminal() {
    for columns in 2..100 {
        let board = board(8, columns, true);
        assert!(board.lines().count() < 8);
        assert!(
            board
                .lines()
                .all(|line| console::measure_text_width(line) < columns),
            "{board}"
        );
    }
}

#[test]
fn a_closed_stream_neither_panics_nor_costs_the_report() {
    let run = Run::new(true, &[]);
    let closed = || Stream::new(false, io::pipe().unwrap().1, &environment(&[]));
    run.reporter.parts.borrow_mut().streams = Streams {
        out: closed(),
        err: closed(),
    };
    let run = run.play(failed_up());
    assert!(run.file("new/report.json").contains("\"failed\""));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_span_of_any_text_can_be_shown(
        source in "[a é汉\t\n\r\x1b\\[m\u{301}]{0,20}",
        start in 0..40_usize,
        end in 0..40_usize,
    ) {
        let snippet = Snippet { file: "a.tf".into(), source: source.into(), span: start..end };
        let bad = Problem::usage("bad").at(snippet);
        let shown = problem::render(&bad, &cleaner(), Palette::default());
        prop_assert!(shown.starts_with("error: bad") && !shown.contains(['\x1b', '\r']));
    }
}
