//! A stand-in for the comments of one merge request, as GitLab's Notes API or GitHub's API for
//! issue comments serves them. Its token may edit anyone's comment, as a maintainer's may.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::Workspace;
use super::http::{Reply, Request, serve_with_headers};

const OWN_USER: u64 = 41;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Gitlab,
    Github,
}

pub struct CommentServer(Arc<Mutex<Thread>>);

struct Thread {
    vendor: Vendor,
    /// Each comment's author and body, oldest first. A comment's ID is its index plus 1000.
    comments: Vec<(u64, String)>,
    requests: Vec<String>,
    /// The origin in the links to further pages.
    links_to: String,
    may_write: bool,
    faults: VecDeque<Fault>,
}

struct Fault {
    method: &'static str,
    reply: Reply,
    takes_effect: bool,
}

impl Vendor {
    pub const BOTH: [Self; 2] = [Self::Gitlab, Self::Github];

    pub fn token_variable(self) -> &'static str {
        match self {
            Self::Gitlab => "GITLAB_TOKEN",
            Self::Github => "GITHUB_TOKEN",
        }
    }

    pub fn most_characters(self) -> usize {
        match self {
            Self::Gitlab => 1_000_000,
            Self::Github => 65_536,
        }
    }

    /// Gives the workspace the variables of a job for merge request 7.
    pub fn enter_job(self, workspace: &mut Workspace, branch: &str, is_fork: bool) {
        let event = workspace.beside("event.json");
        let variables = match self {
            Self::Gitlab => vec![
                ("GITLAB_CI", "true"),
                ("CI_PROJECT_ID", if is_fork { "6" } else { "5" }),
                (
                    "CI_MERGE_REQUEST_SOURCE_PROJECT_ID",
                    if is_fork { "6" } else { "5" },
                ),
                ("CI_MERGE_REQUEST_PROJECT_ID", "5"),
                ("CI_MERGE_REQUEST_IID", "7"),
                ("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", branch),
                ("CI_COMMIT_SHA", "c0ffee12"),
                (
                    "CI_PIPELINE_URL",
                    "https://example.test/team/infra/-/pipelines/9",
                ),
            ],
            Self::Github => {
                let repository = if is_fork { "guest/infra" } else { "team/infra" };
                let head =
                    json!({"ref": branch, "sha": "c0ffee12", "repo": {"full_name": repository}});
                let payload = json!({"number": 7, "pull_request": {"number": 7, "head": head}});
                std::fs::write(&event, payload.to_string()).unwrap();
                vec![
                    ("GITHUB_ACTIONS", "true"),
                    ("GITHUB_REPOSITORY", "team/infra"),
                    ("GITHUB_EVENT_PATH", event.to_str().unwrap()),
                    ("GITHUB_SERVER_URL", "https://example.test"),
                    ("GITHUB_RUN_ID", "9"),
                ]
            }
        };
        for (name, value) in variables {
            workspace.set_env(name, value);
        }
    }
}

impl CommentServer {
    pub const TOKEN: &str = "the-token-for-comments";

    /// Puts the workspace into a merge request's job, with a token.
    pub fn attach(workspace: &mut Workspace, vendor: Vendor) -> Self {
        let thread = Arc::new(Mutex::new(Thread {
            vendor,
            comments: Vec::new(),
            requests: Vec::new(),
            links_to: String::new(),
            may_write: true,
            faults: VecDeque::new(),
        }));
        let served = Arc::clone(&thread);
        let address = serve_with_headers(move |request| served.lock().unwrap().answer(&request));
        let (variable, path) = match vendor {
            Vendor::Gitlab => ("CI_API_V4_URL", "api/v4"),
            Vendor::Github => ("GITHUB_API_URL", "api/v3"),
        };
        workspace.set_env(variable, format!("http://{address}/{path}"));
        workspace.set_env(vendor.token_variable(), Self::TOKEN);
        vendor.enter_job(workspace, "feature", false);
        let server = Self(thread);
        server.link_pages_to(&format!("http://{address}"));
        server
    }

    fn thread(&self) -> MutexGuard<'_, Thread> {
        self.0.lock().unwrap()
    }

    /// The comments of the token's user.
    pub fn own(&self) -> Vec<String> {
        self.bodies(true)
    }

    pub fn others(&self) -> Vec<String> {
        self.bodies(false)
    }

    fn bodies(&self, is_own: bool) -> Vec<String> {
        let comments = self.thread().comments.clone().into_iter();
        let chosen = comments.filter(|(author, _)| (*author == OWN_USER) == is_own);
        chosen.map(|(_, body)| body).collect()
    }

    pub fn add(&self, is_own: bool, body: &str) {
        let author = if is_own { OWN_USER } else { 2 };
        self.thread().comments.push((author, body.to_owned()));
    }

    pub fn clear(&self) {
        self.thread().comments.clear();
    }

    /// Each request's method and path since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.thread().requests)
    }

    pub fn link_pages_to(&self, origin: &str) {
        self.thread().links_to = origin.to_owned();
    }

    pub fn refuse_writes(&self) {
        self.thread().may_write = false;
    }

    /// Gives this response to the next request with this method, without carrying the request out.
    pub fn fail(
        &self,
        method: &'static str,
        status: u16,
        header: (&'static str, &str),
        says: &str,
    ) {
        let (_, _, body) = error(status, says);
        self.thread().faults.push_back(Fault {
            method,
            reply: (status, vec![(header.0, header.1.to_owned())], body),
            takes_effect: false,
        });
    }

    /// Stores the next new comment, but answers with the error of a proxy that has given up.
    pub fn lose_an_answer(&self) {
        self.thread().faults.push_back(Fault {
            method: "POST",
            reply: (502, Vec::new(), "<html>Bad Gateway</html>".to_owned()),
            takes_effect: true,
        });
    }
}

