//! Tests exec plugins by running real processes.

use std::fs;

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::*;

const VERSION: &str = "client.authentication.k8s.io/v1";

struct Plugin {
    folder: TempDir,
    secrets: Secrets,
    cluster: Rc<dyn Cluster>,
}

impl Plugin {
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let environment = Environment::from([
            ("PATH".into(), "/usr/bin:/bin".into()),
            ("OUTER".into(), "outer".into()),
        ]);
        let connector = Connector::new(environment, folder.path().to_owned(), Secrets::default());
        let exec = json!([{
            "api_version": VERSION,
            "command": "sh",
            "args": ["-c", format!("echo >> runs; {script}"), "$HOME; two words"],
            "env": {"INNER": "inner", "CLIENT_SECRET": "a-client-secret"},
        }]);
        let arguments = arguments(
            &TestServer::tls(api_server),
            json!({"token": null, "exec": exec}),
        );
        Self {
            cluster: connector.cluster("kubernetes", &arguments).unwrap(),
            secrets: connector.secrets().clone(),
            folder,
        }
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }
}

fn printing(token: &str, year: u16) -> String {
    let expires = format!("{year}-01-01T00:00:00Z");
    let status = json!({"token": token, "expirationTimestamp": expires});
    format!(
        "echo '{}'",
        json!({"apiVersion": VERSION, "status": status})
    )
}

#[tokio::test]
async fn a_credential_is_kept_until_it_expires_or_is_refused() {
    for (token, year, runs) in [
        ("the-right-token", 2999, 1),
        ("without-rights", 2999, 1),
        ("the-right-token", 2001, 3),
        ("a-revoked-token", 2999, 3),
    ] {
        let plugin = Plugin::new(&printing(token, year));
        for _ in 0..3 {
            assert_eq!(
                plugin.cluster.probe().await.is_ok(),
                token == "the-right-token"
            );
        }
        assert_eq!(plugin.file("runs").len(), runs, "{token} {year}");
        assert_eq!(plugin.secrets.mask(token), "(masked)");
    }
}

#[tokio::test]
async fn a_plugin_gets_terraforms_environment_and_not_stagectls() {
    let report = r#"echo "$0|$OUTER|$INNER|$CARGO" > seen; echo "$KUBERNETES_EXEC_INFO" > info"#;
    let plugin = Plugin::new(&format!("{report}; {}", printing("the-right-token", 2999)));

    assert_eq!(plugin.cluster.probe().await, Ok(()));
    assert_eq!(plugin.file("seen"), "$HOME; two words|outer|inner|\n");
    assert_eq!(
        serde_json::from_str::<Value>(&plugin.file("info")).unwrap(),
        json!({"apiVersion": VERSION, "kind": "ExecCredential", "spec": {"interactive": false}})
    );
}

#[tokio::test]
async fn a_failure_quotes_stderr_and_never_stdout() {
    let logs_its_token = format!(
        "{}; echo got printed-token >&2; exit 1",
        printing("printed-token", 2999)
    );
    for (script, expected) in [
        ("echo printed-token", "printed no ExecCredential"),
        (
            "echo printed-token; echo log in first >&2; exit 3",
            "3): log in first",
        ),
        ("echo bad $CLIENT_SECRET >&2; exit 1", "bad (masked)"),
        (&logs_its_token, "got (masked)"),
        (
            r#"echo '{"apiVersion": "old", "status": {"token": "printed-token"}}'"#,
            "another API version",
        ),
    ] {
        let fault = Plugin::new(script).cluster.probe().await.unwrap_err();
        assert_eq!(fault.layer, Layer::ExecPlugin);
        assert!(fault.detail.contains(expected), "{fault}");
        assert!(!fault.detail.contains("printed-token"), "{fault}");
    }
}

#[tokio::test]
async fn a_plugin_that_hangs_is_killed_with_its_children() {
    let plugin = Plugin::new("(echo started; sleep 300; echo survived) > pipe & wait");
    let path = plugin.folder.path().join("pipe");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut pipe = pipe::OpenOptions::new().open_receiver(path).unwrap();
    let mut probe = plugin.cluster.probe();
    let mut started = [0; 8];
    tokio::select! {
        _ = &mut probe => panic!("the plugin ended by itself"),
        read = pipe.read_exact(&mut started) => read.unwrap(),
    };

    tokio::time::pause();
    let fault = probe.await.unwrap_err();
    assert_eq!(fault.detail, "`sh` did not finish within 60 s");
    let mut rest = String::new();
    pipe.read_to_string(&mut rest).await.unwrap();
    assert_eq!(rest, "");
}
