//! Checks once whether a stage's `http` or `tcp` wait is satisfied.

use http::Request;
use http::header::AUTHORIZATION;

use super::context::ClientContext;
use super::proxy;
use super::transport::{self, Endpoint, Transport, fault};
use super::url::Url;
use crate::model::secrets::Secrets;
use crate::ports::cluster::{Fault, Layer, Readiness};

/// If `status` is not given, any 2xx status is ready. Redirects are not followed.
pub async fn http(
    url: &str,
    status: Option<u16>,
    insecure: bool,
    context: &ClientContext,
) -> Readiness {
    let parsed = Url::parse(url, "", context.secrets());
    let Some(url) = parsed.filter(Url::is_web) else {
        return Readiness::Failed("the address is not an http:// or https:// URL".to_owned());
    };
    if url.user().is_some() && !url.is_https() {
        return Readiness::Failed("no password is sent over plain HTTP; use https://".to_owned());
    }
    let endpoint = match proxy::from_environment(&url, context) {
        Ok(proxy) => Endpoint {
            url: url.origin(),
            insecure,
            proxy,
            ..Endpoint::default()
        },
        Err(problem) => return Readiness::Failed(problem.to_string()),
    };
    match (status_of(&url, &endpoint).await, status) {
        (Err(fault), _) => Readiness::Pending(fault.to_string()),
        (Ok(got), Some(wanted)) if got != wanted => {
            Readiness::Pending(format!("answers {got}, not {wanted}"))
        }
        (Ok(got), None) if !got.is_success() => Readiness::Pending(format!("answers {got}")),
        (Ok(_), _) => Readiness::Ready,
    }
}

async fn status_of(url: &Url, endpoint: &Endpoint) -> Result<http::StatusCode, Fault> {
    let mut request = Request::get(url.path_and_query());
    if let Some((name, password)) = url.user() {
        let header = transport::sensitive(&transport::basic(&name, &password))?;
        request = request.header(AUTHORIZATION, header);
    }
    let request = request
        .body(Vec::new())
        .map_err(|error| fault(Layer::Api, error))?;
    Ok(Transport::new(endpoint, None)?
        .send(request)
        .await?
        .status())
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
