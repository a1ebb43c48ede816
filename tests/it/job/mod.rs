//! What stagectl does inside a job of GitLab or GitHub Actions.

mod comment;
mod log;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::rig::Workspace;

/// Text that tries to inject markup and runner commands. Each attempt holds the word `evil`.
const HOSTILE: &str = "a`b``` </details><img src=evil> @evil #1 [evil](//evil.test) | ##[error]evil\n\
                       ```\n````\n/close evil\n</details>\n>>>\n@evil\n::error::evil\n \
                       ::add-mask::evil\r\x1b[0Ksection_end:1:evil\r\x1b[0K\r::warning::evil";

/// All of this is allowed in the name of a git branch.
const BRANCH: &str = "`@evil`</summary><b>evil</b>$(evil)#1!2|**evil**";

/// A workspace that has the hostile text as a resource's key, a value and an output, and in what a
/// provisioner and a hook print.
fn hostile_workspace() -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("hostile.txt", HOSTILE);
    workspace.write(
        "main.tf",
        r#"
        resource "terraform_data" "keyed" {
          for_each = toset([file("hostile.txt")])
          input    = each.key
          provisioner "local-exec" { command = "cat hostile.txt" }
        }
        output "text" { value = file("hostile.txt") }
        "#,
    );
    workspace.write(
        "stages.toml",
        "[env.dev]\n[ci]\nlocal_state = true\n[[stage]]\nname = 'all'\nafter_up = [['cat', 'hostile.txt']]\n",
    );
    workspace
}

/// Asserts that a CommonMark parser finds `evil` only in code, where mentions and references have
/// no effect.
#[track_caller]
fn assert_stays_text(markdown: &str) {
    let mut is_code = false;
    let mut code = String::new();
    let mut depth = 0;
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_code = true,
            Event::End(TagEnd::CodeBlock) => is_code = false,
            Event::Code(text) => code += &text,
            Event::Text(text) if is_code => code += &text,
            other => {
                if let Event::Html(html) = &other {
                    depth += html.matches("<details").count();
                    depth -= html.matches("</details>").count();
                }
                let shown = format!("{other:?}");
                assert!(!shown.contains("evil"), "{shown} in\n{markdown}");
            }
        }
    }
    assert!(code.contains("evil"), "{markdown}");
    assert_eq!(depth, 0, "{markdown}");
    // GitLab's quick actions start with a slash at the start of a line, so no line may, even in
    // code.
    let markdown = markdown.replace('\r', "");
    assert!(!markdown.lines().any(|line| line.starts_with('/')));
}
