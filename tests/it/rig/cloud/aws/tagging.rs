//! AWS's tagging API. Moto's lacks launch templates, and has its own name for classic balancers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::moto::{Moto, element};
use crate::rig::http::Request;

pub fn is_asked(request: &Request) -> bool {
    request
        .headers
        .get("x-amz-target")
        .is_some_and(|target| target.ends_with(".GetResources"))
}

pub fn answer(moto: Moto, request: &Request) -> (u16, String) {
    let mut sent: Value = serde_json::from_slice(&request.body).unwrap();
    let types = sent["ResourceTypeFilters"].as_array_mut().unwrap();
    if types[0] == "elasticloadbalancing:loadbalancer" {
        types.push("elb".into());
    }
    if types[0] != "ec2:launch-template" {
        return moto.send(&request.with_body(sent.to_string()));
    }
    let mut templates = BTreeMap::<_, Vec<_>>::new();
    let tags = moto.ask_ec2(request, "DescribeTags");
    for tag in tags.split("<item>").skip(1) {
        let entry = json!({"Key": element(tag, "key"), "Value": element(tag, "value")});
        templates
            .entry(element(tag, "resourceId"))
            .or_default()
            .push(entry);
    }
    let found = templates.iter().filter(|(id, _)| id.starts_with("lt-"));
    let found = found.map(|(id, tags)| {
        let arn = format!("arn:aws:ec2:us-west-2:123456789012:launch-template/{id}");
        json!({"ResourceARN": arn, "Tags": tags})
    });
    let answer = json!({"ResourceTagMappingList": Vec::from_iter(found)});
    (200, answer.to_string())
}
