//! A wait's error does not show an output that the code marks as sensitive.

use tokio::net::TcpSocket;

use super::*;
use crate::rig::isolated;

const HOST: &str = "127.0.0.1";

/// Runs `up` with a `tcp` wait that fails, once the output `broker` has been marked as sensitive.
/// `PORT` in the output's value and in the wait's address stands for a closed port.
#[track_caller]
fn assert_hidden(value: &str, address: &str, sensitive_in_state: bool) {
    // The socket is bound but does not listen, so the port refuses connections and nobody else can
    // take it.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(format!("{HOST}:0").parse().unwrap()).unwrap();
    let port = closed.local_addr().unwrap().port().to_string();
    let code = |sensitive: bool| {
        let code = format!(
            r#"resource "terraform_data" "broker" {{ input = "{value}" }}
               resource "terraform_data" "app" {{}}
               output "broker" {{
                 value     = terraform_data.broker.output
                 sensitive = {sensitive}
               }}"#
        );
        code.replace("PORT", &port)
    };
    let stages = format!(
        "[[stage]]\nname = 'broker'\ntargets = 'terraform_data.broker'\n\
         [[stage.wait]]\ntcp = '{address}'\ntimeout = '1s'\n\
         [[stage]]\nname = 'apps'"
    );
    let workspace = workspace_of(&[
        ("main.tf", &code(sensitive_in_state)),
        ("stages.toml", &stages.replace("PORT", &port)),
    ]);
    workspace.terraform("apply -auto-approve").exits(0);

    workspace.write("main.tf", code(true));
    let up = workspace.stagectl(&format!("{UP} --report report.json"));
    up.exits(1).says("${output.broker}").never_says(HOST);
    assert!(!workspace.read("report.json").contains(HOST));
}

#[test]
fn an_output_that_has_just_become_sensitive_is_hidden_in_a_wait_s_error() {
    isolated(|| assert_hidden(HOST, "${output.broker}:PORT", false));
}

#[test]
fn a_sensitive_output_with_host_and_port_is_not_shown_in_parts() {
    isolated(|| assert_hidden(&format!("{HOST}:PORT"), "${output.broker}", true));
}
