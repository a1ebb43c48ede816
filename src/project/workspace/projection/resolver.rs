//! Resolves the names at one position to generated code.

use std::collections::BTreeSet;

use super::code::{Code, quote};
use super::definitions::{Definitions, Position, Subject, View, iterator};
use super::instances::{collection, if_remaining, remaining, without_gaps};
use super::translate::Names;
use crate::model::address::Key;
use crate::project::workspace::flow::output_read;
use crate::project::workspace::reference::{self, Referent};
use crate::project::workspace::syntax::Step;
use crate::project::workspace::tree::{ROOT, Scope, ScopeId};

pub struct Resolver<'r, 'a> {
    pub definitions: &'r mut Definitions<'a>,
    pub position: &'r Position<'a>,
}

impl Names for Resolver<'_, '_> {
    fn name<'e>(&mut self, root: &'e str, steps: &'e [Step]) -> (Code, &'e [Step]) {
        if self.position.iterators.iter().any(|name| name == root) {
            return (Code::known(iterator(root)), steps);
        }
        let resolved = reference::resolve(root, steps);
        let found = resolved.and_then(|(referent, rest)| self.referent(referent, rest));
        found.unwrap_or((Code::unknown(), &[]))
    }

    fn has_maps_as_objects(&self) -> bool {
        self.definitions.view == View::Planned
    }

    fn call(&self, function: &str, _arguments: &str) -> Option<String> {
        // `console` makes no plan, and so has no time of one.
        let is_now = function == "plantimestamp" && self.definitions.view == View::PartlyPlanned;
        is_now.then(|| "timestamp()".to_owned())
    }

    fn root_folder(&self) -> String {
        self.definitions.context.root.to_string_lossy().into_owned()
    }
}

impl<'a> Resolver<'_, 'a> {
    fn scope(&self) -> &'a Scope {
        &self.definitions.tree.scopes[self.position.scope]
    }

    fn referent<'e>(
        &mut self,
        referent: Referent<'_>,
        rest: &'e [Step],
    ) -> Option<(Code, &'e [Step])> {
        let Position {
            scope, instance, ..
        } = self.position;
        let subject = match referent {
            Referent::Variable(name) if *scope == ROOT => {
                self.scope().module.variables.get(name)?;
                return Some((Code::known(format!("var.{name}")), rest));
            }
            Referent::Variable(name) => Subject::Input(name.to_owned()),
            Referent::Local(name) => Subject::Local(name.to_owned()),
            Referent::Resource(name) => Subject::Resource(name),
            Referent::Module(name) => return self.module(name, rest),
            Referent::Context(root, name) => return Some((self.context(root, name)?, rest)),
        };
        Some((self.definitions.read(*scope, instance, subject), rest))
    }

    fn context(&mut self, root: &str, name: &str) -> Option<Code> {
        Some(match (root, name, &self.position.each) {
            ("path", "cwd", _) => Code::string(&self.root_folder()),
            ("path", "module", _) if self.position.scope != ROOT => {
                Code::string(&self.scope().folder.to_string_lossy())
            }
            ("path", "module" | "root", _) => Code::string("."),
            ("terraform" | "tofu", "workspace", _) => {
                Code::string(&self.definitions.context.workspace_name)
            }
            ("count", "index", Some((Key::Index(index), _))) => Code::known(index.to_string()),
            ("each", "key", Some((Key::Name(key), _))) => Code::string(key),
            ("each", "value", Some((Key::Name(key), Some(for_each)))) => {
                let outside = Position {
                    each: None,
                    ..self.position.clone()
                };
                let mut all = self.definitions.translate(&outside, for_each);
                all.gaps = all.gaps.member(Some(key));
                // A set has no index, but a loop gives its elements as keys.
                all.map(|all| format!("{{for k, v in {all} : k => v}}[{}]", quote(key)))
            }
            _ => return None,
        })
    }

    fn module<'e>(&mut self, name: &str, steps: &'e [Step]) -> Option<(Code, &'e [Step])> {
        let child = *self.scope().children.get(name)?;
        let call = &self.scope().module.calls.get(name)?.body;
        let keyed = call.repetition().is_some();
        let output = output_read(keyed, steps);
        if !keyed {
            return Some((self.outputs(child, name, None, output), steps));
        }
        let repetition = self.definitions.repetition(self.position, call);
        if let Some((first, rest)) = steps.split_first()
            && let Some(written) = first.key()
        {
            let key = match call.get("count") {
                Some(_) => Key::Index(written.parse().ok()?),
                None => Key::Name(written.to_owned()),
            };
            let instance = self.outputs(child, name, Some(key.clone()), output);
            return Some(match repetition {
                Some(repetition) => (if_remaining(&key, &repetition, instance), rest),
                None => (instance, rest),
            });
        }
        let keys = self.keys_in_state(child, name)?.into_iter();
        let instances = keys.map(|key| (key.clone(), self.outputs(child, name, key, output)));
        let Some(repetition) = repetition else {
            return Some((collection(call, instances.collect())?, steps));
        };
        let instances = instances.map(|(key, instance)| (key, without_gaps(instance)));
        let stored = collection(call, instances.collect())?;
        Some((remaining(call, &repetition, stored), steps))
    }

    /// The keys of a module's instances in the state. Returns None for a module without resources,
    /// because the state does not record its instances.
    fn keys_in_state(&self, child: ScopeId, name: &str) -> Option<BTreeSet<Option<Key>>> {
        if self.definitions.view == View::PartlyPlanned {
            return None;
        }
        let scopes = &self.definitions.tree.scopes;
        let mut inside = scopes
            .iter()
            .filter(|scope| scopes[child].path.contains(&scope.path));
        if inside.all(|scope| scope.module.resources.is_empty()) {
            return None;
        }
        let instances = self.definitions.state.instances.iter();
        let keys = instances.filter_map(|instance| {
            let calls = instance.address.module.0.as_slice();
            let (call, key) = calls.strip_prefix(&*self.position.instance.0)?.first()?;
            (call == name).then(|| key.clone())
        });
        Some(keys.collect())
    }

    /// One instance of a module, as an object of all its outputs or of the `only` one read.
    fn outputs(
        &mut self,
        child: ScopeId,
        name: &str,
        key: Option<Key>,
        only: Option<&str>,
    ) -> Code {
        let mut instance = self.position.instance.clone();
        instance.0.push((name.to_owned(), key));
        let outputs = self.definitions.tree.scopes[child].module.outputs.keys();
        let outputs = outputs.filter(|output| only.is_none_or(|only| only == *output));
        let members = outputs.map(|output| {
            let subject = Subject::Output(output.clone());
            let code = self.definitions.read(child, &instance, subject);
            (output.clone(), code)
        });
        Code::object(members.collect())
    }
}
