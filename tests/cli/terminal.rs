use std::process::Stdio;

use serde_json::json;

use crate::{Desk, Run};

#[test]
fn colour_is_for_terminals_that_want_it() {
    let desk = Desk::new();
    let has_colour = |variables: &[(&str, &str)]| {
        let mut command = desk.command("check cluster.yaml");
        command.envs(variables.iter().copied());
        Run::of(command, b"").stdout.contains('\u{1b}')
    };
    assert!(!has_colour(&[]));
    assert!(has_colour(&[("CLICOLOR_FORCE", "1")]));
    assert!(!has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let (desk, hostile) = (Desk::new(), "\u{1b}[2J\u{9b}2J\u{202e}\u{7}");
    let node = json!({"name": "n\u{202e}", "labels": {"rack": hostile}, hostile: 1, "workloads": [{"name": "w"}]});
    let report = json!({"clusterId": "c", "nodes": [node]}).to_string();
    let runs = [
        desk.pipe(&report, "check -").exits(1),
        desk.pipe(&report, "convert -").exits(0),
        desk.pipe(&report, "convert - -o yaml").exits(0),
        desk.pipe(format!("name,cpu\n{hostile},1\n"), "check -").exits(2),
        desk.run(&format!("check {hostile}")).exits(2),
    ];
    assert_eq!(runs[1].json()["nodes"][0]["labels"]["rack"], hostile);
    for run in runs {
        assert!(!(run.stdout.clone() + &run.stderr).contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7}']), "{run:?}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_keeps_the_exit_status() {
    for (line, code) in
        [("check cluster.yaml --failure-domain zone", 1), ("convert nodes.csv", 0), ("completions zsh", 0)]
    {
        let (desk, (reader, writer)) = (Desk::new(), std::io::pipe().unwrap());
        drop(reader);
        let output = desk.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(code), Vec::new()), "{line}");
    }
}

#[test]
fn every_command_has_an_example_and_completions() {
    let desk = Desk::new();
    let script = desk.run("completions bash").exits(0).stdout;
    let commands = "check forecast what-if replay convert report place release claim status queues nodes evacuate \
                    cordon uncordon policy completions";
    for command in commands.split(' ') {
        desk.run(&format!("{command} --help")).exits(0).prints("Example").prints(&format!("plimsoll {command} "));
        assert!(script.contains(command));
    }
}
