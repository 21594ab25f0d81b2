//! The way to the server. A thread makes the calls in order, so a placement is judged after the reports before it,
//! and nobody waits for a server that hangs.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, Sender, TryRecvError},
    },
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::plan::Plan;
use crate::{
    client::{self, Client},
    model::Name,
    reporter::{Courier, printable},
    wire::{AllocationReply, AllocationRequest, Code, Problem, UsageReport},
};

/// Well below the scheduler's `httpTimeout`, even if one call has to wait twice.
pub const PATIENCE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

struct Worker {
    server: Client,
    courier: Courier,
    is_out_of_step: Arc<AtomicBool>,
    complaint: Option<String>,
}

impl Worker {
    /// Logs a cause once, however many calls it fails.
    fn complain(&mut self, complaint: String) {
        if self.complaint.as_ref() != Some(&complaint) {
            warn!("{}", printable(&complaint));
            self.complaint = Some(complaint);
        }
    }

    fn fail(&mut self, error: &client::Error) {
        self.complain(format!("deciding from the last plan: {error}"));
    }
}

struct Queued {
    at: Instant,
    is_full_report: bool,
    /// Its other end is dropped when the job is done.
    done: Receiver<()>,
}

pub struct Link {
    jobs: Sender<Job>,
    queued: VecDeque<Queued>,
    /// The server has missed something, and only a full report will do.
    is_out_of_step: Arc<AtomicBool>,
}

impl Link {
    pub fn new(server: Client) -> Self {
        let ((jobs, inbox), is_out_of_step) = (mpsc::channel::<Job>(), Arc::new(AtomicBool::new(false)));
        let mut worker =
            Worker { server, courier: Courier::default(), is_out_of_step: is_out_of_step.clone(), complaint: None };
        std::thread::spawn(move || inbox.into_iter().for_each(|job| job(&mut worker)));
        Self { jobs, queued: VecDeque::new(), is_out_of_step }
    }

    fn start<T: Send + 'static>(
        &mut self,
        is_full_report: bool,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Receiver<T> {
        let ((reply, outcome), (running, done)) = (mpsc::channel(), mpsc::channel());
        self.queued.push_back(Queued { at: Instant::now(), is_full_report, done });
        _ = self.jobs.send(Box::new(move |worker| {
            let outcome = job(worker);
            drop(running);
            _ = reply.send(outcome);
        }));
        outcome
    }

    fn unfinished(&mut self) -> &VecDeque<Queued> {
        while self.queued.pop_front_if(|job| job.done.try_recv() == Err(TryRecvError::Disconnected)).is_some() {}
        &self.queued
    }

    pub fn is_up(&mut self) -> bool {
        !self.is_out_of_step() && self.unfinished().front().is_none_or(|job| job.at.elapsed() < PATIENCE)
    }

    pub fn is_out_of_step(&self) -> bool {
        self.is_out_of_step.load(SeqCst)
    }

    /// For a report that is withheld.
    pub fn fall_out_of_step(&self) {
        self.is_out_of_step.store(true, SeqCst);
    }

    pub fn has_full_report_queued(&mut self) -> bool {
        self.unfinished().iter().any(|job| job.is_full_report)
    }

    /// Waits for all that is queued.
    pub fn drain(&mut self) {
        _ = self.start(false, |_| ()).recv();
    }

    pub fn report(&mut self, report: UsageReport, warnings: Vec<String>) {
        let is_full = report.partial != Some(true);
        self.start(is_full, move |worker| {
            if !is_full && worker.is_out_of_step.load(SeqCst) {
                return;
            }
            let failure = worker.courier.post(&worker.server, &report, warnings).err();
            match (worker.is_out_of_step.swap(failure.is_some(), SeqCst), failure) {
                (_, Some(error)) => worker.fail(&error),
                (true, None) if worker.complaint.take().is_some() => info!("the server answers again"),
                _ => {}
            }
        });
    }

    /// Each workload's node, or a refusal. `None` if the server gives neither in time. A reservation that it makes too late goes
    /// where the next report shows the pod, or expires.
    pub fn place(&mut self, request: AllocationRequest) -> Option<Result<BTreeMap<Name, Name>, Problem>> {
        if !self.is_up() {
            return None;
        }
        let outcome = self.start(false, move |worker| {
            if worker.is_out_of_step.load(SeqCst) {
                return None;
            }
            match worker.server.post::<AllocationReply>(&["allocations"], &request) {
                Ok(reply) => Some(Ok(reply.placements.into_iter().map(|it| (it.workload.0, it.node.0)).collect())),
                Err(client::Error::Problem(it)) if is(&it, Code::Refused) || is(&it, Code::QuotaExceeded) => {
                    Some(Err(it))
                }
                Err(error) => {
                    let is_about_this_pod = matches!(&error, client::Error::Problem(it)
                        if is(it, Code::NameTaken) || is(it, Code::Invalid) || is(it, Code::Forbidden));
                    worker.is_out_of_step.store(!is_about_this_pod, SeqCst);
                    worker.fail(&error);
                    None
                }
            }
        });
        outcome.recv_timeout(PATIENCE).ok().flatten()
    }

    /// The server's plan as the reports so far have left it, and how long that took to get.
    pub fn fetch_plan(&mut self, cluster: Name, file: Option<PathBuf>) -> Receiver<(Option<Plan>, Duration)> {
        self.start(false, move |worker| {
            let started = Instant::now();
            let plan = worker.server.get(&["clusters", &cluster, "snapshot"]).and_then(|snapshot| {
                if let Some((file, Err(error))) = file.as_ref().map(|file| (file, Plan::save(&snapshot, file))) {
                    worker.complain(format!("the plan cannot be kept in {}: {error}", file.display()));
                }
                Ok(Plan::of(snapshot)?)
            });
            match &plan {
                Err(client::Error::Problem(problem)) if is(problem, Code::NotFound) => {}
                Err(error) => worker.fail(error),
                Ok(_) => {}
            }
            (plan.ok(), started.elapsed())
        })
    }
}

pub fn is(problem: &Problem, code: Code) -> bool {
    problem.code == code.as_str()
}
