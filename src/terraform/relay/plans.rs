//! Makes a call that changes nothing through the relay, and makes it again without the relay if
//! that may have spoilt it.

use std::collections::BTreeSet;
use std::io;

use jiff::Timestamp;
use tokio::process::Command;

use super::examined::ExaminedProvider;
use super::job::with_expiring_tokens;
use super::server::{Purpose, Watcher};
use super::sockets::Sockets;
use super::tokens::keeper::Keeper;
use crate::model::change::Diagnostic;
use crate::ports::tokens::Tokens;
use crate::terraform::Driver;

/// How Terraform says that it cannot see the relay's socket, as when a wrapper hides it.
pub const NOT_FOUND: &str = "Reattachment process not found";

/// An error with one of these phrases may have been caused by the relay, even if the relay saw no
/// fault.
const SUSPECT_PHRASES: [&str; 6] = [
    NOT_FOUND,
    // The provider's schema depends on its environment.
    "attributes is required",
    "Missing required argument",
    // A connection has broken, or Terraform has crashed.
    "Plugin did not respond",
    "Plugin error",
    "Terraform ended with",
];

/// The outcome of trying a call through the relay.
enum Attempt<T> {
    NotRelayed,
    Done(T),
    /// The call has failed in a way that the relay may have caused.
    Suspect,
}

impl Driver<'_> {
    /// `errors` extracts the errors from a result.
    pub(in crate::terraform) async fn relayed<T>(
        &self,
        prepare: impl Fn() -> Command,
        call: impl AsyncFn(Command) -> T,
        errors: impl Fn(&T) -> Vec<Diagnostic>,
    ) -> T {
        self.relayed_with(&Tokens::default(), prepare, call, errors)
            .await
    }

    /// Like `relayed`, and renews these tokens while the call runs.
    pub(in crate::terraform) async fn relayed_with<T>(
        &self,
        tokens: &Tokens,
        prepare: impl Fn() -> Command,
        call: impl AsyncFn(Command) -> T,
        errors: impl Fn(&T) -> Vec<Diagnostic>,
    ) -> T {
        let attempt = Box::pin(self.try_relay(tokens, prepare(), &call, &errors));
        let is_suspect = match attempt.await {
            Ok(Attempt::Done(result)) => return result,
            Ok(Attempt::Suspect) => true,
            Ok(Attempt::NotRelayed) => false,
            Err(fault) => {
                self.give_up_relay(fault);
                false
            }
        };
        let result = call(prepare()).await;
        if is_suspect && errors(&result).is_empty() {
            self.give_up_relay(
                "a Terraform call has failed with the relay, and succeeded without it",
            );
        }
        result
    }

    async fn try_relay<T>(
        &self,
        tokens: &Tokens,
        mut command: Command,
        call: impl AsyncFn(Command) -> T,
        errors: impl Fn(&T) -> Vec<Diagnostic>,
    ) -> io::Result<Attempt<T>> {
        let needed = with_expiring_tokens(tokens);
        let Some(prepared) = self.prepare_relay(&needed).await? else {
            return Ok(Attempt::NotRelayed);
        };
        let offer = &prepared.offer;
        let folder = prepared.folder.path();
        let purpose = if command.as_std().get_args().next() == Some("plan".as_ref()) {
            Purpose::Plan
        } else {
            Purpose::Show
        };
        let directory = command.as_std().get_current_dir();
        let directory = directory.unwrap_or(&self.settings.directory);
        let sockets = Sockets::open(offer, |_| true, folder, directory, purpose)?;
        command.envs(sockets.variables());
        let connections = sockets.connections();

        let result = if needed.is_empty() {
            sockets.serve(Watcher::Nobody, call(command)).await?
        } else {
            let job = self.token_job(tokens, Timestamp::now(), folder)?;
            let (sender, mut notices) = tokio::sync::mpsc::unbounded_channel();
            let serving = async {
                let keeper = Keeper::new(&job, offer, sender, self.sensitive.secrets.clone())?;
                let serving = sockets.serve(Watcher::Keeper(&keeper), call(command));
                keeper.beside(serving).await
            };
            let listening = async {
                while let Some(notice) = notices.recv().await {
                    self.take_notice(tokens, notice).await;
                }
            };
            tokio::join!(serving, listening).0?
        };
        let errors = errors(&result);
        // A teardown must not rely on a relay that a wrapper keeps from Terraform.
        let was_used = connections.borrow().has_changed();
        if !needed.is_empty() && !was_used && errors.is_empty() {
            self.give_up_relay("Terraform has not connected to it");
        }
        let is_suspect = |error| is_suspect(error, &offer.providers, &prepared.left_out);
        if errors.iter().any(is_suspect) {
            Ok(Attempt::Suspect)
        } else {
            Ok(Attempt::Done(result))
        }
    }
}

fn is_suspect(
    error: &Diagnostic,
    providers: &[ExaminedProvider],
    left_out: &BTreeSet<String>,
) -> bool {
    let text = Vec::from_iter(error.text().split_whitespace()).join(" ");
    let mut words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    // With the whole schema, Terraform suggests the type that was meant.
    let lacks_a_type = |provider: &ExaminedProvider| {
        text.contains(&format!("/{} does not support", provider.name()))
    };
    SUSPECT_PHRASES.iter().any(|phrase| text.contains(phrase))
        || providers.iter().any(lacks_a_type)
        || words.any(|word| left_out.contains(word))
}
