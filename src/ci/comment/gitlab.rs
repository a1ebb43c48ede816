//! A GitLab job's merge request, and the Notes API.

use http::Method;
use serde_json::Value;

use super::api::{Failure, VendorApi};
use super::{MergeRequest, Origin, VendorSettings, malformed, required};
use crate::ci::job::variable;
use crate::model::Environment;
use crate::model::problem::Result;

pub const SETTINGS: VendorSettings = VendorSettings {
    noun: "merge request",
    api_variable: "CI_API_V4_URL",
    token_variable: "GITLAB_TOKEN",
    token_hint: "GITLAB_TOKEN must be an access token with the scope `api` and at least the \
                 Reporter role; the job's own token cannot comment",
    most_bytes: 1_000_000,
    order: "order_by=created_at&sort=asc&",
    update: Method::PUT,
    author: "/author/id",
};

pub fn merge_request(environment: &Environment) -> Result<Option<MergeRequest>> {
    let text = |name| variable(environment, name).map(str::to_owned);
    if text("CI_MERGE_REQUEST_IID").is_none() {
        return Ok(None);
    }
    let number = |name| -> Result<u64> {
        required(environment, name)?
            .parse()
            .map_err(|_| malformed(name, "a number"))
    };
    // A fork's pipeline runs in the fork, and the merge request lies in the other project.
    let project = match text("CI_MERGE_REQUEST_PROJECT_ID") {
        Some(_) => number("CI_MERGE_REQUEST_PROJECT_ID")?,
        None => number("CI_PROJECT_ID")?,
    };
    let iid = number("CI_MERGE_REQUEST_IID")?;
    let notes = format!("/projects/{project}/merge_requests/{iid}/notes");
    Ok(Some(MergeRequest {
        origin: Origin {
            branch: text("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME"),
            // In a merged results pipeline, `CI_COMMIT_SHA` is a trial merge. The first variable
            // then has the branch's own commit.
            commit: text("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA").or(text("CI_COMMIT_SHA")),
            pipeline: text("CI_PIPELINE_URL"),
        },
        name: format!("merge request !{iid}"),
        comments: notes.clone(),
        comment: notes,
        is_from_fork_or_bot: text("CI_MERGE_REQUEST_SOURCE_PROJECT_ID")
            .is_some_and(|source| source != project.to_string()),
    }))
}

pub async fn own_identity(api: &VendorApi) -> Result<Value, Failure> {
    let user = api.send(Method::GET, &api.path("/user"), None).await?;
    Ok(user.body["id"].clone())
}
