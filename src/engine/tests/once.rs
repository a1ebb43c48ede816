//! Several plans make each change once, and give all readers of a made-up value the same one.

use super::*;
use crate::engine::facts::inputs::Input;

const CHAIN: &str = r#"
resource "aws_db_instance" "db" { migrated = timestamp() }
resource "aws_instance" "web" { db = aws_db_instance.db.id }
"#;

const PASSWORD: &str = r#"
ephemeral "random_password" "made_up" {}
locals { login = { user = "admin", password = ephemeral.random_password.made_up.result } }
"#;

#[tokio::test(start_paused = true)]
async fn a_change_that_is_in_every_plan_is_left_out_by_targets_or_else_frozen() {
    for (code, calls) in [
        (
            PLAIN,
            "plan * | plan db | apply ±db | plan * | plan web | apply ~web",
        ),
        (
            CHAIN,
            "plan * | plan db | apply ±db | plan * | plan * | apply ~web",
        ),
    ] {
        let world = World::built(code, &stages("", ""), "±db ~web");
        world.on("plan", 3, |world| world.change("±db"));
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("plan apply"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_hook_has_written_a_file_only_a_change_with_other_values_is_made_again() {
    for (code, writes) in [
        (CHAIN, "apply ~db | apply ~web"),
        (PLAIN, "apply ~db | apply ~db | apply ~web"),
    ] {
        let world = World::built(code, &stages("after_up = [[\"tag\"]]", ""), "~db");
        world.on_each("run tag", |world| {
            world.write_file("tag", Input::Variables);
            world.change("~db ~web");
        });
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("apply"), writes);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_readers_of_a_made_up_value_share_a_step() {
    for (web, writes) in [
        ("password_wo = local.login.password", "apply +db +web"),
        ("user = local.login.user", "apply +db | apply +web"),
        (
            "depends_on = [ephemeral.random_password.made_up]",
            "apply +db | apply +web",
        ),
        ("db = aws_db_instance.db", "apply +db | apply +web"),
    ] {
        let code = format!(
            r#"{PASSWORD}
            resource "aws_db_instance" "db" {{ password_wo = local.login.password }}
            resource "aws_instance" "web" {{ {web} }}"#
        );
        let world = World::new(&code, &stages("", ""));
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("apply"), writes, "{web}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_value_that_cannot_be_pinned_joins_the_steps_of_its_readers() {
    const APART: &str = "apply +db | apply +web";
    const JOINED: &str = "apply +db +web";
    let sources = r#"
data "aws_secretsmanager_random_password" "new" {}
data "aws_ecr_authorization_token" "login" {}"#;
    for (value, writes) in [
        ("timestamp()", APART),
        ("plantimestamp()", APART),
        ("uuid()", APART),
        ("data.aws_ecr_authorization_token.login.password", APART),
        ("[for name in [1, 2] : uuid()]", JOINED),
        ("bcrypt(1)", JOINED),
        (
            "data.aws_secretsmanager_random_password.new.random_password",
            JOINED,
        ),
    ] {
        let code = format!(
            r#"{sources}
            locals {{ value = {value} }}
            resource "aws_db_instance" "db" {{ tag = local.value }}
            resource "aws_instance" "web" {{ tag = local.value }}"#
        );
        let world = World::new(&code, &stages("", ""));
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("apply"), writes, "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_output_that_would_get_another_hash_than_a_resource_is_refused() {
    let code = r#"
        locals { hash = bcrypt(1) }
        resource "aws_db_instance" "db" { hash = local.hash }
        resource "aws_instance" "web" {}
        output "hash" { value = local.hash }"#;
    let world = World::new(code, &stages("", ""));
    assert_eq!(
        verdict(&world.run(up()).await),
        "an output cannot share a step with aws_db_instance.db"
    );
    assert_eq!(world.writes(), "");
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_inherits_create_before_destroy_keeps_its_dependent_in_the_plan() {
    let code = format!(
        r#"{PLAIN}
        resource "aws_eip" "address" {{
          depends_on = [aws_instance.web]
          lifecycle {{ create_before_destroy = true }}
        }}"#
    );
    let world = World::built(&code, &stages("", ""), "±db ±web");
    world.on("plan", 3, |world| world.change("±db"));
    assert_eq!(verdict(&world.run(up()).await), "ok");
    assert_eq!(
        world.calls("plan apply"),
        "plan * | plan db | apply ±db | plan * | plan * | apply ±web"
    );
}

#[tokio::test(start_paused = true)]
async fn readers_on_both_sides_of_a_new_cluster_are_refused_before_any_change() {
    let cluster = EKS.replace("vpc = aws_vpc.vpc.id", "key_wo = local.login.password");
    let secret = r#"resource "kubernetes_secret" "key" { data_wo = local.login }"#;
    let world = World::new(&format!("{PASSWORD}{cluster}{secret}"), "");
    assert_eq!(
        verdict(&world.run(up()).await),
        "these changes cannot share a step: aws_eks_cluster.eks, kubernetes_secret.key"
    );
    assert_eq!(world.writes(), "");
}
