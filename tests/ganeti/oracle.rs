//! Decides by exhaustive search whether a saved dump survives the loss of each node. It shares no code with the
//! product. It knows nothing of tags, so it may call safe what is not, but never the reverse.

/// Memory, disk and vCPUs.
type Amounts = [i64; 3];

struct Node<'a> {
    name: &'a str,
    group: &'a str,
    is_spare: bool,
    room: Amounts,
}

struct Instance<'a> {
    primary: &'a str,
    secondary: &'a str,
    needs: Amounts,
}

pub struct Oracle<'a> {
    nodes: Vec<Node<'a>>,
    instances: Vec<Instance<'a>>,
}

impl<'a> Oracle<'a> {
    /// If `is_strict`, vCPUs and stopped instances count, and only online nodes are spares.
    pub fn new(dump: &'a str, is_strict: bool) -> Self {
        let rows: Vec<Vec<&str>> = dump.lines().map(|line| line.split('|').collect()).collect();
        let sections: Vec<_> = rows.split(|row| row == &[""]).collect();
        let number = |row: &[&str], column: usize| row[column].parse::<i64>().unwrap();
        let ratio = |uuid: &str| {
            let group = sections[0].iter().find(|group| group[1] == uuid).unwrap();
            sections[4].iter().find(|policy| policy[0] == group[0]).unwrap()[4].parse::<f64>().unwrap()
        };
        let is_running = |row: &[&str]| row[4] == "running" && row[12] == "N";
        let is_counted = |row: &[&str]| is_strict && row[4] != "ADMIN_offline";
        let nodes = sections[1].iter().map(|row| {
            let sum = |column, is_chosen: &dyn Fn(&[&str]) -> bool| -> i64 {
                sections[2].iter().filter(|on| on[6] == row[0] && is_chosen(on)).map(|on| number(on, column)).sum()
            };
            let free = number(row, 3).min(number(row, 1) - number(row, 2) - sum(1, &is_running));
            let memory = free - sum(1, &|on| is_counted(on) && !is_running(on));
            let vcpus = (ratio(row[8]) * number(row, 6) as f64) as i64 - number(row, 13) - sum(3, &is_counted);
            let is_spare = if is_strict { row[7] != "Y" } else { number(row, 1) > 0 };
            Node { name: row[0], group: row[8], is_spare, room: [memory - 1, number(row, 5) - 1, vcpus] }
        });
        let instances = sections[2].iter().filter(|row| is_strict || row[12] == "N").map(|row| {
            let amount = |column, is_needed: bool| if is_needed { number(row, column) } else { 0 };
            let memory = amount(1, is_running(row) || is_counted(row));
            let needs = [memory, amount(2, row[8] == "plain"), amount(3, is_counted(row))];
            Instance { primary: row[6], secondary: row[7], needs }
        });
        Self { nodes: nodes.collect(), instances: instances.collect() }
    }

    /// Whether the group of this node is safe, leaving aside instances that no room would help.
    pub fn is_safe_around(&self, node: &str) -> bool {
        let group = self.nodes.iter().find(|known| known.name == node).unwrap().group;
        self.nodes.iter().filter(|node| node.group == group).all(|node| self.survives(node))
    }

    pub fn is_safe(&self) -> bool {
        self.nodes.iter().all(|node| self.survives(node))
    }

    fn survives(&self, lost: &Node) -> bool {
        let spares: Vec<_> = self
            .nodes
            .iter()
            .filter(|node| node.is_spare && node.group == lost.group && node.name != lost.name)
            .collect();
        let mut items: Vec<_> = (self.instances.iter().filter(|instance| instance.primary == lost.name))
            .map(|instance| {
                let is_allowed = |bin: &usize| ["", spares[*bin].name].contains(&instance.secondary);
                (instance.needs, (0..spares.len()).filter(is_allowed).collect::<Vec<_>>())
            })
            .filter(|(_, bins)| !bins.is_empty())
            .collect();
        items.sort_by_key(|(needs, bins)| (bins.len(), std::cmp::Reverse(*needs)));
        packs(&items, &spares.iter().map(|node| node.room).collect::<Vec<_>>())
    }
}

fn packs(items: &[(Amounts, Vec<usize>)], room: &[Amounts]) -> bool {
    let Some(((needs, bins), rest)) = items.split_first() else { return true };
    bins.iter().any(|bin| {
        let mut room = room.to_vec();
        room[*bin] = std::array::from_fn(|index| room[*bin][index] - needs[index]);
        needs.iter().zip(room[*bin]).all(|(need, left)| *need == 0 || left >= 0) && packs(rest, &room)
    })
}
