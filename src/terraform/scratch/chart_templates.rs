//! Reads from a chart's templates where a rendering may differ from a real upgrade.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::ports::charts::ChartTraits;
use crate::ports::drain::DEFINITION;

const CLAIM: &str = "PersistentVolumeClaim";
const KINDS_WITH_DATA: [&str; 3] = [CLAIM, "Namespace", DEFINITION];

/// What a chart and its subcharts can render.
pub struct Texts {
    templates: Vec<String>,
    /// Whether `tpl` may be given a `lookup`, from the values or from a file that is no template.
    has_lookup_for_tpl: bool,
    /// Whether a StatefulSet may have `whenDeleted: Delete`. Without that, its claims outlive it.
    may_delete_claims_with_set: bool,
}

impl Texts {
    /// `values` is a text that holds the release's values.
    pub fn with_values(values: &str) -> Self {
        Self {
            templates: Vec::new(),
            has_lookup_for_tpl: calls_lookup(values),
            may_delete_claims_with_set: values.contains("Delete"),
        }
    }

    pub fn add(&mut self, path: &str, text: &str) {
        static DELETES_CLAIMS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"whenDeleted\b.*\bDelete\b").expect("the pattern is valid")
        });
        if path.ends_with("NOTES.txt") || path.ends_with(".md") {
            return;
        }
        self.may_delete_claims_with_set |= DELETES_CLAIMS.is_match(text);
        if text.contains("{{") {
            self.has_lookup_for_tpl |= !path.contains("/templates/") && calls_lookup(text);
            self.templates.push(text.to_owned());
        }
    }

    pub fn traits(&self) -> ChartTraits {
        let mut traits = examine(&self.templates, self.has_lookup_for_tpl);
        if !self.may_delete_claims_with_set {
            traits.conditional_storage.remove("StatefulSet");
        }
        traits
    }
}

fn calls_lookup(text: &str) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{[^}]*\blookup\s").expect("the pattern is valid"));
    CALL.is_match(text)
}

/// What is known so far of a chart's named templates. Each name has its quotes.
#[derive(Clone, Default, PartialEq)]
struct NamedTemplates {
    /// Those that use `lookup` or the release's revision, themselves or through an `include`.
    varying: BTreeSet<String>,
    /// Those that are included under a condition, or with an argument, which an upgrade may decide
    /// otherwise.
    conditional: BTreeSet<String>,
    /// Whether a template with a computed name is included in that way. It may be any of them.
    is_any_conditional: bool,
    /// The fields that `set` changes in that way, such as `.Values.exists`. All templates share them.
    changed_fields: BTreeSet<String>,
}

/// What else than `lookup` and the release's revision may have another result in a real upgrade.
#[derive(Clone, Copy)]
struct Unknowns {
    tpl: bool,
    capabilities: bool,
}

fn examine(templates: &[String], has_lookup_for_tpl: bool) -> ChartTraits {
    let with_cluster = Unknowns {
        tpl: has_lookup_for_tpl,
        capabilities: false,
    };
    let without_cluster = Unknowns {
        capabilities: true,
        ..with_cluster
    };
    ChartTraits {
        conditional_storage: examine_all(templates, without_cluster).conditional_storage,
        ..examine_all(templates, with_cluster)
    }
}

/// Any file may include what any other defines, so all are read until nothing new is learned.
fn examine_all(templates: &[String], unknowns: Unknowns) -> ChartTraits {
    let mut traits = ChartTraits::default();
    let mut named = NamedTemplates::default();
    loop {
        let known = named.clone();
        for text in templates {
            examine_template(text, unknowns, &mut named, &mut traits);
        }
        if named == known {
            return traits;
        }
    }
}

