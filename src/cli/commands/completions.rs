use clap::Args;
use clap_complete::Shell;

use super::{Answer, Result, terminal};

/// Print a script that completes commands and flags in a shell
#[derive(Args)]
#[command(after_help = "Examples:
  source <(plimsoll completions bash)
  plimsoll completions fish > ~/.config/fish/completions/plimsoll.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut program: clap::Command) -> Result {
        // The generator panics if it cannot write, as it would on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "plimsoll", &mut script);
        terminal::print(&String::from_utf8_lossy(&script))?;
        Ok(Answer::Yes)
    }
}
