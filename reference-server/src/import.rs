//! The `import-nvmetcli` and `import-spdk` commands. Only the owner of what they write can read the
//! keys in it.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nvmeof_admin::Error;
use nvmeof_admin::import::{self, Imported, Severity};
use nvmeof_admin::schema::BackendName;
use tempfile::NamedTempFile;

use crate::core_dumps::forbid_core_dumps;

#[derive(clap::Args)]
pub(crate) struct Nvmet {
    /// What `nvmetcli save` wrote (- for standard input), or the live /sys/kernel/config/nvmet
    #[arg(value_name = "FILE")]
    source: PathBuf,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub(crate) struct Spdk {
    /// What `rpc.py save_config` wrote (- for standard input)
    #[arg(value_name = "FILE")]
    source: PathBuf,

    /// What to serve in place of a bdev, such as one that only SPDK can open; may be repeated
    #[arg(long = "backend", value_name = "BDEV=BACKEND", value_parser = bdev_and_backend)]
    backends: Vec<(String, BackendName)>,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// Write to this file, which only its owner can read, instead of standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Replace the output file if there is one
    #[arg(long, requires = "output")]
    force: bool,

    /// Fail, and write nothing, if there is a warning
    #[arg(long)]
    strict: bool,

    /// The block size that hosts see for the disk at PATH, where the import cannot tell it
    #[arg(long = "block-size", value_name = "PATH=BYTES", value_parser = path_and_size)]
    block_sizes: Vec<(String, u64)>,
}

fn path_and_size(text: &str) -> Result<(String, u64), &'static str> {
    let (path, size) = text.rsplit_once('=').ok_or("it must be like /srv/disk.img=4096")?;
    match size.parse() {
        Ok(size @ (512 | 1024 | 2048 | 4096)) => Ok((path.to_owned(), size)),
        _ => Err("a block size is 512, 1024, 2048 or 4096"),
    }
}

fn bdev_and_backend(text: &str) -> Result<(String, BackendName), String> {
    let (bdev, backend) = text.split_once('=').ok_or("it must be like Nvme0n1=/dev/nvme0n1")?;
    match backend.parse()? {
        BackendName::Path(path) if path.is_relative() => {
            Err("the path must be absolute".to_owned())
        }
        backend => Ok((bdev.to_owned(), backend)),
    }
}

pub(crate) fn nvmet(Nvmet { source, options }: &Nvmet) -> Result<(), Error> {
    forbid_core_dumps()?;
    write(&import::nvmet(source, &options.block_sizes)?, options)
}

pub(crate) fn spdk(Spdk { source, backends, options }: &Spdk) -> Result<(), Error> {
    forbid_core_dumps()?;
    write(&import::spdk(source, backends, &options.block_sizes)?, options)
}

fn write(imported: &Imported, arguments: &Options) -> Result<(), Error> {
    imported.findings.iter().for_each(|finding| _ = writeln!(io::stderr(), "{finding}"));
    if arguments.strict && imported.findings.iter().any(|it| it.severity == Severity::Warning) {
        return Err("there are warnings, so nothing was written".into());
    }
    match &arguments.output {
        Some(path) => to_file(path, &imported.text, arguments.force),
        None => to_standard_output(&imported.text, imported.has_keys),
    }
}

fn to_file(path: &Path, text: &str, replace: bool) -> Result<(), Error> {
    let name = path.display();
    write_whole(path, text, replace).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => format!("{name} exists; --force replaces it").into(),
        _ => format!("cannot write {name}: {cause}").into(),
    })
}

fn write_whole(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    // A link is kept, and what it leads to is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
    // It is made with mode 0600.
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    if replace { file.persist(&path) } else { file.persist_noclobber(&path) }?;
    File::open(directory)?.sync_all()
}

fn to_standard_output(text: &str, has_keys: bool) -> Result<(), Error> {
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if has_keys && out.metadata()?.is_file() {
        out.set_permissions(Permissions::from_mode(0o600))
            .map_err(|cause| format!("cannot keep others from reading the keys: {cause}"))?;
    } else if has_keys && !out.is_terminal() {
        _ = writeln!(io::stderr(), "note: the output has keys; --output keeps them from others");
    }
    out.write_all(text.as_bytes()).map_err(|cause| format!("cannot write: {cause}").into())
}
