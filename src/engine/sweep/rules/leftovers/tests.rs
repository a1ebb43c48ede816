use super::*;
use crate::engine::sweep::rules::Cluster;
use crate::ports::cloud::{Answer, Question};

const NODE: &str = "kubernetes.io/cluster/shop=owned karpenter.sh/nodepool=a";
const OLD_NODE: &str = "kubernetes.io/cluster/old=owned karpenter.sh/nodepool=a";
const BALANCER: &str = "loadbalancer/net/web/1";

/// One tagged resource, in a region where `live` is an EKS cluster and `k3s` runs on a machine.
struct Region<'a> {
    resource: &'a str,
    network: &'a str,
    tags: &'a str,
    refused: &'a str,
}

impl Region<'_> {
    fn answer(&self, question: &Question) -> Answer {
        let asked = &question.arguments;
        let arn = format!("arn:aws:x:r:1:{}", self.resource);
        let (kind, id) = self.resource.split_once('/').unwrap();
        let filter = &asked["filter"][0]["values"][0];
        let tags = Tags::from_iter(self.tags.split(' ').map(|it| {
            let (key, value) = it.split_once('=').unwrap();
            (key.to_owned(), value.to_owned())
        }));
        let is_kind = |it: &Value| it.as_str().unwrap().ends_with(kind);
        let key = asked["tag_filter"][0]["key"].as_str();
        Ok(match &*question.data_source {
            refused if refused == self.refused => return Err("AccessDenied".to_owned()),
            "aws_eks_clusters" => json!({"names": ["live"]}),
            "aws_eks_cluster" => json!({"vpc_config": [{"vpc_id": "far away"}]}),
            "aws_resourcegroupstaggingapi_resources"
                if is_kind(&asked["resource_type_filters"][0])
                    && key.is_none_or(|it| tags.contains_key(it)) =>
            {
                json!({"resource_tag_mapping_list": [{"resource_arn": arn, "tags": tags}]})
            }
            _ if filter == "kubernetes.io/cluster/k3s" => json!({"ids": ["i-server"]}),
            _ if filter.as_str().is_some_and(|it| tags.contains_key(it)) => json!({"ids": [id]}),
            _ if filter == self.network && asked["filter"][1]["name"] != "group-name" => {
                json!({"ids": [id]})
            }
            _ if self.network == "gone" && filter.is_null() => return Err("NotFound".to_owned()),
            _ => json!({"vpc_id": self.network}),
        })
    }

    fn look(&self, sweep: &Sweep) -> (Found, Inquiry) {
        let state = State::default();
        let mut inquiry = Inquiry::default();
        for _ in 0..2 {
            find(sweep, &state, &Ids::new(), false, &mut inquiry);
            let questions = inquiry.take_open();
            let answers = questions.iter().map(|it| self.answer(it)).collect();
            inquiry.learn(questions, answers);
        }
        let found = find(sweep, &state, &Ids::new(), false, &mut inquiry);
        assert_eq!(inquiry.take_open(), [], "two rounds must do");
        (found, inquiry)
    }
}

/// Its cluster is in the network `home`, which stays. The run destroys `dying`.
fn sweep(cluster: &str) -> Sweep {
    Sweep {
        provider: r#"provider["host.example/hashicorp/aws"]"#.parse().unwrap(),
        region: "r".to_owned(),
        clusters: vec![Cluster {
            address: "aws_eks_cluster.main".parse().unwrap(),
            name: cluster.to_owned(),
            network: "home".to_owned(),
        }],
        networks: [("aws_vpc.main".parse().unwrap(), "dying".to_owned())].into(),
        written: Ids::new(),
        takes_any: true,
        deletes: true,
    }
}

