//! No public op may be missing from the table, or from the page for those who know PyTorch.

use std::collections::BTreeSet;
use std::path::Path;

use super::table;

/// Reads, which are not ops.
const READS: [&str; 4] = ["to_vec", "item", "allclose", "dims"];

/// The public functions of `Tensor` under `path`, and its public free functions.
fn public_ops(path: &Path, found: &mut BTreeSet<String>) {
    // Initialisers change a parameter, and are not ops.
    if path.ends_with("nn/init.rs") {
        return;
    }
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .for_each(|entry| public_ops(&entry.unwrap().path(), found));
    }
    let mut is_in_tensor = false;
    for line in std::fs::read_to_string(path).unwrap().lines() {
        is_in_tensor = line == "impl Tensor {" || is_in_tensor && line != "}";
        assert!(
            !line.contains("pub fn $"),
            "{}: a macro hides an op from this test",
            path.display()
        );
        let signature = if is_in_tensor { line.trim_start() } else { line };
        if let Some(name) =
            signature.strip_prefix("pub fn ").and_then(|rest| rest.split(['(', '<']).next())
        {
            found.insert(name.trim_end_matches("_async").into());
        }
    }
}

fn all_ops() -> BTreeSet<String> {
    let mut ops = BTreeSet::new();
    ["src/ops", "src/nn", "src/models"]
        .iter()
        .for_each(|folder| public_ops(folder.as_ref(), &mut ops));
    assert!(READS.iter().all(|&read| ops.remove(read)), "the sources were not understood");
    ops
}

#[test]
fn every_public_op_has_a_row() {
    let table = table();
    let missing: Vec<_> =
        all_ops().into_iter().filter(|op| table.iter().all(|row| row.op_name() != op)).collect();
    assert!(missing.is_empty(), "these ops have no row in tests/suite/ops/table: {missing:?}");
    let names: BTreeSet<_> = table.iter().map(|row| row.name).collect();
    assert_eq!(names.len(), table.len(), "two rows share a name");
}

#[test]
fn every_public_op_is_in_the_manual() {
    let page = std::fs::read_to_string("docs/pytorch.md").unwrap();
    let words: BTreeSet<_> = page.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let missing: Vec<_> = all_ops()
        .into_iter()
        .filter(|op| !words.contains(op.trim_end_matches("_keepdim")))
        .collect();
    assert!(missing.is_empty(), "docs/pytorch.md lacks {missing:?}");
}
