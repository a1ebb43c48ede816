//! Asks GitLab what Terraform cannot: whether a managed state exists, which others do, who holds
//! its lock, and to delete it. Requests go only to the server that has the state.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::backend::Values;
use super::{Driver, Settings};
use crate::ci;
use crate::kubernetes::{Connector, Url, proxy_from_environment};
use crate::model::problem::{Problem, Result};
use crate::model::secrets::Secrets;
use crate::model::status::Lock;
use crate::net::transport::{Link, Transport, basic, read_body, sensitive};
use crate::ports::cluster::Fault;
use crate::project::workspace::Backend;

const PAGE: &str = "terraformStates(first: 100, after: $after) { pageInfo { hasNextPage endCursor } \
                    nodes { name deletedAt lockedAt lockedByUser { username } } }";
const MOST_PAGES: usize = 100;

pub struct ManagedState<'a> {
    pub name: String,
    url: Url,
    /// The path before `/api`.
    root: String,
    project: String,
    values: Values,
    settings: &'a Settings,
}

impl Driver<'_> {
    /// None unless the backend's address has the form of GitLab's.
    pub fn managed_state(&self, backend: Option<&Backend>) -> Option<ManagedState<'_>> {
        let backend = backend.filter(|backend| backend.kind == "http")?;
        let mut values = self.backend_values(backend);
        let given = self.settings.given(backend);
        let address = self
            .settings
            .remembered()
            .and_then(|(_, mut it)| it.remove("address"));
        // `init` is about to refuse this run.
        if address.is_some_and(|old| {
            given
                .get("address")
                .is_some_and(|new| !new.is_empty() && *new != old)
        }) {
            return None;
        }
        let url = Url::parse(&values.remove("address")?, "https", &Secrets::default())?;
        let (root, rest) = url.path_and_query().split_once("/api/v4/projects/")?;
        let (project, name) = rest.split_once("/terraform/state/")?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let root = root.to_owned();
        let project = decode(project);
        let name = decode(name);
        Some(ManagedState {
            name,
            url,
            root,
            project,
            values,
            settings: &self.settings,
        })
    }
}

impl ManagedState<'_> {
    /// GitLab answers 422 for a state that is deleted, until it has cleared it away.
    pub async fn exists(&self) -> Result<bool> {
        match self.ask_state(Method::GET).await? {
            StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY => Ok(false),
            status if status.is_success() => Ok(true),
            status => Err(Problem::failed(format!("GitLab answers {status}"))),
        }
    }

    /// GitLab keeps a state that is locked, and still answers 200.
    pub async fn delete(&self) -> Result<()> {
        let status = self.ask_state(Method::DELETE).await?;
        match (self.exists().await?, status.is_success()) {
            (false, _) => Ok(()),
            (true, true) => Err(Problem::failed(
                "GitLab has kept it, as it does a locked one",
            )),
            (true, false) => Err(Problem::failed(format!("GitLab answers {status}"))),
        }
    }

    /// All of the project's states.
    pub async fn list(&self) -> Result<Vec<(String, Lock)>> {
        let token = self
            .api_token()
            .ok_or_else(|| Problem::failed(ci::LISTING_NEEDS_TOKEN))?;
        let (query, project, pointer) = match self.project.parse::<u64>() {
            Ok(id) => (
                format!("projects(ids: [$project]) {{ nodes {{ {PAGE} }} }}"),
                format!("gid://gitlab/Project/{id}"),
                "/data/projects/nodes/0/terraformStates",
            ),
            Err(_) => (
                format!("project(fullPath: $project) {{ {PAGE} }}"),
                self.project.clone(),
                "/data/project/terraformStates",
            ),
        };
        let query = format!("query($project: ID!, $after: String) {{ {query} }}");
        let path = format!("{}/api/graphql", self.root);
        let bearer = format!("Bearer {token}");
        let mut states = Vec::new();
        let mut after = Value::Null;
        for _ in 0..MOST_PAGES {
            let body = json!({"query": query, "variables": {"project": project, "after": after}});
            let answer = self.send(Method::POST, &path, &bearer, body.to_string());
            let (status, body) = answer.await?;
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            let page = answer.pointer(pointer).unwrap_or(&Value::Null);
            let nodes = page["nodes"].as_array().ok_or_else(|| {
                Problem::failed(format!("GitLab shows this token no states ({status})"))
            })?;
            let live = nodes.iter().filter(|node| node["deletedAt"].is_null());
            states.extend(live.filter_map(|it| Some((it["name"].as_str()?.to_owned(), lock(it)))));
            if page["pageInfo"]["hasNextPage"] != true {
                return Ok(states);
            }
            after = page["pageInfo"]["endCursor"].clone();
        }
        Err(Problem::failed("the project has too many states to list"))
    }

    fn api_token(&self) -> Option<&str> {
        let password = self.values.get("password").map(String::as_str);
        ci::listing_token(
            &self.settings.environment,
            &self.url.without_user(),
            password,
        )
    }

    async fn ask_state(&self, method: Method) -> Result<StatusCode> {
        let value = |name| self.values.get(name).cloned().unwrap_or_default();
        let (user, password) = self
            .url
            .user()
            .unwrap_or((value("username"), value("password")));
        let path = self.url.path_and_query();
        let login = basic(&user, &password);
        Ok(self.send(method, path, &login, String::new()).await?.0)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        authorization: &str,
        body: String,
    ) -> Result<(StatusCode, Vec<u8>)> {
        let unreachable = |fault: Fault| Problem::failed(format!("cannot ask GitLab: {fault}"));
        let Settings {
            environment,
            directory,
            ..
        } = self.settings;
        let connector = Connector::new(environment.clone(), directory.clone(), Secrets::default());
        let link = Link {
            url: self.url.origin(),
            authority: self.values.get("client_ca_certificate_pem").cloned(),
            proxy: proxy_from_environment(&self.url, &connector)
                .map_err(|error| Problem::failed(error.to_string()))?,
            ..Link::default()
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(
                AUTHORIZATION,
                sensitive(authorization).map_err(unreachable)?,
            )
            .header(CONTENT_TYPE, "application/json")
            .body(body.into_bytes())
            .map_err(|error| Problem::failed(format!("cannot ask GitLab: {error}")))?;
        let transport = Transport::new(&link, None).map_err(unreachable)?;
        let response = transport.send(request).await.map_err(unreachable)?;
        let status = response.status();
        let body = read_body(response.into_body()).await;
        Ok((status, body.map_err(unreachable)?))
    }
}

fn lock(state: &Value) -> Lock {
    match state["lockedAt"].as_str() {
        None => Lock::Free,
        Some(time) => Lock::Held {
            id: None,
            holder: state["lockedByUser"]["username"]
                .as_str()
                .map(str::to_owned),
            since: time.parse().ok(),
        },
    }
}
