//! The Kubernetes kind behind a typed resource of the Kubernetes provider.

/// Returns the kind in lower case, such as `configmap` for `kubernetes_config_map_v1`.
pub fn typed_kind(r#type: &str) -> Option<String> {
    let is_version = |word: &str| {
        let number = word.strip_prefix('v');
        number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()))
    };
    let words = r#type.strip_prefix("kubernetes_")?.split('_');
    let kind: String = words.filter(|word| !is_version(word)).collect();
    match kind.as_str() {
        "defaultserviceaccount" => Some("serviceaccount".to_owned()),
        // The provider deletes the request as soon as it has the certificate.
        "certificatesigningrequest" => None,
        _ => Some(kind),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_type_gives_its_kubernetes_kind() {
        for (r#type, kind) in [
            ("kubernetes_config_map", Some("configmap")),
            ("kubernetes_persistent_volume_v1", Some("persistentvolume")),
            (
                "kubernetes_horizontal_pod_autoscaler_v2beta2",
                Some("horizontalpodautoscaler"),
            ),
            (
                "kubernetes_default_service_account_v1",
                Some("serviceaccount"),
            ),
            ("kubernetes_certificate_signing_request_v1", None),
            ("aws_vpc", None),
        ] {
            assert_eq!(typed_kind(r#type).as_deref(), kind);
        }
    }
}
