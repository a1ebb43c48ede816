//! Which provider a line belongs to.

use crate::model::problem::Location;
use crate::project::workspace::from_files;

#[test]
fn a_line_within_a_provider_block_belongs_to_that_provider() {
    let main = "provider \"tls\" {\n  a = [\n    1,\n  ]\n}\nmodule \"m\" { source = \"./m\" }\n";
    let workspace = from_files(&[
        ("main.tf", main),
        ("override.tf", "provider \"tls\" {\n  b = 1\n}\n"),
        ("m/main.tf", "\nprovider \"helm\" { alias = \"x\" }\n"),
    ]);
    for (file, line, expected) in [
        ("main.tf", 3, Some("tls")),
        ("main.tf", 6, None),
        ("override.tf", 2, Some("tls")),
        ("m/main.tf", 1, None),
        ("m/main.tf", 2, Some("module.m.helm.x")),
    ] {
        let file = file.into();
        let found = workspace.provider_at(&Location { file, line });
        assert_eq!(found.map(ToString::to_string).as_deref(), expected);
    }
}
