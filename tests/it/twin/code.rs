//! A workspace as data, and the rules for which workspaces Terraform accepts.

/// Identifies a block even across moves. It is part of each name that the block ever has, as in
/// `r3` and `r3_1`.
pub type Id = usize;

/// Whether an address is that of a generated resource, and not of a data source or the like.
pub fn is_resource(address: &str) -> bool {
    address.contains("terraform_data.")
}

/// The resource block that an address, of a block or of an instance, belongs to. For a resource in
/// a shared module, that is the call.
pub fn block_of(address: &str) -> Id {
    let (_, name) = address.split_once(".r").expect(address);
    let mut digits = name.split(|letter: char| !letter.is_ascii_digit());
    digits.next().unwrap().parse().expect(address)
}

#[derive(Clone, Default, PartialEq)]
pub struct Code {
    /// A resource links only to earlier ones, so there is no cycle.
    pub groups: Vec<Group>,
    pub cluster: Option<Id>,
    /// How many stages there may be. If this is 0, none is declared, and all is in one.
    pub stages: usize,
    /// No stage is declared. The resources of the second stage depend on an in-cluster block.
    pub has_automatic_stages: bool,
    pub has_environments: bool,
    /// The forms that a new resource may have. One that is listed twice is twice as likely.
    pub forms: &'static [Form],
    /// This resource has a precondition that fails.
    pub failing: Option<Id>,
    /// The `removed` blocks of the latest edits.
    pub removed: Vec<Removed>,
    pub last_id: Id,
}

/// A module's resources, or some of the root's.
#[derive(Clone, PartialEq)]
pub struct Group {
    pub module: Option<Module>,
    pub resources: Vec<Resource>,
}

#[derive(Clone, PartialEq)]
pub struct Module {
    pub id: Id,
    pub renames: usize,
    pub keys: Keys,
    /// The stage that has this group as a target.
    pub stage: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub struct Resource {
    pub id: Id,
    pub form: Form,
    pub renames: usize,
    pub keys: Keys,
    /// The stage that has this resource as a target.
    pub stage: Option<usize>,
    /// Changing this updates the resource.
    pub revision: usize,
    /// Changing this replaces the resource.
    pub generation: usize,
    pub create_before_destroy: bool,
    pub has_output: bool,
    pub links: Vec<(Link, Id)>,
}

/// How a resource is written. Each but `Plain` and `Lookup` has a provisioner.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    /// A `timestamp()` trigger replaces it in every apply.
    Migration,
    /// It reads a data source that answers anew, and so is updated in every apply.
    Lookup,
    /// Its provisioner reads its module's ephemeral password.
    PasswordReader,
    /// It is a call of a local module whose resource is replaced in every apply.
    JobCall,
    /// It is a call of a local module whose resource is updated in every apply.
    SyncCall,
    /// It is a call of a downloaded module whose resource has `path.module` in a trigger.
    DownloadCall,
}

impl Form {
    pub fn is_call(self) -> bool {
        matches!(self, Self::JobCall | Self::SyncCall | Self::DownloadCall)
    }

    pub fn is_in_every_plan(self) -> bool {
        matches!(
            self,
            Self::Migration | Self::Lookup | Self::JobCall | Self::SyncCall
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Single,
    Count(usize),
    ForEach(&'static [&'static str]),
}

/// How a resource depends on another.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// The resource is updated with every change of the other.
    ReadsValue,
    /// The resource is updated when the other is replaced.
    ReadsId,
    /// The resource is replaced when the other is.
    ReplacedWithId,
    DependsOn,
    ReplaceTriggeredBy,
}

#[derive(Clone, PartialEq)]
pub struct Removed {
    pub id: Id,
    pub destroy: bool,
}

impl Group {
    /// The module's ID, or none for the root.
    pub fn scope(&self) -> Option<Id> {
        self.module.as_ref().map(|module| module.id)
    }

    pub fn is_keyed(&self) -> bool {
        self.module
            .as_ref()
            .is_some_and(|module| module.keys != Keys::Single)
    }
}

impl Resource {
    /// Whether it reads its module's common data source, and not one of its own.
    pub fn shares_lookup(&self) -> bool {
        self.form == Form::Lookup && !self.id.is_multiple_of(4)
    }
    pub fn linked(&self, link: Link) -> impl Iterator<Item = Id> {
        self.links
            .iter()
            .filter(move |(kind, _)| *kind == link)
            .map(|(_, id)| *id)
    }
}

