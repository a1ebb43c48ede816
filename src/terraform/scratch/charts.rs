//! Renders charts with the workspace's own Helm provider, in one plan of `helm_template` data
//! sources. The provider is given no cluster: the arguments say what the cluster can do.
//!
//! A large chart's manifest does not fit into a line of the log, so the results are read from the
//! saved plan. Terraform saves that even if some of the charts fail.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::chart_files;
use super::folder::{PROVIDER, literal};
use crate::kubernetes;
use crate::model::change::Diagnostic;
use crate::model::hex;
use crate::ports::charts::{ChartRequest, ChartTraits, Rendering};
use crate::ports::cloud::CloudProvider;
use crate::terraform::Driver;
use crate::terraform::call::arguments::words;
use crate::terraform::call::json_log::JsonLog;
use crate::terraform::plan::archive;

const TIME_LIMIT: Duration = Duration::from_secs(180);
const PLAN_FILE: &str = "charts.tfplan";
const FILE_ARGUMENTS: [&str; 3] = [
    "repository_ca_file",
    "repository_cert_file",
    "repository_key_file",
];

/// A request whose paths hold in a scratch folder.
struct Chart<'r> {
    number: usize,
    provider: &'r CloudProvider,
    variants: Vec<Value>,
    traits: Option<ChartTraits>,
    local_path: Option<PathBuf>,
    /// A digest of the arguments and the chart's files. An equal chart is not rendered again.
    key: String,
}

#[derive(Deserialize)]
struct SavedState {
    #[serde(default)]
    resources: Vec<SavedResource>,
}

#[derive(Deserialize)]
struct SavedResource {
    name: String,
    instances: Vec<SavedInstance>,
}

#[derive(Deserialize)]
struct SavedInstance {
    attributes: Template,
}

#[derive(Deserialize)]
struct Template {
    name: String,
    namespace: String,
    manifest: Option<String>,
    crds: Option<Vec<String>>,
}

/// The result of one plan.
struct Templates {
    by_name: BTreeMap<String, Template>,
    errors: Vec<Diagnostic>,
}

