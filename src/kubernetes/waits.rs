//! One look at each thing that a stage can wait for.

use http::Request;
use http::header::AUTHORIZATION;

use super::access::{Url, proxy_from_environment};
use super::api::{self, Api, JSON};
use super::discovery::KnownKinds;
use super::{Connector, readiness};
use crate::model::secrets::Secrets;
use crate::net::transport::{self, Link, Transport, fault};
use crate::ports::cluster::{Fault, Layer, Readiness};

pub async fn object(
    api: &Api,
    kinds: &KnownKinds,
    object: &str,
    namespace: Option<&str>,
    condition: Option<&str>,
) -> Result<Readiness, Fault> {
    let parts = object.split_once('/');
    let Some((word, name)) = parts.filter(|(word, name)| !word.is_empty() && !name.is_empty())
    else {
        let problem = format!("`{object}` is not KIND/NAME, such as deployment/web");
        return Ok(Readiness::Failed(problem));
    };
    let Some(kind) = kinds.find(api, word).await? else {
        let lack = format!("the cluster serves no kind `{word}` yet");
        return Ok(Readiness::Pending(lack));
    };
    let namespace = kind.namespaced.then(|| namespace.unwrap_or("default"));
    let path = format!("{}/{}", kind.path(namespace), api::escape(name));
    Ok(match (api.get(&path).await?.found()?, namespace) {
        (Some(object), _) => readiness::verdict(&object, condition, kind.has_status),
        (None, Some(namespace)) => {
            Readiness::Pending(format!("does not exist yet in namespace {namespace}"))
        }
        (None, None) => Readiness::Pending("does not exist yet".to_owned()),
    })
}

pub async fn nodes(api: &Api, count: u32, selector: Option<&str>) -> Result<Readiness, Fault> {
    let selectors = [("labelSelector", selector.unwrap_or_default())];
    match api.pages("/api/v1/nodes", JSON, &selectors).await? {
        Ok(nodes) => Ok(readiness::nodes(&nodes, count)),
        Err(answer) if answer.status == 400 => Ok(Readiness::Failed(format!(
            "the selector is not valid: {}",
            answer.into_fault().detail
        ))),
        Err(answer) => Err(answer.into_fault()),
    }
}

/// Without a `status`, any 2xx will do. Redirects are not followed.
pub async fn http(
    url: &str,
    status: Option<u16>,
    insecure: bool,
    connector: &Connector,
) -> Readiness {
    let parsed = Url::parse(url, "", &connector.secrets);
    let Some(url) = parsed.filter(Url::is_web) else {
        return Readiness::Failed("the address is not an http:// or https:// URL".to_owned());
    };
    if url.user().is_some() && !url.is_https() {
        return Readiness::Failed("no password is sent over plain HTTP; use https://".to_owned());
    }
    let link = match proxy_from_environment(&url, connector) {
        Ok(proxy) => Link {
            url: url.origin(),
            insecure,
            proxy,
            ..Link::default()
        },
        Err(problem) => return Readiness::Failed(problem.to_string()),
    };
    match (status_of(&url, &link).await, status) {
        (Err(fault), _) => Readiness::Pending(fault.to_string()),
        (Ok(got), Some(wanted)) if got != wanted => {
            Readiness::Pending(format!("answers {got}, not {wanted}"))
        }
        (Ok(got), None) if !got.is_success() => Readiness::Pending(format!("answers {got}")),
        (Ok(_), _) => Readiness::Ready,
    }
}

async fn status_of(url: &Url, link: &Link) -> Result<http::StatusCode, Fault> {
    let mut request = Request::get(url.path_and_query());
    if let Some((name, password)) = url.user() {
        let header = transport::sensitive(&transport::basic(&name, &password))?;
        request = request.header(AUTHORIZATION, header);
    }
    let request = request.body(Vec::new()).map_err(|e| fault(Layer::Api, e))?;
    Ok(Transport::new(link, None)?.send(request).await?.status())
}

pub async fn tcp(address: &str) -> Readiness {
    let url = Url::parse(address, "tcp", &Secrets::default());
    let Some(url) = url.filter(Url::has_port) else {
        return Readiness::Failed(format!("`{address}` is not HOST:PORT"));
    };
    match transport::reach(url.host(), url.port()).await {
        Ok(()) => Readiness::Ready,
        Err(fault) => Readiness::Pending(fault.to_string()),
    }
}