fn examine_template(
    text: &str,
    unknowns: Unknowns,
    named: &mut NamedTemplates,
    traits: &mut ChartTraits,
) {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?sm)\{\{-?\s*(.*?)-?\}\}|(^[ -]+)?\bkind:\s*["']?([A-Z]\w*)"#)
            .expect("the pattern is valid")
    });
    // For each open block, whether its condition may have another result in a real upgrade.
    let mut blocks = Vec::new();
    let mut looked_up: Vec<&str> = Vec::new();
    let mut definition: Option<&str> = None;
    let mut outer_variables = 0;
    let has_storage = text.contains("storage:") || text.contains("storageClass");
    let has_claim_templates = text.contains("volumeClaimTemplates");
    for part in PARTS.captures_iter(text) {
        let Some(action) = part.get(1).map(|action| action.as_str()) else {
            let (kind, is_indented) = (&part[3], part.get(2).is_some());
            traits.has_claim |= !is_indented && kind == CLAIM;
            // An indented kind mostly refers to another object, but may be an item of a `List`.
            let is_object = !is_indented || KINDS_WITH_DATA.contains(&kind);
            if is_object && blocks.contains(&true) {
                traits.conditional_kinds.insert(kind.to_owned());
                let is_claim_template = is_indented && kind == CLAIM && has_claim_templates;
                // Many a CRD has storage in its schema, and is rendered only for a served API.
                let holds_data =
                    kind != DEFINITION && (has_storage || KINDS_WITH_DATA.contains(&kind));
                if holds_data && !is_claim_template {
                    traits.conditional_storage.insert(kind.to_owned());
                }
            }
            continue;
        };
        if action.starts_with("/*") {
            continue;
        }
        let words = action.split(|letter: char| letter.is_whitespace() || "()|".contains(letter));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let uses_lookup = words.contains(&"lookup") || (unknowns.tpl && words.contains(&"tpl"));
        let reads_revision = ["IsUpgrade", "IsInstall", "Revision"]
            .iter()
            .any(|field| action.contains(&format!(".Release.{field}")));
        traits.uses_lookup |= uses_lookup;
        traits.reads_revision |= reads_revision;
        let reads_capabilities = unknowns.capabilities && action.contains(".Capabilities");
        let mut fields = named.changed_fields.iter();
        let reads_changed_field = fields.any(|field| action.contains(field.as_str()));
        let mut variables = words.iter().filter_map(|word| word.split('.').next());
        let reads_variable = variables.any(|variable| looked_up.contains(&variable));
        let mut varies = uses_lookup || reads_revision || reads_capabilities || reads_changed_field;
        let includes = words
            .iter()
            .filter(|word| matches!(**word, "include" | "template"));
        let has_varying_argument =
            includes.count() > 1 && words.iter().any(|word| named.varying.contains(*word));
        let is_conditional =
            varies || reads_variable || has_varying_argument || blocks.contains(&true);
        for pair in words.windows(2) {
            let ["include" | "template", name] = *pair else {
                continue;
            };
            if name.starts_with('"') {
                varies |= named.varying.contains(name);
                if is_conditional {
                    named.conditional.insert(name.to_owned());
                }
            } else if !action.contains(".Template.BasePath") {
                // That path names a whole file, which charts include for its checksum.
                varies |= !named.varying.is_empty();
                named.is_any_conditional |= is_conditional;
            }
        }
        if varies && let Some(name) = definition {
            named.varying.insert(name.to_owned());
        }
        let may_differ = varies || reads_variable;
        match words[..] {
            [result, ":=" | "=", "set", dictionary, key, ..] if may_differ || is_conditional => {
                if result != "$_" {
                    looked_up.push(result);
                }
                if dictionary == "$" || dictionary.contains('.') {
                    let path = dictionary.trim_start_matches('$').trim_end_matches('.');
                    let key = key.trim_matches('"');
                    named.changed_fields.insert(format!("{path}.{key}"));
                } else if dictionary.starts_with('$') {
                    looked_up.push(dictionary);
                }
            }
            [variable, ":=" | "=", ..] if may_differ => looked_up.push(variable),
            [variable, "=", ..] if blocks.contains(&true) => looked_up.push(variable),
            ["define", name, ..] => {
                definition = Some(name);
                outer_variables = looked_up.len();
                blocks.push(named.is_any_conditional || named.conditional.contains(name));
            }
            ["if" | "with" | "range" | "block", ..] => blocks.push(may_differ),
            ["else", ..] => {
                if let Some(block) = blocks.last_mut() {
                    *block |= may_differ;
                }
            }
            ["end"] => {
                blocks.pop();
                if blocks.is_empty() && definition.is_some() {
                    definition = None;
                    // A named template's variables are its own.
                    looked_up.truncate(outer_variables);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_conditional_only_inside_a_block_that_an_upgrade_may_decide_otherwise() {
        for (template, expected) in [
            ("{{ if .Values.on }}CLAIM{{ end }}", (false, false, false)),
            ("{{/* lookup */}}# lookup\nCLAIM", (false, false, false)),
            ("{{- if .Release.IsInstall -}}CLAIM", (false, true, true)),
            (
                "{{ if $.Release.IsUpgrade }}{{ end }}CLAIM",
                (false, true, false),
            ),
            ("{{ if not (lookup 1) }}CLAIM", (true, false, true)),
            (
                "{{ $old := lookup 1 }}{{ if not $old }}CLAIM",
                (true, false, true),
            ),
            (
                "{{ $old := lookup 1 }}CLAIM {{ if $old }}",
                (true, false, false),
            ),
        ] {
            let traits = examine(
                &[template.replace("CLAIM", "kind: PersistentVolumeClaim")],
                false,
            );
            let found = (
                traits.uses_lookup,
                traits.reads_revision,
                traits.conditional_kinds.contains("PersistentVolumeClaim"),
            );
            assert_eq!(found, expected, "{template}");
            assert!(traits.has_claim, "{template}");
        }
    }

    #[test]
    fn the_kind_of_any_conditional_object_is_noted_but_not_that_of_a_reference() {
        let template = "{{ if not (lookup 1) }}\nkind: Namespace\n---\nkind: 'Cluster'\n\
                        ref:\n  kind: StatefulSet\n{{ end }}\nkind: Service";
        let traits = examine(&[template.to_owned()], false);
        assert_eq!(
            Vec::from_iter(traits.conditional_kinds),
            ["Cluster", "Namespace"]
        );
    }

    #[test]
    fn tpl_counts_as_a_lookup_only_if_the_values_have_one() {
        let template = "{{ if tpl .Values.on . }}kind: Namespace{{ end }}";
        for (values, expected) in [
            ("on: '{{ not (lookup 1) }}'", true),
            ("on: '{{ .Release.Name }}' # lookup table", false),
        ] {
            let kinds = examine(&[template.to_owned()], calls_lookup(values)).conditional_kinds;
            assert_eq!(kinds.contains("Namespace"), expected, "{values}");
        }
    }

    #[test]
    fn capabilities_make_only_storage_conditional() {
        for (object, expected) in [
            ("kind: PersistentVolumeClaim", true),
            ("kind: Cluster\nspec:\n  storage: {size: 1Gi}", true),
            ("kind: Route", false),
            ("kind: CustomResourceDefinition\nstorage: true", false),
            ("{{ end }}kind: PersistentVolumeClaim", false),
        ] {
            let template = ["{{ if .Capabilities.APIVersions.Has 1 }}", object].concat();
            let traits = examine(&[template], false);
            assert_eq!(
                traits.conditional_storage.len(),
                usize::from(expected),
                "{object}"
            );
            assert!(traits.conditional_kinds.is_empty(), "{object}");
        }
    }

    #[test]
    fn a_conditional_stateful_set_is_storage_only_if_it_may_delete_its_claims() {
        let template = "{{ if .Release.IsUpgrade }}\nkind: StatefulSet\nvolumeClaimTemplates:\n  \
                        - kind: PersistentVolumeClaim\n    storage: 1Gi\n{{ end }}";
        for (defaults, values, expected) in [
            ("whenDeleted: Retain", "replicas: 2", None),
            ("whenDeleted: Delete", "replicas: 2", Some("StatefulSet")),
            ("policy: Retain", "policy: Delete", Some("StatefulSet")),
        ] {
            let mut texts = Texts::with_values(values);
            texts.add("redis/values.yaml", defaults);
            texts.add("redis/templates/set.yaml", template);
            let storage = Vec::from_iter(texts.traits().conditional_storage);
            assert_eq!(storage, expected.as_slice(), "{defaults}, {values}");
        }
    }

    #[test]
    fn a_lookup_is_followed_through_variables_and_named_templates() {
        let helpers = r#"
            {{ define "outer" }}{{ include "exists" . }}{{ end }}
            {{ define "exists" }}{{ if .on }}{{ end }}{{ $old := lookup 1 }}{{ end }}
            {{ define "first" }}{{ .Release.IsInstall }}{{ end }}
            {{ define "plain" }}{{ $old := 1 }}{{ if $old }}kind: Namespace{{ end }}{{ end }}
            {{ define "object" }}kind: Namespace{{ end }}
        "#;
        for (template, expected) in [
            ("{{ $ns := lookup 1 }}{{ if not $ns.metadata }}OBJECT", true),
            ("{{ $ns := lookup 1 }}{{ if $nsName }}OBJECT", false),
            (
                "{{ range (lookup 1).items }}{{ $a = true }}{{ end }}{{ if $a }}OBJECT",
                true,
            ),
            (
                "{{ range .items }}{{ $a = true }}{{ end }}{{ if $a }}OBJECT",
                false,
            ),
            (r#"{{ if not (include "exists" .) }}OBJECT"#, true),
            (r#"{{ if include "outer" . }}OBJECT"#, true),
            ("{{ if include (print .name) . }}OBJECT", true),
            ("{{ if lookup 1 }}{{ include .name . }}", true),
            ("{{ include .name . }}", false),
            (
                r#"{{ if lookup 1 }}{{ include (print $.Template.BasePath "/a") . }}"#,
                false,
            ),
            (r#"{{ include "plain" (lookup 1) }}"#, true),
            (
                r#"{{ $a := lookup 1 }}{{ include "plain" (dict "a" $a) }}"#,
                true,
            ),
            (
                r#"{{ $_ := set $d "a" (lookup 1) }}{{ if $d.a }}OBJECT"#,
                true,
            ),
            (r#"{{ $_ := set $d "a" 1 }}{{ if $d.a }}OBJECT"#, false),
            (
                r#"{{ $c := set (deepCopy .Values) "a" (lookup 1) }}{{ if $c.a }}OBJECT"#,
                true,
            ),
            (
                r#"{{ $_ := set (dict) "a" (lookup 1) }}{{ if dict 1 }}OBJECT"#,
                false,
            ),
            (
                r#"{{ include "plain" (dict "a" (include "exists" .)) }}"#,
                true,
            ),
            (
                r#"{{ if .Values.a }}OBJECT{{ end }}{{ $_ := set $.Values "a" (lookup 1) }}"#,
                true,
            ),
            (
                r#"{{ if .Values.b }}OBJECT{{ end }}{{ $_ := set $.Values "a" (lookup 1) }}"#,
                false,
            ),
            (r#"{{ $a := include "first" . }}{{ if $a }}OBJECT"#, true),
            (r#"{{ if lookup 1 }}{{ include "object" . }}"#, true),
            (r#"{{ if .on }}{{ include "object" . }}"#, false),
            (
                r#"{{ if include "plain" . }}OBJECT {{ include "outer" . }}"#,
                false,
            ),
            (
                r#"{{ if include "outer" . }}kind: Secret{{ end }}OBJECT"#,
                false,
            ),
        ] {
            let text = template.replace("OBJECT", "kind: Namespace");
            let kinds = examine(&[text, helpers.to_owned()], false).conditional_kinds;
            assert_eq!(kinds.contains("Namespace"), expected, "{template}");
        }
    }
}
