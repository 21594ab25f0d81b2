use crate::{
    formats::notation,
    wire::{Removal, Text},
};

/// Among `names`, one of the form `key=value` is a label.
pub fn removal(names: &[String], labels: &[(Text, Text)]) -> Result<Removal, String> {
    let (mut nodes, mut pairs) = (Vec::new(), labels.to_vec());
    for name in names {
        if name.contains('=') { pairs.push(notation::pair(name)?) } else { nodes.push(name.parse()?) }
    }
    Ok(Removal { nodes: Some(nodes), labels: Some(notation::labels(pairs)?) })
}
