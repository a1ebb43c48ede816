//! The modules that several calls share. Each holds one resource, which the call stands for.

use super::code::Form;
use super::provisioners;

/// This stands for the path of the downloaded module's archive, which only the sides know.
pub const ARCHIVE: &str = "PATH_OF_THE_ARCHIVE";

/// The folder of a local module, within `modules`.
pub fn folder(form: Form) -> Option<&'static str> {
    match form {
        Form::JobCall => Some("job"),
        Form::SyncCall => Some("sync"),
        _ => None,
    }
}

pub fn code(form: Form) -> String {
    let (input, trigger) = match form {
        Form::JobCall => ("var.input", "timestamp()"),
        Form::SyncCall => (r#"[var.input, "${var.name} answer ${uuid()}"]"#, "0"),
        _ => ("var.input", "path.module"),
    };
    let command = provisioners::command("${var.name} ${var.key}");
    format!(
        r#"variable "name" {{}}
variable "key" {{}}
variable "input" {{}}
variable "triggers_replace" {{}}
resource "terraform_data" "this" {{
  input            = {input}
  triggers_replace = [var.triggers_replace, {trigger}]
  provisioner "local-exec" {{ command = "{command}" }}
}}
output "id" {{ value = terraform_data.this.id }}
output "input" {{ value = terraform_data.this.input }}
output "output" {{ value = terraform_data.this.output }}
"#
    )
}
