//! Counts the comparisons, and the features of the workspaces in them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::code::{Code, Form, Keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    TimestampTrigger,
    TimestampTriggerUnderForEach,
    TimestampTriggerInModuleCalledTwice,
    UpdateInModuleCalledTwice,
    DataSourceThatAnswersAnew,
    AnswerWithTwoReaders,
    EphemeralValueWithTwoReaders,
    DownloadedModule,
    DownloadedModuleUnderEnv,
    FailedPrecondition,
    FailedPreconditionInFirstBuild,
    EnvTable,
    AutomaticStagesAroundCluster,
}

const FEATURES: [Feature; 13] = [
    Feature::TimestampTrigger,
    Feature::TimestampTriggerUnderForEach,
    Feature::TimestampTriggerInModuleCalledTwice,
    Feature::UpdateInModuleCalledTwice,
    Feature::DataSourceThatAnswersAnew,
    Feature::AnswerWithTwoReaders,
    Feature::EphemeralValueWithTwoReaders,
    Feature::DownloadedModule,
    Feature::DownloadedModuleUnderEnv,
    Feature::FailedPrecondition,
    Feature::FailedPreconditionInFirstBuild,
    Feature::EnvTable,
    Feature::AutomaticStagesAroundCluster,
];

#[derive(Default)]
pub struct Tally {
    /// The runs that were compared, whether or not they differed.
    pub comparisons: usize,
    pub differences: usize,
    /// The runs that stagectl rightly refused before any change. They are not comparisons.
    pub refusals: usize,
    /// The runs that stopped before a second answer, and were run again. They are not comparisons.
    pub stops: usize,
    /// The rounds that plain Terraform could not make.
    pub skipped: usize,
    pub provisioner_runs: usize,
    pub features: BTreeMap<Feature, usize>,
    pub failed_seeds: BTreeSet<u64>,
}

impl Tally {
    pub fn add_features(&mut self, features: impl IntoIterator<Item = Feature>) {
        for feature in features {
            *self.features.entry(feature).or_default() += 1;
        }
    }

    pub fn missing_features(&self) -> Vec<Feature> {
        let mut missing = FEATURES.to_vec();
        missing.retain(|feature| !self.features.contains_key(feature));
        missing
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:5} comparisons", self.comparisons)?;
        writeln!(f, "{:5} of them differ", self.differences)?;
        writeln!(f, "{:5} refusals before any change", self.refusals)?;
        writeln!(f, "{:5} stops before a second answer", self.stops)?;
        writeln!(f, "{:5} rounds that plain Terraform fails", self.skipped)?;
        writeln!(f, "{:5} runs of a provisioner", self.provisioner_runs)?;
        for feature in FEATURES {
            let count = self.features.get(&feature).unwrap_or(&0);
            writeln!(f, "{count:5} with {feature:?}")?;
        }
        Ok(())
    }
}

/// The features that an `up` of this code meets. A block without instances counts for nothing.
pub fn features_of(code: &Code) -> Vec<Feature> {
    let built = Vec::from_iter(code.built());
    let count = |form: Form| built.iter().filter(|(_, found)| found.form == form).count();
    let is_under_for_each = built.iter().any(|(_, resource)| {
        resource.form == Form::Migration && matches!(resource.keys, Keys::ForEach(_))
    });
    let has_objects = built.iter().any(|(_, resource)| code.is_inside(resource));
    let downloads = count(Form::DownloadCall) > 0;
    let sharers = built
        .iter()
        .filter(|(_, resource)| resource.shares_lookup());
    let scopes = Vec::from_iter(sharers.map(|(group, _)| group.scope()));
    let shares_answer = BTreeSet::from_iter(&scopes).len() < scopes.len();
    let mut features = Vec::new();
    for (feature, is_met) in [
        (Feature::TimestampTrigger, count(Form::Migration) > 0),
        (Feature::TimestampTriggerUnderForEach, is_under_for_each),
        (
            Feature::TimestampTriggerInModuleCalledTwice,
            count(Form::JobCall) > 1,
        ),
        (
            Feature::UpdateInModuleCalledTwice,
            count(Form::SyncCall) > 1,
        ),
        (Feature::DataSourceThatAnswersAnew, count(Form::Lookup) > 0),
        (Feature::AnswerWithTwoReaders, shares_answer),
        (Feature::DownloadedModule, downloads),
        (
            Feature::DownloadedModuleUnderEnv,
            downloads && code.has_environments,
        ),
        (Feature::EnvTable, code.has_environments),
        (
            Feature::AutomaticStagesAroundCluster,
            has_objects && code.cluster.is_some(),
        ),
    ] {
        if is_met {
            features.push(feature);
        }
    }
    features
}
