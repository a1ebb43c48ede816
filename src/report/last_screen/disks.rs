//! Shows the disks of a cluster's volumes, briefly enough for one line each.

use crate::model::leftovers::Volume;
use crate::report::text::counted;

const BINARY_UNITS: [&str; 6] = ["", "Ki", "Mi", "Gi", "Ti", "Pi"];
const DECIMAL_UNITS: [&str; 6] = ["", "k", "M", "G", "T", "P"];

/// A user knows a disk by its claim, so the volume's name is shown only if there is none.
pub fn line(volume: &Volume) -> String {
    let owner = match &volume.claim {
        Some(claim) => format!("claim {claim}"),
        None => format!("volume {}", volume.name),
    };
    let retained = if volume.retained {
        ", retained in any case"
    } else {
        ""
    };
    format!("{}, {}, of {owner}{retained}", volume.disk, volume.size)
}

/// Such as `6 disks (3Ti)`. The size is left out if any disk's cannot be read.
pub fn total(volumes: &[Volume]) -> String {
    let count = counted(volumes.len(), "disk");
    let sizes = volumes.iter().map(|volume| bytes(&volume.size));
    let Some(mut size) = sizes.sum::<Option<f64>>() else {
        return count;
    };
    let mut unit = 0;
    while size >= 1024.0 && unit + 1 < BINARY_UNITS.len() {
        size /= 1024.0;
        unit += 1;
    }
    let rounded = (size * 10.0).round() / 10.0;
    format!("{count} ({rounded}{})", BINARY_UNITS[unit])
}

/// Reads a Kubernetes quantity.
fn bytes(quantity: &str) -> Option<f64> {
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let unit = &quantity[digits.len()..];
    let number: f64 = digits.parse().ok()?;
    for (base, units) in [(1024.0_f64, BINARY_UNITS), (1000.0, DECIMAL_UNITS)] {
        if let Some(power) = units.iter().position(|known| *known == unit) {
            return Some(number * base.powi(i32::try_from(power).ok()?));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_added_up_across_units() {
        for (sizes, expected) in [
            (["1Ti", "512Gi"], "2 disks (1.5Ti)"),
            (["100G", "1073741824"], "2 disks (94.1Gi)"),
            (["7Gi", "7Gi"], "2 disks (14Gi)"),
            (["7Gi", ""], "2 disks"),
        ] {
            let volumes = sizes.map(|size| Volume {
                size: size.to_owned(),
                ..Volume::default()
            });
            assert_eq!(total(&volumes), expected);
        }
    }
}
