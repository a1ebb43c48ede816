//! Medians, and Markdown tables to show them in.

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(samples);
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// Formats the samples as `median (least to greatest)`.
pub fn spread(samples: impl IntoIterator<Item = f64>) -> String {
    let samples = Vec::from_iter(samples);
    let least = samples.iter().copied().fold(f64::INFINITY, f64::min);
    let greatest = samples.iter().copied().fold(0.0, f64::max);
    format!("{:.2} ({least:.2} to {greatest:.2})", median(samples))
}

/// The spread of the ratios within each pair of samples, which were taken one after the other.
pub fn ratio(ours: &[f64], theirs: &[f64]) -> String {
    spread(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs))
}

pub fn table(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |", columns.join(" | "));
    println!("{}|", "|---".repeat(columns.len()));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}
