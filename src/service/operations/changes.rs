//! Waiting for a pool to change, and a node's assignments.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::{
    model::Name,
    pool::{self, Sight},
    service::{Error, Intent, Scope, Service, watchers::Subject},
    wire::Assignments,
};

const FLEET_POLL: Duration = Duration::from_millis(40);

#[derive(Clone, Copy)]
pub struct Wait {
    pub after: u64,
    pub longest: Duration,
}

/// What a read is about.
pub enum Watched {
    Fleet,
    Cluster(Name),
    Pool(Name),
    /// An allocation's or a claim's id.
    Owned(Name),
}

impl Service {
    /// Returns once the pool's revision is above `after`, the time is up, or the server is stopping.
    pub async fn wait_for_revision(&self, watched: Watched, wait: Wait, sight: Sight) -> Result<(), Error> {
        let deadline = Instant::now() + wait.longest;
        let pool = match watched {
            Watched::Fleet => return self.wait_for_fleet(wait.after, deadline, sight).await,
            Watched::Cluster(name) => self.read_cluster(name, |pool, _, _| Ok(pool.name().clone())).await?,
            Watched::Pool(name) => {
                self.read(&Scope::Pool(name), move |pool, _| Ok(pool.existing(&sight)?.name().clone())).await?
            }
            Watched::Owned(id) => {
                let owner = |pool: &mut pool::Pool, id: &Name, _| pool.require_owned(id).map(|()| pool.name().clone());
                self.with_owner("allocation or claim", id, Intent::Read, owner).await?
            }
        };
        let (mut news, scope) = (self.subscribe(&pool, None), Scope::Pool(pool));
        while self.read(&scope, |pool, _| Ok(pool.revision())).await? <= wait.after
            && self.sleep(&mut news, deadline).await
        {}
        Ok(())
    }

    /// The sum of the revisions in sight falls when a pool ends, so any other sum is news.
    async fn wait_for_fleet(&self, known: u64, deadline: Instant, sight: Sight) -> Result<(), Error> {
        let mut seen = None;
        while Instant::now() < deadline && !*self.is_stopping.borrow() {
            let pulse = self.fleet_pulse().await?;
            if seen.replace(pulse) != Some(pulse) {
                let sight = sight.clone();
                let revisions = self.read_all(None, move |pool, _| pool.exists_in(&sight).then(|| pool.revision()));
                if revisions.await?.into_iter().flatten().sum::<u64>() != known {
                    break;
                }
            }
            tokio::time::sleep(FLEET_POLL).await;
        }
        Ok(())
    }

    async fn fleet_pulse(&self) -> Result<i64, Error> {
        // Whoever holds it is asking already, and while the database is away, waiting in turn would take minutes.
        let mut last = tokio::time::timeout(Duration::from_secs(4), self.fleet_pulse.lock())
            .await
            .map_err(|_| Error::Unavailable)?;
        if let Some((_, sum)) = last.filter(|(at, _)| at.elapsed() < FLEET_POLL) {
            return Ok(sum);
        }
        let sum = self.shared.store.sum_of_revisions().await.map_err(|error| self.shared.failed(error))?;
        Ok(last.insert((Instant::now(), sum)).1)
    }

    /// With `wait`, it answers once the node has something to do that it did not have at that revision.
    pub async fn assignments(
        &self,
        (cluster, node): (Name, Name),
        wait: Option<Wait>,
        sight: Sight,
    ) -> Result<Assignments, Error> {
        sight.require_node(&node)?;
        sight.require_all_queues()?;
        let read = || {
            let node = node.clone();
            self.read_cluster(cluster.clone(), move |pool, cluster, _| {
                Ok((cluster.assignments(&node)?, cluster.news_for(&node), pool.revision(), pool.name().clone()))
            })
        };
        let (mut todo, mut changed_at, mut revision, pool) = read().await?;
        if let Some(wait) = wait {
            let (deadline, mut known) = (Instant::now() + wait.longest, pool::Assignments::default());
            let mut news = None;
            while !(changed_at > Some(wait.after) && todo.adds_to(&known)) {
                known = todo.clone();
                match &mut news {
                    None => news = Some(self.subscribe(&pool, Some((cluster.clone(), node.clone())))),
                    Some(news) => {
                        if !self.sleep(news, deadline).await {
                            (todo, _, revision, _) = read().await?;
                            break;
                        }
                    }
                }
                (todo, changed_at, revision, _) = read().await?;
            }
        }
        Ok(Assignments::of(&todo, revision))
    }

    /// Lets all who wait go, so that a server that is stopping need not wait for them.
    pub fn stop_waiting(&self) {
        self.is_stopping.send_replace(true);
    }

    fn subscribe(&self, pool: &Name, subject: Subject) -> watch::Receiver<Option<u64>> {
        self.door(pool).bulletin.watchers.subscribe(subject)
    }

    /// False if it is no use to wait any longer.
    async fn sleep(&self, news: &mut watch::Receiver<Option<u64>>, deadline: Instant) -> bool {
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|is_stopping| *is_stopping) => false,
            () = tokio::time::sleep_until(deadline) => false,
            changed = news.changed() => changed.is_ok(),
        }
    }
}
