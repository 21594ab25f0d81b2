//! Finds the best move for one existing instance.

use super::replan::Miss;
use crate::ganeti::{
    choose::Field,
    failure::Failure,
    formats::allocator::EvacuationMode,
    guard::Guard,
    host::{Figures, Rigour},
    inventory::{Home, Instance, Service, Template},
    ranking::ClusterScore,
    site::Site,
};

#[derive(Clone, Copy)]
pub enum Step {
    SwapRoles,
    MoveTo(usize),
    ReplaceSecondary(usize),
}

pub struct Move {
    pub home: Home,
    pub steps: Vec<Step>,
}

/// An instance that has been taken off `site`, and where it may go.
pub struct Mover<'a> {
    pub site: &'a Site,
    pub instance: &'a Instance,
    pub from: Home,
    pub group: usize,
    /// Online nodes of `group`, in order.
    pub targets: &'a [usize],
    pub rigour: Rigour,
}

/// Why no move of this kind exists, whatever room there is.
pub fn check_movable(instance: &Instance, home: Home, mode: EvacuationMode) -> Result<(), Miss> {
    let template = instance.template;
    let why = match (template, home.secondary) {
        (Template::Drbd, Some(_)) => return Ok(()),
        (Template::Drbd, None) => "a drbd instance without a secondary cannot be moved".into(),
        _ if !template.is_shared() => format!("the disks of a {template} instance cannot leave their node"),
        _ if mode == EvacuationMode::SecondaryOnly => format!("a {template} instance has no secondary to replace"),
        _ => return Ok(()),
    };
    Err(Miss::Immovable(why))
}

impl Mover<'_> {
    pub fn best(&self, mode: EvacuationMode, guard: Option<&mut Guard>) -> Result<Move, Miss> {
        check_movable(self.instance, self.from, mode)?;
        let Some(secondary) = self.from.secondary.filter(|_| self.instance.template == Template::Drbd) else {
            let primaries = self.targets.iter().map(|node| (*node, self.take_over(self.from.primary, *node)));
            let home = self.choose(primaries.collect(), None, guard)?;
            return Ok(Move { home, steps: vec![Step::MoveTo(home.primary)] });
        };
        match mode {
            EvacuationMode::PrimaryOnly => {
                self.fail_over(secondary)?;
                let home = Home { primary: secondary, secondary: Some(self.from.primary) };
                Ok(Move { home, steps: vec![Step::SwapRoles] })
            }
            EvacuationMode::SecondaryOnly => {
                let stays = self.site.hosts[self.from.primary].try_primary(self.instance, &[], Rigour::HardRules);
                let home = self.choose(vec![(self.from.primary, stays)], Some(self.leaving(secondary)), guard)?;
                Ok(Move { home, steps: home.secondary.map(Step::ReplaceSecondary).into_iter().collect() })
            }
            EvacuationMode::All => self.replace_both(secondary, guard),
        }
    }

    /// The disks are copied to the new primary, which takes over, and are then copied to the new secondary.
    fn replace_both(&self, secondary: usize, guard: Option<&mut Guard>) -> Result<Move, Miss> {
        let service = |node: usize| self.site.hosts[node].node.service;
        let fails_over_first = match service(self.from.primary) {
            Service::Online => false,
            // It can still serve the copy itself, if there is no better source.
            Service::Drained => service(secondary) == Service::Online,
            Service::Offline => true,
        };
        let (source, dropped) =
            if fails_over_first { (secondary, self.from.primary) } else { (self.from.primary, secondary) };
        let mut steps = Vec::new();
        if fails_over_first {
            self.fail_over(secondary)?;
            steps.push(Step::SwapRoles);
        }
        let reach = |node: usize| {
            self.mirror(source, node, self.leaving(dropped))?;
            self.swap(source, node)
        };
        let primaries = self.targets.iter().map(|node| (*node, reach(*node))).collect();
        let home = self.choose(primaries, Some(self.rigour), guard)?;
        steps.extend([Step::ReplaceSecondary(home.primary), Step::SwapRoles]);
        steps.extend(home.secondary.map(Step::ReplaceSecondary));
        Ok(Move { home, steps })
    }

    fn fail_over(&self, secondary: usize) -> Result<(), Miss> {
        let name = self.site.name(secondary);
        if !self.site.hosts[secondary].node.is_online() {
            return Err(Miss::Immovable(format!("its secondary {name} is offline or drained")));
        }
        let refusal = |failure: Failure| Miss::NoRoom(format!("it cannot fail over to {name} ({}: 1)", failure.name()));
        self.swap(self.from.primary, secondary).map(drop).map_err(refusal)
    }

    /// Soft rules are waived for getting away from a node that is out of service.
    fn leaving(&self, node: usize) -> Rigour {
        if self.site.hosts[node].node.is_online() { self.rigour } else { Rigour::HardRules }
    }

    fn take_over(&self, source: usize, target: usize) -> Result<Figures, Failure> {
        let host = &self.site.hosts[target];
        Failure::Migration.when(!host.accepts_migration_from(&self.site.hosts[source]))?;
        host.try_primary(self.instance, &self.site.tag_rules.exclusions(self.instance), self.leaving(source))
    }

    fn mirror(&self, primary: usize, secondary: usize, rigour: Rigour) -> Result<Figures, Failure> {
        let host = &self.site.hosts[secondary];
        host.try_secondary(self.instance, host.reserve_with(self.instance, primary), rigour)
    }

    /// The figures of `secondary` once it is the primary. A node out of service just keeps the disks that it has.
    fn swap(&self, primary: usize, secondary: usize) -> Result<Figures, Failure> {
        let after = self.take_over(primary, secondary)?;
        if self.site.hosts[primary].node.is_online() {
            self.mirror(secondary, primary, self.rigour)?;
        }
        Ok(after)
    }

    fn choose(
        &self,
        primaries: Vec<(usize, Result<Figures, Failure>)>,
        secondary_rigour: Option<Rigour>,
        guard: Option<&mut Guard>,
    ) -> Result<Home, Miss> {
        let Self { site, instance, targets, .. } = *self;
        let field = Field { site, instance, primaries, secondaries: secondary_rigour.map(|rigour| (targets, rigour)) };
        let choice = field.choose(&ClusterScore::new(site, Some(self.group), instance), guard);
        choice.home().ok_or_else(|| Miss::NoRoom(choice.refusal()))
    }
}
