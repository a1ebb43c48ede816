//! Keeps one comment on the job's merge or pull request up to date.

mod api;
mod github;
mod gitlab;

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::api::{Failure, VendorApi};
use super::job::{Job, Vendor, variable};
use crate::model::problem::{Problem, Result};
use crate::model::secrets::Secrets;
use crate::model::{Environment, hex};

const ATTEMPTS: u32 = 3;
const LONGEST_DELAY: Duration = Duration::from_mins(1);
const MOST_PAGES: usize = 100;

/// The code that was planned. Anyone can choose a branch's name, so it is not trusted.
#[derive(Default)]
pub struct Origin {
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// The page with the jobs' logs.
    pub pipeline: Option<String>,
}

/// A merge or pull request. Its paths are relative to the API's address.
struct MergeRequest {
    origin: Origin,
    /// The name for messages, such as `merge request !7`.
    name: String,
    /// The path that lists the comments, and takes a new one.
    comments: String,
    /// The path of one comment, without the ID at its end.
    comment: String,
    /// Whether a fork or a bot made the request. Its token is then expected to be read-only.
    is_from_fork_or_bot: bool,
}

/// How one vendor's comments differ from the other's.
struct VendorSettings {
    noun: &'static str,
    api_variable: &'static str,
    token_variable: &'static str,
    token_hint: &'static str,
    /// The size limit of a comment. The vendors count characters, so counting bytes is safe.
    most_bytes: usize,
    /// The query parameters that put the oldest comment first.
    order: &'static str,
    update: Method,
    /// The JSON pointer to a comment's author, which is compared with the result of `own_identity`.
    author: &'static str,
}

pub enum Destination {
    Thread(Box<Thread>),
    /// No comment can be posted, for this reason.
    Nowhere(String),
}

pub enum Posted {
    Created,
    Updated,
    /// No comment was posted, for this reason.
    Skipped(String),
}

/// The comments of the job's merge request.
pub struct Thread {
    job: Job,
    settings: VendorSettings,
    request: MergeRequest,
    api: VendorApi,
    /// The invisible first line by which stagectl finds its own comment.
    marker: String,
}

/// Finds where this job can comment. Pipelines with different `id`s get different comments.
pub fn destination(environment: &Environment, id: &str, secrets: &Secrets) -> Result<Destination> {
    let Some(job) = Job::of(environment) else {
        return Ok(Destination::Nowhere("this is not a CI job".to_owned()));
    };
    let (settings, request) = match job.0 {
        Vendor::Gitlab => (gitlab::SETTINGS, gitlab::merge_request(environment)?),
        Vendor::Github => (github::SETTINGS, github::pull_request(environment)?),
    };
    let Some(request) = request else {
        let reason = format!("this job is not for a {}", settings.noun);
        return Ok(Destination::Nowhere(reason));
    };
    let token = variable(environment, settings.token_variable).map(str::trim);
    let Some(token) = token.filter(|token| !token.is_empty()) else {
        let reason = format!("{} is not set", settings.token_variable);
        return Ok(Destination::Nowhere(reason));
    };
    Ok(Destination::Thread(Box::new(Thread {
        api: VendorApi::new(environment, settings.api_variable, token, secrets)?,
        // The marker holds a digest, since the ID itself could contain `-->`.
        marker: format!("<!-- stagectl {} -->", hex(&Sha256::digest(id)[..8])),
        job,
        settings,
        request,
    })))
}

impl Thread {
    pub fn name(&self) -> &str {
        &self.request.name
    }

    pub fn origin(&self) -> &Origin {
        &self.request.origin
    }

    /// How many bytes of Markdown the comment holds.
    pub fn room(&self) -> usize {
        self.settings.most_bytes - self.body("").len()
    }

    fn body(&self, markdown: &str) -> String {
        format!("{}\n\n{markdown}", self.marker)
    }

