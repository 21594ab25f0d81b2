//! The command lines of both stand-ins, with Ganeti's conventions: a unique prefix names a flag, an unknown flag
//! exits with 2, and a bad value or file with 1.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{ArgAction, Args, Parser, Subcommand};

use super::{
    Error, console,
    formats::{allocator, dump, number::parse_size, save, simulate, table::Table},
    hail, hspace,
    inventory::Inventory,
    site::Site,
    translate::Promise,
};

/// What follows `plimsoll ganeti`.
#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(Subcommand)]
enum Tool {
    /// Answer an IAllocator request, as Ganeti's hail does
    #[command(disable_help_flag = true)]
    Hail(Raw),
    /// Count how many more instances fit, as Ganeti's hspace does
    #[command(disable_help_flag = true)]
    Hspace(Raw),
}

#[derive(Args)]
struct Raw {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Arguments {
    pub fn run(self) -> ExitCode {
        match self.tool {
            Tool::Hail(raw) => run(raw.arguments, hail::run),
            Tool::Hspace(raw) => run(raw.arguments, hspace::run),
        }
    }
}

/// Runs the stand-in that the program's name or first two arguments name, if any. Setting up the other commands'
/// flags would take a tenth of hail's time.
pub fn run_if_named() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().peekable();
    let program = arguments.next()?;
    let tool = tool_named(Path::new(&program).file_stem()?).or_else(|| {
        arguments.next_if(|command| command == "ganeti")?;
        // A leading `--` is for the usual parser to take off.
        tool_named(&arguments.next()?).filter(|_| arguments.peek().is_none_or(|first| first != "--"))
    })?;
    Some(Arguments { tool: tool(Raw { arguments: arguments.collect() }) }.run())
}

fn tool_named(name: &OsStr) -> Option<fn(Raw) -> Tool> {
    match name.to_str()? {
        "hail" => Some(Tool::Hail),
        "hspace" => Some(Tool::Hspace),
        _ => None,
    }
}

fn run<Flags: Parser>(arguments: Vec<OsString>, tool: fn(&Flags) -> Result<(), Error>) -> ExitCode {
    let command = Flags::command().no_binary_name(true).infer_long_args(true).args_override_self(true);
    let matches = command.try_get_matches_from(arguments.into_iter().map(with_equals_sign));
    let outcome = match matches.and_then(|matches| Flags::from_arg_matches(&matches)) {
        Ok(flags) => tool(&flags),
        Err(help) if !help.use_stderr() => console::print(&help.to_string()),
        Err(misuse) => {
            console::note(&misuse.to_string());
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            console::note(&format!("Error: {error}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Ganeti joins an optional value straight to its letter, as in `-pname`, where clap wants `-p=name`.
fn with_equals_sign(argument: OsString) -> OsString {
    let Some(text) = argument.to_str() else { return argument };
    let letters = text.strip_prefix('-').unwrap_or_default().trim_start_matches(['v', 'q']);
    match letters.strip_prefix(['p', 'L']) {
        Some(value) if !value.is_empty() && !value.starts_with('=') => {
            format!("{}={value}", &text[..text.len() - value.len()]).into()
        }
        _ => argument,
    }
}

/// The flags that both stand-ins have. Values stay text here, so that a bad one is not mistaken for a bad flag.
#[derive(Args)]
pub(super) struct Common {
    /// Read the cluster from a text dump.
    #[arg(short = 't', long, value_name = "FILE")]
    text_data: Option<PathBuf>,
    /// Add an empty group: POLICY,NODES,DISK,MEMORY,CORES[,SPINDLES[,True|False]].
    #[arg(long, value_name = "SPEC")]
    simulate: Vec<String>,
    /// Save the cluster's states as text dumps whose names start with PREFIX.
    #[arg(short = 'S', long, value_name = "PREFIX")]
    save: Option<OsString>,
    /// Print node tables on standard error. A leading + adds to the usual fields.
    #[arg(short = 'p', long, value_name = "FIELDS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    print_nodes: Option<String>,
    /// Say more on standard error.
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Skip the N+1 check. DRBD secondaries still keep their reserve.
    #[arg(long)]
    no_capacity_checks: bool,
    /// Keep Plimsoll's full failover promise, not only Ganeti's rules.
    #[arg(long)]
    strict: bool,
    /// The MiB that a KVM host is taken to use itself; 0 trusts the input [default: 4096].
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    static_kvm_node_memory: Option<String>,
}

impl Common {
    /// `None` if nothing is checked.
    pub fn promise(&self) -> Result<Option<Promise>, Error> {
        match (self.strict, self.no_capacity_checks) {
            (true, true) => Err(Error::flag("--strict")("contradicts --no-capacity-checks".into())),
            (true, false) => Ok(Some(Promise::Full)),
            (false, unchecked) => Ok((!unchecked).then_some(Promise::Lenient)),
        }
    }

    /// The cluster that `--simulate` describes, or else `-t`.
    pub fn inventory(&self) -> Result<Option<Inventory>, Error> {
        if !self.simulate.is_empty() {
            return simulate::inventory(&self.simulate).map(Some).map_err(Error::flag("--simulate"));
        }
        self.text_data.as_deref().map(|path| load(path, dump::read)).transpose()
    }

    pub fn read_request(&self, path: &Path) -> Result<(Inventory, allocator::Request), Error> {
        let host_memory = optional("--static-kvm-node-memory", self.static_kvm_node_memory.as_deref(), parse_size)?;
        load(path, |text| allocator::read(text, host_memory.unwrap_or(allocator::KVM_HOST_MEMORY)))
    }

    /// Prints the node table and saves the dump of one state, as far as the flags ask for them.
    pub fn show(&self, site: &Site, title: &str, suffix: Option<&str>) -> Result<(), Error> {
        if let Some(table) = optional("--print-nodes", self.print_nodes.as_deref(), Table::new)? {
            console::note(&format!("\n{title}:\n{}", table.render(site)));
        }
        let (Some(prefix), Some(suffix)) = (&self.save, suffix) else { return Ok(()) };
        let path = PathBuf::from([prefix.as_os_str(), suffix.as_ref()].into_iter().collect::<OsString>());
        save::render(site).and_then(|text| Ok(fs::write(&path, text)?)).map_err(|error| error.in_file(&path))?;
        console::note(&format!("Saved {}", path.display()));
        Ok(())
    }
}

pub(super) fn optional<T>(
    flag: &'static str,
    value: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Error> {
    value.map(parse).transpose().map_err(Error::flag(flag))
}

pub(super) fn yes_or_no(word: &str) -> Result<bool, String> {
    match word {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err(format!("expected yes or no, found {word:?}")),
    }
}

/// `-` is standard input.
fn load<T>(path: &Path, read: impl FnOnce(&str) -> Result<T, Error>) -> Result<T, Error> {
    let is_piped = path == Path::new("-");
    let contents = || {
        let mut bytes = Vec::new();
        if is_piped {
            io::stdin().read_to_end(&mut bytes)?
        } else {
            fs::File::open(path)?.read_to_end(&mut bytes)?
        };
        String::from_utf8(bytes).map_err(|fault| {
            let valid = &fault.as_bytes()[..fault.utf8_error().valid_up_to()];
            Error::Line { line: valid.split(|byte| *byte == b'\n').count(), cause: "the text is not UTF-8".into() }
        })
    };
    let name = if is_piped { Path::new("standard input") } else { path };
    contents().and_then(|text| read(&text)).map_err(|error| error.in_file(name))
}
