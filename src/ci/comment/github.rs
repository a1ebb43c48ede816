//! A GitHub job's pull request, and the API for issue comments.

use http::Method;
use serde_json::{Value, json};

use super::api::{Failure, VendorApi};
use super::{MergeRequest, Origin, VendorSettings, malformed, required};
use crate::ci::job::variable;
use crate::model::Environment;
use crate::model::problem::{Problem, Result};

pub const SETTINGS: VendorSettings = VendorSettings {
    noun: "pull request",
    api_variable: "GITHUB_API_URL",
    token_variable: "GITHUB_TOKEN",
    token_hint: "GITHUB_TOKEN must be valid, and the job needs the permission \
                 `pull-requests: write`",
    most_bytes: 65_536,
    order: "",
    update: Method::PATCH,
    author: "/user/login",
};

pub fn pull_request(environment: &Environment) -> Result<Option<MergeRequest>> {
    let value = |name| variable(environment, name);
    let Some(file) = value("GITHUB_EVENT_PATH") else {
        return Ok(None);
    };
    let event = std::fs::read(file).and_then(|bytes| Ok(serde_json::from_slice::<Value>(&bytes)?));
    let event = event.map_err(|error| {
        Problem::usage(format!("cannot read the event in {file}: {error}")).hint(
            "GITHUB_EVENT_PATH names it; mount it if stagectl runs in a container of your own",
        )
    })?;
    let request = &event["pull_request"];
    let Some(number) = request["number"].as_u64() else {
        return Ok(None);
    };
    let repository = required(environment, "GITHUB_REPOSITORY")?;
    let is_name = |name: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        name.chars().all(is_plain) && !name.trim_matches('.').is_empty()
    };
    if !repository
        .split_once('/')
        .is_some_and(|(owner, name)| is_name(owner) && is_name(name))
    {
        return Err(malformed("GITHUB_REPOSITORY", "OWNER/NAME"));
    }
    let head = &request["head"];
    let run = value("GITHUB_SERVER_URL").zip(value("GITHUB_RUN_ID"));
    Ok(Some(MergeRequest {
        origin: Origin {
            branch: head["ref"].as_str().map(str::to_owned),
            commit: head["sha"].as_str().map(str::to_owned),
            pipeline: run.map(|(server, id)| format!("{server}/{repository}/actions/runs/{id}")),
        },
        name: format!("pull request #{number}"),
        comments: format!("/repos/{repository}/issues/{number}/comments"),
        comment: format!("/repos/{repository}/issues/comments"),
        // Dependabot's runs get a fork's permissions.
        is_from_fork_or_bot: head["repo"]["full_name"] != repository
            || value("GITHUB_ACTOR") == Some("dependabot[bot]"),
    }))
}

/// Returns the token's user. This uses GraphQL, since `/user` refuses the token of a workflow or of
/// an app.
pub async fn own_identity(api: &VendorApi) -> Result<Value, Failure> {
    // GitHub Enterprise Server has `/api/v3` and `/api/graphql`.
    let path = format!("{}/graphql", api.path("").trim_end_matches("/v3"));
    let query = json!({"query": "query { viewer { login } }"});
    let answer = api.send(Method::POST, &path, Some(&query)).await?;
    Ok(answer.body["data"]["viewer"]["login"].clone())
}
