//! Validates one wait of a stage.

use std::ops::Range;

use super::checks::{number, optional_text, or_minutes, text};
use super::values::At;
use super::{ConfigError, Source, Wait, WaitCondition, file};

pub fn wait(
    source: &Source,
    At { value: file, span }: At<file::Wait>,
) -> Result<Wait, ConfigError> {
    let condition = condition(source, &file, &span)?;
    let object = file.object.is_some();
    let nodes = file.nodes.is_some();
    let http = file.http.is_some();
    let companions = [
        ("namespace", span_of(&file.namespace), object, "`object`"),
        ("condition", span_of(&file.condition), object, "`object`"),
        ("selector", span_of(&file.selector), nodes, "`nodes`"),
        ("status", span_of(&file.status), http, "`http`"),
        ("insecure", span_of(&file.insecure), http, "`http`"),
        (
            "provider",
            span_of(&file.provider),
            object || nodes,
            "`object` or `nodes`",
        ),
    ];
    for (key, span, applies, kind) in companions {
        if !applies && let Some(span) = span {
            return Err(source.error(span, format!("`{key}` goes only with {kind}")));
        }
    }
    Ok(Wait {
        condition,
        provider: optional_text(source, file.provider.as_ref())?,
        timeout: or_minutes(file.timeout, 5),
        at: source.snippet(span),
    })
}

fn span_of<T>(at: &Option<At<T>>) -> Option<Range<usize>> {
    at.as_ref().map(|at| at.span.clone())
}

fn condition(
    source: &Source,
    file: &file::Wait,
    span: &Range<usize>,
) -> Result<WaitCondition, ConfigError> {
    Ok(
        match (
            &file.object,
            &file.nodes,
            &file.http,
            &file.tcp,
            &file.command,
        ) {
            (Some(object), None, None, None, None) => WaitCondition::Object {
                object: shaped(source, object, "KIND/NAME, as in deployment/web", is_object)?,
                namespace: optional_text(source, file.namespace.as_ref())?,
                condition: optional_text(source, file.condition.as_ref())?,
            },
            (None, Some(count), None, None, None) => WaitCondition::Nodes {
                count: number(source, "nodes", count, 1..=100_000)?,
                selector: optional_text(source, file.selector.as_ref())?,
            },
            (None, None, Some(url), None, None) => {
                let status = file.status.as_ref();
                WaitCondition::Http {
                    url: shaped(
                        source,
                        url,
                        "a URL that starts with http:// or https://",
                        is_url,
                    )?,
                    status: status
                        .map(|at| number(source, "status", at, 100..=599))
                        .transpose()?,
                    insecure: file.insecure.as_ref().is_some_and(|at| at.value),
                }
            }
            (None, None, None, Some(address), None) => WaitCondition::Tcp {
                address: shaped(source, address, "HOST:PORT", is_host_and_port)?,
            },
            (None, None, None, None, Some(command)) => WaitCondition::Command {
                arguments: command.0.clone(),
            },
            _ => {
                let message =
                    "a wait takes exactly one of `object`, `nodes`, `http`, `tcp` and `command`";
                let error = source.error(span.clone(), message);
                return Err(error.hint("open a [[stage.wait]] for each thing to wait for"));
            }
        },
    )
}

/// Checks that the text has the form that `shape` describes. Text with `${output.NAME}` in it
/// passes, since the output is not known yet.
fn shaped(
    source: &Source,
    at: &At<String>,
    shape: &str,
    fits: fn(&str) -> bool,
) -> Result<String, ConfigError> {
    let text = text(source, at)?;
    let fail = |message| Err(source.error(at.span.clone(), message));
    let is_output = |rest: &str| rest.starts_with("output.") && rest.contains('}');
    if !text.split("${").skip(1).all(is_output) {
        return fail("only `${output.NAME}` can be filled in here".to_owned());
    }
    if !text.contains("${") && !fits(&text) {
        return fail(format!("`{text}` is not {shape}"));
    }
    Ok(text)
}

fn is_object(text: &str) -> bool {
    let parts: Vec<_> = text.split('/').collect();
    matches!(parts[..], [kind, name] if !kind.is_empty() && !name.is_empty())
}

fn is_url(text: &str) -> bool {
    text.parse::<http::Uri>()
        .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
}

fn is_host_and_port(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port > 0)
    })
}