#[test]
fn a_leftover_needs_a_controllers_tag_a_place_and_a_cluster_that_is_gone() {
    let of = |cluster: &str| format!("elbv2.k8s.aws/cluster={cluster} service.k8s.aws/stack=a");
    let service = "kubernetes.io/cluster/shop=owned kubernetes.io/service-name=a";
    for (resource, network, tags, expected) in [
        ("instance/i-1", "home", NODE, "aws_instance"),
        ("instance/i-1", "elsewhere", NODE, ""),
        (
            "instance/i-1",
            "home",
            "kubernetes.io/cluster/shop=owned",
            "",
        ),
        ("instance/i-1", "home", &NODE.replace("owned", "shared"), ""),
        ("instance/i-1", "home", &NODE.replace("shop", "shop-2"), ""),
        (
            "instance/i-1",
            "home",
            &format!("{NODE} kubernetes.io/cluster/live=owned"),
            "",
        ),
        (
            "instance/i-1",
            "home",
            &format!("{NODE} elbv2.k8s.aws/cluster=live"),
            "",
        ),
        ("instance/i-1", "home", OLD_NODE, ""),
        ("instance/i-1", "dying", OLD_NODE, "aws_instance"),
        ("instance/i-1", "dying", &NODE.replace("shop", "live"), ""),
        ("instance/i-1", "dying", &NODE.replace("shop", "k3s"), ""),
        (BALANCER, "home", &of("shop"), "aws_lb"),
        (BALANCER, "home", service, "aws_lb"),
        (BALANCER, "dying", &of("old"), "aws_lb"),
        (BALANCER, "dying", &of("k3s"), ""),
        (BALANCER, "elsewhere", &of("shop"), ""),
        (BALANCER, "gone", &of("shop"), ""),
        (BALANCER, "home", "elbv2.k8s.aws/cluster=shop", ""),
        (
            "security-group/sg-1",
            "home",
            &of("shop"),
            "aws_security_group",
        ),
        (
            "security-group/sg-1",
            "home",
            "kubernetes.io/cluster/shop=owned",
            "",
        ),
        ("launch-template/lt-1", "", NODE, "aws_launch_template"),
        (
            "launch-template/lt-1",
            "",
            "karpenter.k8s.aws/cluster=shop",
            "aws_launch_template",
        ),
        ("launch-template/lt-1", "gone", NODE, ""),
        ("launch-template/lt-1", "", OLD_NODE, ""),
    ] {
        let region = Region {
            resource,
            network,
            tags,
            refused: "",
        };
        let (found, _) = region.look(&sweep("shop"));
        let types = Vec::from_iter(found.leftovers.iter().map(|it| it.r#type));
        assert_eq!(
            types.join(" "),
            expected,
            "{resource} in {network} with {tags}"
        );
    }
}

#[test]
fn nothing_is_taken_from_a_cluster_that_may_exist() {
    let beside_presumed = Sweep {
        takes_any: false,
        ..sweep("shop")
    };
    let surviving = NODE.replace("shop", "live");
    for (sweep, tags, refused, unproved) in [
        (sweep("live"), &*surviving, "", 0),
        (beside_presumed, OLD_NODE, "", 0),
        (sweep("shop"), NODE, "aws_eks_clusters", 1),
    ] {
        let region = Region {
            resource: "instance/i-1",
            network: "dying",
            tags,
            refused,
        };
        let (found, inquiry) = region.look(&sweep);
        assert_eq!(found.leftovers, [], "{tags}");
        assert_eq!(
            (found.unproved.len(), inquiry.failures.len()),
            (unproved, unproved)
        );
        assert_eq!(found.gone.is_empty(), tags != OLD_NODE);
    }
}

#[test]
fn an_approval_names_each_leftover_that_lasts() {
    let leftover = |r#type, id: &str| Leftover {
        r#type,
        id: id.to_owned(),
        cluster: "shop".to_owned(),
    };
    let all = [leftover("aws_instance", "i-1"), leftover(DISK, "vol-1")];
    let items = Vec::from_iter(sweep("shop").items(&all).into_iter().map(|it| it.address));
    assert_eq!(
        items,
        ["aws_ebs_volume vol-1", "leftovers in r of provider aws"]
    );
    assert_eq!(
        Sweep {
            deletes: false,
            ..sweep("shop")
        }
        .items(&all),
        []
    );
}
