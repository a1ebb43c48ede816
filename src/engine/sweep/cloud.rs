//! Puts a look's questions to the cloud.

use std::time::Duration;

use super::rules::Sweep;
use super::rules::leftovers::Inquiry;
use crate::engine::access::{Access, cloud};
use crate::model::state::State;
use crate::ports::cloud::{CloudProvider, Unanswered};

/// Each that has questions is a call that starts the provider.
const ROUNDS: usize = 4;
const TIME_FOR_A_ROUND: Duration = Duration::from_secs(90);

/// `before` is the state as the run found it, for what the block reads and a step has destroyed.
pub async fn provider(
    access: &Access<'_>,
    sweep: &Sweep,
    before: &State,
) -> Result<CloudProvider, Unanswered> {
    let mut provider = match cloud::provider(access, &sweep.provider, access.state()).await {
        Ok(provider) => provider,
        Err(_) => cloud::provider(access, &sweep.provider, before).await?,
    };
    provider
        .arguments
        .insert("region".to_owned(), sweep.region.clone().into());
    // It commonly hides the very tags that tell whose a resource is.
    provider.arguments.remove("ignore_tags");
    Ok(provider)
}

/// Asks what `decide` wants to know, and gives its verdict with what could not be listed.
pub async fn look<T>(
    access: &Access<'_>,
    provider: &CloudProvider,
    decide: impl Fn(&mut Inquiry) -> T,
) -> Result<(T, Inquiry), Unanswered> {
    let mut provider = provider.clone();
    let mut inquiry = Inquiry::default();
    // By default one service that is out of reach would use up the time of all.
    provider
        .arguments
        .insert("max_retries".to_owned(), 4.into());
    let mut verdict = decide(&mut inquiry);
    for _ in 0..ROUNDS {
        let questions = inquiry.take_open();
        if questions.is_empty() {
            break;
        }
        let answers = access
            .terraform()
            .ask(&provider, &questions, TIME_FOR_A_ROUND);
        let answers = answers.await?;
        inquiry.learn(questions, answers);
        verdict = decide(&mut inquiry);
    }
    Ok((verdict, inquiry))
}
