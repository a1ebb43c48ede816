//! Where a run's time went, from what it printed.

use regex::Regex;

use crate::measure::output;
use crate::rig::Workspace;

/// The calls that the latest command logged with `-v`, as in `3 plan 4.1 s`. Diffs run beside
/// applies.
pub fn of_latest(workspace: &Workspace) -> String {
    let call = Regex::new(r#"call="terraform ?(\w*).*" elapsed=([\d.]+)(m?)s"#).unwrap();
    let mut sums = Vec::<(String, usize, f64)>::new();
    for found in call.captures_iter(&output(workspace)) {
        let (_, [name, number, prefix]) = found.extract();
        let seconds = number.parse::<f64>().unwrap() / if prefix == "m" { 1000.0 } else { 1.0 };
        match sums.iter_mut().find(|sum| sum.0 == name) {
            Some(sum) => (sum.1, sum.2) = (sum.1 + 1, sum.2 + seconds),
            None => sums.push((name.to_owned(), 1, seconds)),
        }
    }
    let shown = |(name, count, seconds)| format!("{count} `{name}` {seconds:.1} s");
    Vec::from_iter(sums.into_iter().map(shown)).join(", ")
}

/// The seconds that the latest command took to delete the EKS cluster, as stagectl or Terraform
/// says. The AWS provider first sleeps for a random time of up to a minute.
pub fn cluster_deletion(workspace: &Workspace) -> f64 {
    let ours = r"deleted \S+\.aws_eks_cluster\.this \(";
    let terraform_s = r"aws_eks_cluster\.this: Destruction complete after ";
    let line = Regex::new(&format!(r"(?:{ours}|{terraform_s})(?:(\d+)m)?(\d+)s")).unwrap();
    let output = output(workspace);
    let found = line.captures(&output).expect("no cluster was deleted");
    let number = |group| {
        found
            .get(group)
            .map_or(0.0, |n| n.as_str().parse().unwrap())
    };
    number(1) * 60.0 + number(2)
}
