//! `bridge-host generate`: shell completions and the man page.

use super::{Cli, Verdict};
use bridge_base::failure::{Kind, OrFail, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use std::io::{self, Write};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum What {
    Bash,
    Zsh,
    Fish,
    Man,
}

pub fn run(what: What) -> Result<Verdict> {
    let (mut command, mut text) = (Cli::command(), Vec::new());
    let mut complete = |shell: Shell| clap_complete::generate(shell, &mut command, "bridge-host", &mut text);
    match what {
        What::Bash => complete(Shell::Bash),
        What::Zsh => complete(Shell::Zsh),
        What::Fish => complete(Shell::Fish),
        What::Man => clap_mangen::Man::new(command).render(&mut text).or_fail(Kind::Interrupted, "Cannot write it")?,
    }
    io::stdout().write_all(&text).or_fail(Kind::Interrupted, "Cannot write it")?;
    Ok(Verdict::Passed)
}
