//! The hidden `generate` command, which writes man pages and shell completions for packages.

use std::path::Path;
use std::{fs, io};

use clap_complete::Shell;
use nvmeof_admin::Error;

pub(crate) fn run(command: clap::Command, directory: &Path) -> Result<(), Error> {
    write(command, directory)
        .map_err(|cause| format!("cannot write to {}: {cause}", directory.display()).into())
}

fn write(mut command: clap::Command, directory: &Path) -> io::Result<()> {
    let (man, completions) = (directory.join("man"), directory.join("completions"));
    fs::create_dir_all(&man)?;
    fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(command.clone(), man)?;
    let name = command.get_name().to_owned();
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, &name, &completions)?;
    }
    Ok(())
}
