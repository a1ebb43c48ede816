//! Has Terraform check every variable and output, which a targeted plan does not.
//!
//! `console` in the root module evaluates them all. It configures no provider and reads no data
//! source, so it contacts no server but the backend. It has no `-json`, so its errors are text.

use crate::model::change::Diagnostic;
use crate::model::problem::{Location, Problem};
use crate::model::stop::Stop;
use crate::ports::terraform::{PlanMode, PlanRequest, Scope};
use crate::process::supervise::Line;
use crate::terraform::Driver;
use crate::terraform::call::arguments::{variable, words};

impl Driver<'_> {
    pub(in crate::terraform) async fn errors_of_console(&self) -> Result<Vec<Diagnostic>, Problem> {
        let mut arguments = words(&["console", "-no-color"]);
        arguments.extend(self.settings.variables.iter().map(variable));
        let mut command = self.prepare(&arguments);
        if self.settings.plain_data_directory.is_some() {
            command.env("TF_DATA_DIR", self.data_directory_for_plans());
        }
        // A log's lines would mix with the errors, and can hold any secret.
        for name in [
            "TF_CLI_ARGS_console",
            "TF_LOG",
            "TF_LOG_CORE",
            "TF_LOG_PROVIDER",
            "TF_LOG_PATH",
        ] {
            command.env_remove(name);
        }
        // Like a plan, this must see its environment's modules, and no other run's override file.
        let no_overrides = PlanRequest {
            mode: PlanMode::Normal,
            scope: Scope::Whole,
            replace: Vec::new(),
            frozen: Default::default(),
            pinned: Default::default(),
        };
        let _checkout = self.write_overrides(&no_overrides).await?;
        self.stop.check()?;
        let mut printed = String::new();
        let mut on_line = |line: &str| {
            printed.extend([line.trim_end(), "\n"]);
            Line::Ordinary
        };
        // OpenTofu takes the state's lock, so the call is not interrupted.
        self.launch(command, None, &Stop::default(), &mut on_line)
            .await?;
        let errors = errors_in(&printed);
        if !errors.is_empty() {
            self.learn_sensitive_values().await;
        }
        Ok(errors)
    }
}

/// Of a snippet only the place is kept, since its other lines show values.
fn errors_in(printed: &str) -> Vec<Diagnostic> {
    let mut errors = Vec::<Diagnostic>::new();
    let mut is_in_error = false;
    for paragraph in printed.split("\n\n") {
        let paragraph = paragraph.trim_matches('\n');
        if let Some(summary) = paragraph.strip_prefix("Error: ") {
            is_in_error = true;
            errors.push(Diagnostic {
                summary: summary.to_owned(),
                ..Diagnostic::default()
            });
            continue;
        }
        is_in_error &= !paragraph.starts_with("Warning: ");
        let Some(error) = errors.last_mut().filter(|_| is_in_error) else {
            continue;
        };
        if let Some(snippet) = paragraph.trim_start().strip_prefix("on ")
            && error.location.is_none()
        {
            error.location = location_in(snippet);
        } else if !paragraph.is_empty() {
            if !error.detail.is_empty() {
                error.detail += "\n\n";
            }
            // Terraform has wrapped the text.
            error.detail += &paragraph.replace('\n', " ");
        }
    }
    errors
}

fn location_in(snippet: &str) -> Option<Location> {
    let (file, rest) = snippet.split_once(" line ")?;
    let (line, _) = rest.split_once([',', ':'])?;
    Some(Location {
        file: file.into(),
        line: line.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_place_and_its_unwrapped_text_but_no_value() {
        let printed = "\nError: Invalid value for variable\n\n  on main.tf line 7:\n   7: x\n    \
                       │ var.x is 1\n\nToo few.\n\nthe validation rule at\nm/main.tf:9,3-13.\n\n\n\
                       Warning: Due to the problems above\n\nIgnore this.\n";
        let errors = errors_in(printed);
        assert_eq!(errors.len(), 1);
        assert_eq!(errors[0].location, location_in("main.tf line 7, in output"));
        assert_eq!(errors[0].location.as_ref().unwrap().line, 7);
        assert_eq!(
            errors[0].detail,
            "Too few.\n\nthe validation rule at m/main.tf:9,3-13."
        );
    }
}
