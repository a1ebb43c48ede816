//! The tokens of the real `aws_eks_cluster_auth`: presigned calls to STS.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;

/// How long ago the token was signed, or `None` if it is no EKS token. The signature is not
/// checked.
pub fn age(token: &str) -> Option<Duration> {
    let encoded = token.strip_prefix("k8s-aws-v1.")?;
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
    let parameter = |name: &str| {
        let mut pairs = url.split(['?', '&']);
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    let is_complete = parameter("Action")? == "GetCallerIdentity"
        && parameter("X-Amz-SignedHeaders")?.contains("x-k8s-aws-id")
        && parameter("X-Amz-Signature")?.len() == 64;
    let signed: Timestamp = parameter("X-Amz-Date")?.parse().ok()?;
    is_complete.then(|| Timestamp::now().duration_since(signed).unsigned_abs())
}
