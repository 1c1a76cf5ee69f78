//! Man pages and shell completions, for packages.

use std::path::Path;
use std::{fs, io};

use clap::Command;
use clap_complete::Shell;

use crate::Result;

pub(crate) fn run(command: Command, directory: &Path) -> Result<()> {
    write(command, directory)
        .map_err(|error| format!("cannot write to {}: {error}", directory.display()))
}

fn write(mut command: Command, directory: &Path) -> io::Result<()> {
    let (pages, completions) = (directory.join("man"), directory.join("completions"));
    fs::create_dir_all(&pages)?;
    fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(command.clone(), pages)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, "nvmeof", &completions)?;
    }
    Ok(())
}
