//! `plimsoll ganeti hail` and `hspace`, through the binary.

mod differential;
mod fixture;
mod hail;
mod hspace;
mod input;
mod oracle;
mod program;
mod promise;
mod seeded;
