//! Tells from a module's text whether it only reads its own folder.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::files::is_code;

/// A mention of `path.module`, with the call around it if that only reads files, or with the name of
/// the template that follows it.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let reader = r"templatefile|file(?:set|exists|md5|(?:base64)?(?:sha\d+)?)";
    let template = r#"\}/[\w./-]+\.(?:tpl|tftpl|tmpl)""#;
    let pattern =
        format!(r#"(\b(?:{reader})\(\s*(?:"\$\{{\s*)?)?\bpath\s*\.\s*module\b({template})?"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Whether the module in this folder may hand its path to a resource, a command or its caller. Only
/// then can files be written there, or the path get into the state.
pub fn passes_path_on(module: &Path) -> bool {
    let Ok(entries) = fs::read_dir(module) else {
        return true;
    };
    let files = entries.flatten().map(|entry| entry.path());
    files.filter(|file| is_code(file)).any(|file| {
        fs::read(file).map_or(true, |code| {
            is_passed_on_in(&String::from_utf8_lossy(&code))
        })
    })
}

fn is_passed_on_in(code: &str) -> bool {
    let mut mentions = MENTION.captures_iter(code);
    mentions.any(|mention| mention.get(1).is_none() && mention.get(2).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_passed_on_unless_it_goes_straight_to_a_function_that_reads() {
        for (code, expected) in [
            ("a = path.root", false),
            (r#"a = file("${path.module}/a")"#, false),
            ("a = templatefile(\n\"${path.module}/a\", {})", false),
            (r#"a = filebase64sha256("${path.module}/a")"#, false),
            (r#"a = fileset(path.module, "*")"#, false),
            (r#"filename = "${path.module}/a""#, true),
            ("a = abspath(path.module)", true),
            (
                r#"a = coalesce(var.a, "${path.module}/../user_data.tpl")"#,
                false,
            ),
            (
                r#"a = templatefile("${path.module}/a", {b = path.module})"#,
                true,
            ),
        ] {
            assert_eq!(is_passed_on_in(code), expected, "{code}");
        }
    }
}