    /// Creates or updates the comment. Each attempt looks for the comment again, since a write may
    /// have worked although its response was lost.
    pub async fn post(&self, markdown: &str) -> Result<Posted> {
        let body = json!({"body": self.body(markdown)});
        let mut attempt = 1;
        loop {
            let failure = match self.write(&body).await {
                Ok(posted) => return Ok(posted),
                Err(failure) => failure,
            };
            let delay = failure.delay(Duration::from_secs(attempt.into()));
            match delay.filter(|delay| attempt < ATTEMPTS && *delay <= LONGEST_DELAY) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return self.give_up(&failure),
            }
            attempt += 1;
        }
    }

    async fn write(&self, body: &Value) -> Result<Posted, Failure> {
        let (method, path, posted) = match self.own_comment().await? {
            Some(id) => (
                self.settings.update.clone(),
                format!("{}/{id}", self.request.comment),
                Posted::Updated,
            ),
            None => (Method::POST, self.request.comments.clone(), Posted::Created),
        };
        let path = self.api.path(&path);
        self.api.send(method, &path, Some(body)).await?;
        Ok(posted)
    }

    /// Returns the ID of the oldest comment that starts with the marker and was written by the
    /// token's user. The author matters because anyone can write the marker, and the token may be
    /// allowed to edit other people's comments.
    async fn own_comment(&self) -> Result<Option<u64>, Failure> {
        let comments = self.api.path(&self.request.comments);
        let order = self.settings.order;
        let mut own = None;
        // The links in a response are not followed, since one could send the token elsewhere.
        for page in 1..=MOST_PAGES {
            let path = format!("{comments}?{order}per_page=100&page={page}");
            let answer = self.api.send(Method::GET, &path, None).await?;
            let listed = answer.body.as_array();
            for comment in listed.ok_or(Failure::Unexpected("no list of comments"))? {
                let first_line = comment["body"]
                    .as_str()
                    .and_then(|body| body.lines().next());
                if first_line != Some(&self.marker) {
                    continue;
                }
                if own.is_none() {
                    own = Some(self.own_identity().await?);
                }
                if comment.pointer(self.settings.author) == own.as_ref() {
                    let id = comment["id"].as_u64();
                    return id
                        .map(Some)
                        .ok_or(Failure::Unexpected("a comment without an ID"));
                }
            }
            if !answer.has_next_page {
                return Ok(None);
            }
        }
        Err(Failure::Unexpected("too many pages of comments"))
    }

    async fn own_identity(&self) -> Result<Value, Failure> {
        let identity = match self.job.0 {
            Vendor::Gitlab => gitlab::own_identity(&self.api).await?,
            Vendor::Github => github::own_identity(&self.api).await?,
        };
        match identity {
            Value::Null => Err(Failure::Unexpected("no user for the token")),
            identity => Ok(identity),
        }
    }

    fn give_up(&self, failure: &Failure) -> Result<Posted> {
        let VendorSettings {
            api_variable,
            token_variable,
            token_hint,
            ..
        } = self.settings;
        let problem = Problem::failed(format!("cannot comment on {}", self.name()))
            .note(failure.describe(self.job.vendor_name()));
        match failure.lasting_status() {
            // Both vendors answer 404 for what a token may not see.
            Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
                if !self.request.is_from_fork_or_bot {
                    return Err(problem.hint(token_hint));
                }
                Ok(Posted::Skipped(format!(
                    "{} comes from a fork or a bot, and its {token_variable} may not write",
                    self.name()
                )))
            }
            Some(status) if status.is_redirection() => Err(problem.hint(format!(
                "stagectl follows no redirect with the token, so {api_variable} must be the \
                 API's own address"
            ))),
            _ => Err(problem),
        }
    }
}

fn required<'a>(environment: &'a Environment, name: &str) -> Result<&'a str> {
    variable(environment, name).ok_or_else(|| {
        Problem::usage(format!("{name} is not set"))
            .hint("the runner sets it; pass it on if stagectl runs in a container of your own")
    })
}

fn malformed(name: &str, expected: &str) -> Problem {
    Problem::usage(format!("{name} is not {expected}")).hint("leave it as the runner sets it")
}
