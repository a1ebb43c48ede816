//! Decides which values may differ from those that were agreed.

use std::collections::BTreeSet;

use crate::model::edits::{Edited, OUTPUT_VALUE};
use crate::project::Project;
use crate::project::catalog::caller_attributes;
use crate::project::config::MayDiffer;
use crate::project::workspace::{Origin, OriginTracer, Workspace};

/// Where the agreed values are compared: in the run that showed them, or in another job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Horizon {
    /// After a question at a terminal. The caller and the checkout stay the same, and the digests
    /// stay in memory, so sensitive values are compared too.
    SameRun,
    /// Under an approval file.
    AnotherJob,
}

pub struct Exemptions<'p> {
    workspace: &'p Workspace,
    may_differ: &'p [MayDiffer],
    tracer: OriginTracer<'p>,
    horizon: Horizon,
}

/// What may differ in one resource or output.
#[derive(Default)]
pub struct Exempt {
    /// Attributes or members of them, each with the reason.
    pub parts: Vec<(Vec<String>, &'static str)>,
    /// The attributes that the code sets. The provider computes the others.
    pub written: BTreeSet<String>,
    /// The attributes or members that are computed from a managed resource.
    pub from_resources: Vec<Vec<String>>,
    pub sensitive_values: bool,
    pub has_provisioner: bool,
}

impl<'p> Exemptions<'p> {
    pub fn new(project: &'p Project, horizon: Horizon) -> Self {
        Self {
            workspace: &project.workspace,
            may_differ: &project.config.may_differ,
            tracer: project.workspace.origin_tracer(caller_attributes),
            horizon,
        }
    }

    pub fn of(&mut self, edited: &Edited) -> Exempt {
        let mut exempt = Exempt {
            sensitive_values: self.horizon == Horizon::AnotherJob,
            ..Exempt::default()
        };
        let (origins, prefix) = match edited {
            Edited::Resource(address) => {
                exempt.written = self.workspace.written_attributes(&address.block());
                exempt.has_provisioner = self.workspace.has_provisioner(&address.block());
                (self.tracer.of_resource(&address.block()), None)
            }
            Edited::Output(name) => {
                exempt.written.insert(OUTPUT_VALUE.to_owned());
                (self.tracer.of_output(name), Some(OUTPUT_VALUE.to_owned()))
            }
        };
        for (path, origin) in origins {
            let path = Vec::from_iter(prefix.iter().cloned().chain(path));
            if origin == Origin::Resource {
                exempt.from_resources.push(path.clone());
            }
            if let Some(reason) = self.reason(edited, origin) {
                exempt.parts.push((path, reason));
            }
        }
        for entry in self.may_differ {
            if entry.is_about(edited) {
                let reason = "listed in `may_differ`";
                exempt.parts.push((entry.path.clone(), reason));
            }
        }
        exempt
    }

    /// Why a value with this origin may differ, if it may.
    fn reason(&self, edited: &Edited, origin: Origin) -> Option<&'static str> {
        match origin {
            Origin::PlanTime => Some("from `plantimestamp()`"),
            // Such an output only reports a resource's attribute, which any refresh may change.
            Origin::Resource if matches!(edited, Edited::Output(_)) => Some("read from a resource"),
            Origin::Resource | Origin::Sought => None,
            _ if self.horizon == Horizon::SameRun => None,
            Origin::Caller => Some("from the caller's identity"),
            Origin::CiVariable => Some("from a `TF_VAR_ci_*` variable"),
            Origin::Checkout => Some("from the checkout's path"),
        }
    }
}

impl Exempt {
    /// Why the part at this path may differ, if the code or `may_differ` says that it may.
    pub fn reason(&self, path: &[&str]) -> Option<&'static str> {
        let leads_to_it =
            |part: &[String]| path.get(..part.len()).is_some_and(|start| part == start);
        let found = self.parts.iter().find(|(part, _)| leads_to_it(part));
        found.map(|(_, reason)| *reason)
    }

    /// Whether the part at this path, or anything in it, may differ.
    pub fn frees_some_of(&self, path: &[&str]) -> bool {
        self.parts.iter().any(|(part, _)| overlap(part, path))
    }

    /// Whether no provider has a say in how this part spells an empty value. What is read from a
    /// resource can turn from null into an empty object with that resource's first refresh.
    pub fn is_spelled_by_code(&self, path: &[&str]) -> bool {
        let is_written = path.first().is_some_and(|name| !self.is_computed(name));
        is_written && !self.from_resources.iter().any(|part| overlap(part, path))
    }

    pub fn is_computed(&self, attribute: &str) -> bool {
        !self.written.contains(attribute)
    }

    /// Whether the provider computes this attribute and some argument is exempt. The attribute may
    /// then differ too, as `tags_all` does when `tags` does.
    pub fn follows_an_exempt_argument(&self, attribute: &str) -> bool {
        let mut exempt_attributes = self.parts.iter().filter_map(|(path, _)| path.first());
        self.is_computed(attribute) && exempt_attributes.any(|name| !self.is_computed(name))
    }
}

/// Whether one of the two paths leads into the other.
pub fn overlap(one: &[String], other: &[&str]) -> bool {
    one.iter().zip(other).all(|(one, other)| one == other)
}