impl Driver<'_> {
    pub(in crate::terraform) async fn render_templates(
        &self,
        requests: &[ChartRequest],
    ) -> Vec<Result<Rendering, String>> {
        let mut results = BTreeMap::new();
        let mut due = Vec::new();
        for (number, request) in requests.iter().enumerate() {
            let chart = self.locate(number, request);
            match self.renderings.borrow().get(&chart.key) {
                Some(rendering) => drop(results.insert(number, Ok(rendering.clone()))),
                None => due.push(chart),
            }
        }
        // Providers that differ only in their clusters share a call.
        while let Some(provider) = due.first().map(|chart| chart.provider) {
            let (charts, rest): (Vec<_>, Vec<_>) = due.into_iter().partition(|chart| {
                chart.provider.source == provider.source
                    && chart.provider.arguments == provider.arguments
            });
            due = rest;
            let templates = self.plan_templates(provider, &charts).await;
            for mut chart in charts {
                if chart.traits.is_none() {
                    // To render the chart, the provider has downloaded it into Helm's cache.
                    chart = self.locate(chart.number, &requests[chart.number]);
                }
                let result = match &templates {
                    Ok(templates) => templates.rendering_of(&chart),
                    Err(error) => Err(error.to_string()),
                };
                if let Ok(rendering) = &result {
                    self.renderings
                        .borrow_mut()
                        .insert(chart.key, rendering.clone());
                }
                results.insert(chart.number, result);
            }
        }
        results.into_values().collect()
    }

    fn locate<'r>(&self, number: usize, request: &'r ChartRequest) -> Chart<'r> {
        let root = &self.settings.directory;
        let mut variants = request.variants.clone();
        let mut files = None;
        let mut local_path = None;
        for arguments in &mut variants {
            files = chart_files::local(root, arguments);
            local_path = files
                .clone()
                .map(|path| path.canonicalize().unwrap_or(path));
            if let (Some(path), Some(members)) = (&files, arguments.as_object_mut()) {
                members.insert("chart".to_owned(), path.to_string_lossy().into());
                members.remove("repository");
            } else {
                let environment = &self.settings.environment;
                files = chart_files::downloaded(root, environment, &request.provider, arguments);
            }
            for name in FILE_ARGUMENTS {
                if let Some(path) = arguments[name].as_str().map(|path| root.join(path)) {
                    arguments[name] = path.to_string_lossy().into();
                }
            }
        }
        let mut digest = Sha256::new();
        digest.update(json!([request.provider.arguments, variants]).to_string());
        let values = json!(variants).to_string();
        let traits = files.and_then(|files| chart_files::read(&files, &values, &mut digest));
        Chart {
            number,
            provider: &request.provider,
            variants,
            traits,
            local_path,
            key: hex(&digest.finalize()),
        }
    }

    async fn plan_templates(
        &self,
        provider: &CloudProvider,
        charts: &[Chart<'_>],
    ) -> io::Result<Templates> {
        let scratch = self.scratch(provider)?;
        for chart in charts {
            let mut sources = json!({});
            for (variant, arguments) in chart.variants.iter().enumerate() {
                let mut arguments = literal(arguments);
                arguments["provider"] = PROVIDER.into();
                sources[chart.source_name(variant)] = arguments;
            }
            scratch.write(
                &chart.file_name(),
                &json!({"data": {"helm_template": sources}}),
            )?;
        }
        let out = format!("-out={PLAN_FILE}");
        let arguments = words(&["plan", "-json", "-input=false", "-lock=false", &out]);
        let mut log = JsonLog::default();
        let mut on_line = |line: &str| drop(log.parse_line(line));
        let command = self.prepare_in(&scratch, &arguments);
        let Some(status) = self.plan_within(command, TIME_LIMIT, &mut on_line).await? else {
            return Err(io::Error::other("the provider did not finish in time"));
        };
        log.ensure_error(status.success(), status);

        // Terraform saves no plan if the provider refuses an argument.
        let saved = archive::with_entry(&scratch.path().join(PLAN_FILE), "tfstate", |entry| {
            Ok(serde_json::from_reader::<_, SavedState>(BufReader::new(
                entry,
            ))?)
        });
        let mut by_name = BTreeMap::new();
        for mut resource in saved.map(|state| state.resources).unwrap_or_default() {
            if let Some(instance) = resource.instances.pop() {
                by_name.insert(resource.name, instance.attributes);
            }
        }
        let errors = log.applied.errors.clone();
        Ok(Templates { by_name, errors })
    }
}

impl Chart<'_> {
    /// Each chart has a file of its own, so an error's file name tells which chart it is about.
    fn file_name(&self) -> String {
        format!("chart-{}.tf.json", self.number)
    }

    fn source_name(&self, variant: usize) -> String {
        format!("chart_{}_{variant}", self.number)
    }
}

impl Templates {
    fn rendering_of(&self, chart: &Chart<'_>) -> Result<Rendering, String> {
        let mut rendering = Rendering {
            traits: chart.traits.clone(),
            local_path: chart.local_path.clone(),
            ..Rendering::default()
        };
        for variant in 0..chart.variants.len() {
            let template = self.by_name.get(&chart.source_name(variant));
            let template = template.ok_or_else(|| self.error_of(chart))?;
            let objects_in = |text: &str| {
                kubernetes::objects_in(text, &template.namespace, &template.name)
                    .map_err(|fault| fault.detail)
            };
            let manifest = template.manifest.as_deref().unwrap_or_default();
            rendering.variants.push(objects_in(manifest)?);
            if variant == 0 {
                for file in template.crds.iter().flatten() {
                    // An upgrade does not read these files, so it does not fail for them either.
                    rendering
                        .definitions
                        .extend(objects_in(file).unwrap_or_default());
                }
            }
        }
        Ok(rendering)
    }

    fn error_of(&self, chart: &Chart<'_>) -> String {
        let is_own = |error: &&Diagnostic| {
            let location = error.location.as_ref();
            location.is_some_and(|location| location.file == *chart.file_name())
        };
        match self.errors.iter().find(is_own) {
            Some(error) => error.one_line(),
            // The details of another chart's error may quote that chart's values.
            None => match self.errors.first() {
                Some(error) => error.summary.split(": ").take(1).collect(),
                None => "Terraform gave no result".to_owned(),
            },
        }
    }
}
