//! Checks once whether the object or the nodes that a stage waits for are ready.

use super::api::{self, ApiClient, JSON};
use super::discovery::KnownKinds;
use super::readiness;
use crate::ports::cluster::{Fault, Readiness};

pub async fn object(
    api: &ApiClient,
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

pub async fn nodes(
    api: &ApiClient,
    count: u32,
    selector: Option<&str>,
) -> Result<Readiness, Fault> {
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