fn error(status: u16, message: &str) -> Reply {
    (status, Vec::new(), json!({"message": message}).to_string())
}

fn success(status: u16, body: Value) -> Reply {
    (status, Vec::new(), body.to_string())
}

impl Thread {
    fn answer(&mut self, request: &Request) -> Reply {
        self.requests
            .push(format!("{} {}", request.method, request.path));
        let Some(fault) = self
            .faults
            .pop_front_if(|fault| fault.method == request.method)
        else {
            return self.serve(request);
        };
        if fault.takes_effect {
            self.serve(request);
        }
        fault.reply
    }

    fn serve(&mut self, request: &Request) -> Reply {
        let header = |name: &str| request.headers.get(name).map(String::as_str);
        if self.vendor == Vendor::Github && header("user-agent").is_none() {
            return error(403, "a User-Agent is required");
        }
        if header("authorization") != Some(&format!("Bearer {}", CommentServer::TOKEN)) {
            return error(401, "Bad credentials");
        }
        let (all, one, update) = match self.vendor {
            Vendor::Gitlab => {
                let notes = "/api/v4/projects/5/merge_requests/7/notes";
                (notes, notes, "PUT")
            }
            Vendor::Github => (
                "/api/v3/repos/team/infra/issues/7/comments",
                "/api/v3/repos/team/infra/issues/comments",
                "PATCH",
            ),
        };
        let place = request
            .path
            .strip_prefix(one)
            .and_then(|id| {
                id.strip_prefix('/')?
                    .parse::<usize>()
                    .ok()?
                    .checked_sub(1000)
            })
            .filter(|place| *place < self.comments.len());
        let sent: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let sent = match header("content-type") {
            Some("application/json") => sent,
            _ => Value::Null,
        };
        match (self.vendor, request.method.as_str(), request.path.as_str()) {
            (Vendor::Gitlab, "GET", "/api/v4/user") => success(200, json!({"id": OWN_USER})),
            (Vendor::Github, "GET", "/api/v3/user") => {
                error(403, "Resource not accessible by integration")
            }
            (Vendor::Github, "POST", "/api/graphql")
                if sent["query"] == "query { viewer { login } }" =>
            {
                success(
                    200,
                    json!({"data": {"viewer": {"login": "github-actions[bot]"}}}),
                )
            }
            (_, "GET", path) if path == all => self.list(request),
            (_, "POST", path) if path == all => self.write(None, &sent),
            (_, method, _) if method == update && place.is_some() => self.write(place, &sent),
            _ => error(404, "Not Found"),
        }
    }

    fn list(&self, request: &Request) -> Reply {
        let query = BTreeMap::from_iter(url::form_urlencoded::parse(request.query.as_bytes()));
        let number = |name, or: usize| query.get(name).map_or(or, |text| text.parse().unwrap());
        let is_gitlab = self.vendor == Vendor::Gitlab;
        let size = number("per_page", if is_gitlab { 20 } else { 30 }).min(100);
        let page = number("page", 1);
        let mut all = Vec::from_iter((0..self.comments.len()).map(|place| self.shown(place)));
        if is_gitlab && query.get("sort").is_none_or(|sort| sort != "asc") {
            all.reverse();
        }
        let link = |page: usize, relation| {
            let origin = &self.links_to;
            let path = &request.path;
            format!("<{origin}{path}?per_page={size}&page={page}>; rel=\"{relation}\"")
        };
        let next = (page * size < all.len()).then_some(page + 1);
        let mut links = Vec::new();
        if let Some(next) = next {
            links.push(link(next, "next"));
        }
        links.push(link(1, "first"));
        let mut headers = vec![("link", links.join(", "))];
        if is_gitlab {
            headers.push((
                "x-next-page",
                next.map(|page| page.to_string()).unwrap_or_default(),
            ));
        }
        let listed = Value::from_iter(all.into_iter().skip((page - 1) * size).take(size));
        (200, headers, listed.to_string())
    }

    fn write(&mut self, place: Option<usize>, sent: &Value) -> Reply {
        let invalid = if self.vendor == Vendor::Gitlab {
            400
        } else {
            422
        };
        if !self.may_write {
            return error(403, "Resource not accessible by integration");
        }
        let body = match sent["body"].as_str() {
            None => return error(invalid, "body is missing"),
            Some(body) if body.chars().count() > self.vendor.most_characters() => {
                return error(invalid, "body is too long");
            }
            Some(body) => body.trim_end().to_owned(),
        };
        match place {
            Some(place) => {
                self.comments[place].1 = body;
                success(200, self.shown(place))
            }
            None => {
                self.comments.push((OWN_USER, body));
                success(201, self.shown(self.comments.len() - 1))
            }
        }
    }

    fn shown(&self, place: usize) -> Value {
        let id = place + 1000;
        let (author, body) = &self.comments[place];
        let login = match *author {
            OWN_USER => "github-actions[bot]",
            _ => "github-actions",
        };
        match self.vendor {
            Vendor::Gitlab => json!({"id": id, "body": body, "author": {"id": author}}),
            Vendor::Github => {
                json!({"id": id, "body": body, "user": {"id": author, "login": login}})
            }
        }
    }
}
