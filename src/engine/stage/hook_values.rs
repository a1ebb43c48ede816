//! Finds out which planned values a hook has changed. An approved run accepts those, and no others.
//!
//! A hook can change anything that a data source reads, so only a plan just before it and another
//! just after it can show what it has done. A value that differed before the hook is still refused.

use std::collections::BTreeSet;

use crate::engine::access::Access;
use crate::engine::approval::values::Difference;
use crate::engine::writer::{Writer, edits_so_far};
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, PlanMode, Scope};

pub struct HookWatch {
    differed_before: BTreeSet<Difference>,
    has_steps_left: bool,
}

impl HookWatch {
    /// Call this before the hook. Returns None if the values cannot be read from the plan.
    pub async fn start(
        access: &mut Access<'_>,
        writer: &Writer<'_>,
        has_steps_left: bool,
    ) -> Result<Option<Self>> {
        let mut differed_before = BTreeSet::new();
        if has_steps_left {
            let plan = access.plan(PlanMode::Normal, Scope::Whole).await?;
            let Some(edits) = edits_so_far(access, &plan).await? else {
                return Ok(None);
            };
            differed_before = writer.differences(access.project(), &edits);
        }
        Ok(Some(Self {
            differed_before,
            has_steps_left,
        }))
    }

    /// Adds the values that the hook has changed to the approval. If the hook has led to a new
    /// survey, `survey` is its plan.
    pub async fn finish(
        self,
        access: &mut Access<'_>,
        writer: &mut Writer<'_>,
        survey: Option<Plan>,
    ) -> Result<()> {
        let plan = match survey {
            Some(survey) => survey,
            None if self.has_steps_left => {
                let plan = access.plan(PlanMode::Normal, Scope::Whole).await?;
                // The next hook or the last step may ask for the same plan.
                if plan.errors.is_empty() {
                    access.cache_plan(plan.clone());
                }
                plan
            }
            None => return Ok(()),
        };
        let Some(edits) = edits_so_far(access, &plan).await? else {
            return Ok(());
        };
        let from_hook = &writer.differences(access.project(), &edits) - &self.differed_before;
        if !from_hook.is_empty() {
            access.note(format!(
                "the hook has changed these values, which the approval allows: {}",
                some_of(&from_hook)
            ));
            writer.accept_values(access.project(), &edits, &from_hook);
        }
        Ok(())
    }
}