impl Code {
    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn resources(&self) -> impl Iterator<Item = (&Group, &Resource)> {
        self.groups.iter().flat_map(|group| {
            group
                .resources
                .iter()
                .map(move |resource| (group, resource))
        })
    }

    /// The resources that have an instance.
    pub fn built(&self) -> impl Iterator<Item = (&Group, &Resource)> {
        self.resources().filter(|(group, resource)| {
            let module = group.module.as_ref();
            resource.keys != Keys::Count(0)
                && module.is_none_or(|module| module.keys != Keys::Count(0))
        })
    }

    /// Whether the resource depends directly on the in-cluster block.
    pub fn is_inside(&self, resource: &Resource) -> bool {
        self.has_automatic_stages && resource.stage == Some(1) && self.cluster != Some(resource.id)
    }

    /// Every pair of blocks that may have to share a step although neither depends on the other.
    pub fn ties(&self) -> Vec<(Id, Id)> {
        let mut ties = Vec::new();
        for (group, one) in self.resources() {
            for (its_group, other) in self.resources().filter(|(_, other)| other.form == one.form) {
                let shares_password =
                    one.form == Form::PasswordReader && group.scope() == its_group.scope();
                let shares_lookup = one.shares_lookup()
                    && other.shares_lookup()
                    && group.scope() == its_group.scope();
                if shares_password || shares_lookup || one.form == Form::SyncCall {
                    ties.push((one.id, other.id));
                }
            }
        }
        ties
    }

    pub fn resources_mut(&mut self) -> impl Iterator<Item = &mut Resource> {
        self.groups
            .iter_mut()
            .flat_map(|group| &mut group.resources)
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.groups.iter().filter_map(|group| group.module.as_ref())
    }

    pub fn find(&self, id: Id) -> Option<(&Group, &Resource)> {
        self.resources().find(|(_, resource)| resource.id == id)
    }

    /// Every pair of a block and a block that it links to.
    pub fn dependencies(&self) -> impl Iterator<Item = (Id, Id)> {
        self.resources()
            .flat_map(|(_, resource)| resource.links.iter().map(|(_, to)| (resource.id, *to)))
    }

    /// Whether Terraform accepts this code after `before` has been applied.
    pub fn can_follow(&self, before: &Self) -> bool {
        (3..=10).contains(&self.resources().count())
            && self.links_hold()
            && self.calls_have_no_lifecycle()
            && self.has_one_cluster_at_most()
            && self.moves_can_be_written(before)
    }

    fn links_hold(&self) -> bool {
        self.resources()
            .enumerate()
            .all(|(place, (group, resource))| {
                resource.links.iter().all(|&(link, id)| {
                    let mut earlier = self.resources().take(place);
                    earlier
                        .find(|(_, other)| other.id == id)
                        .is_some_and(|(its_group, other)| {
                            let can_trigger =
                                its_group.scope() == group.scope() && other.keys != Keys::Count(0);
                            link != Link::ReplaceTriggeredBy || can_trigger
                        })
                })
            })
    }

    fn calls_have_no_lifecycle(&self) -> bool {
        let is_call = |id: Id| self.find(id).is_some_and(|(_, found)| found.form.is_call());
        self.resources().all(|(_, resource)| {
            let mut triggers = resource.linked(Link::ReplaceTriggeredBy);
            if resource.form.is_call() {
                return !resource.create_before_destroy && triggers.next().is_none();
            }
            !triggers.any(is_call)
        })
    }

    /// With several clusters, `--allow-cluster-destroy` would need their addresses.
    fn has_one_cluster_at_most(&self) -> bool {
        self.cluster.is_none_or(|id| {
            self.find(id).is_some_and(|(group, cluster)| {
                !group.is_keyed() && cluster.keys == Keys::Single && !cluster.form.is_call()
            })
        })
    }

    /// One `moved` block can take a resource into or out of a module only if that module has no
    /// keys and is not itself moved.
    fn moves_can_be_written(&self, before: &Self) -> bool {
        let is_still = |group: &Group| {
            let is_same = |module: &Module| {
                let same = |other: &Module| {
                    (other.id, other.renames, other.keys)
                        == (module.id, module.renames, Keys::Single)
                };
                before.modules().any(same) && self.modules().any(same)
            };
            group.module.as_ref().is_none_or(is_same)
        };
        self.resources().all(|(group, resource)| {
            before.find(resource.id).is_none_or(|(old, _)| {
                old.scope() == group.scope() || is_still(old) && is_still(group)
            })
        })
    }
}
