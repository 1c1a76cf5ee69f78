//! The server beside SPDK's target and the bare responder, all driven by `spdk_nvme_perf`.

mod cell;
mod chart;
mod perf;
mod results;
mod servers;

use std::fs;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use nvmeof_benchmarks::{Result, SERVER_CORE, Server, allow_many_files, on_core, sibling};

use self::cell::{Cell, Set};
use self::perf::Perf;
use self::results::{Results, Row, SPDK};
use self::servers::Stage;

#[derive(Args)]
pub(crate) struct Options {
    /// The top of a built SPDK tree
    #[arg(long, env = "SPDK_DIR", value_name = "DIRECTORY")]
    spdk_dir: PathBuf,
    /// Which sets to run [default: all]
    #[arg(long, value_delimiter = ',')]
    sets: Vec<Set>,
    /// Only the cells whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    cell: Vec<String>,
    /// How often each server runs each cell
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run takes
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Another build of reference-server to run beside this one; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    also: Vec<PathBuf>,
    /// Leave the bare responder out
    #[arg(long)]
    no_responder: bool,
    /// Deny transparent huge pages to every server, as SPDK has none
    #[arg(long)]
    small_pages: bool,
    /// Turn on SPDK's zero-copy, and serve its file by io_uring, which it must be built with
    #[arg(long)]
    tune_spdk: bool,
    /// Where to draw the memory and digests sets [default: spdk.svg beside the programs]
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Options {
    fn spdk_program(&self, name: &str) -> Result<PathBuf> {
        let path = self.spdk_dir.join("build/bin").join(name);
        match path.is_file() {
            true => Ok(path),
            false => {
                Err(format!("{} is missing: SPDK_DIR must be a built SPDK", path.display()).into())
            }
        }
    }

    fn settings(&self) -> String {
        let spdk = if self.tune_spdk { "zero-copy" } else { "its default data path" };
        let ours =
            if self.small_pages { "neither does ours" } else { "ours asks for transparent ones" };
        format!("SPDK uses {spdk} and no huge pages; {ours}.")
    }

    fn wants(&self, cell: &Cell) -> bool {
        // The full stop lets "depth 1." leave out depth 128.
        self.cell.is_empty() || self.cell.iter().any(|text| format!("{cell}.").contains(text))
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if options.small_pages {
        // The servers inherit this.
        rustix::thread::disable_transparent_huge_pages(true)?;
    }
    allow_many_files()?;
    let sets = if options.sets.is_empty() { Set::value_variants() } else { &options.sets };
    let mut drawn = Vec::new();
    println!("{} A pair of figures is ours / SPDK's.\n", options.settings());
    for &set in sets {
        let results = run_set(set, options)?;
        println!("{results}");
        drawn.extend(matches!(set, Set::Memory | Set::Digests).then_some(results));
    }
    if !drawn.is_empty() {
        let path = options.chart.clone().map_or_else(|| sibling("spdk.svg"), Ok)?;
        fs::write(&path, chart::draw(&Vec::from_iter(&drawn), &options.settings())?)?;
        println!("The chart is in {}", path.display());
    }
    Ok(())
}

fn run_set(set: Set, options: &Options) -> Result<Results> {
    let cells = Vec::from_iter(set.cells().into_iter().filter(|cell| options.wants(cell)));
    if cells.is_empty() {
        return Err(format!("--cell matches nothing in the set \"{}\"", set.title()).into());
    }
    let stage = Stage::new(set)?;
    let perf = Perf { program: &options.spdk_program("spdk_nvme_perf")?, stage: &stage };
    let (names, servers): (Vec<_>, Vec<_>) = start_all(&stage, options)?.into_iter().unzip();
    // SPDK polls even when it has no host, which would take the core from the others.
    let with_core = |index: usize| (index != SPDK).then(|| servers[SPDK].pause()).transpose();
    for (index, server) in servers.iter().enumerate() {
        let _pause = with_core(index)?;
        perf.fill(server)?;
    }

    let no_samples = |cell| Row { cell, samples: vec![Vec::new(); servers.len()] };
    let mut rows = Vec::from_iter(cells.into_iter().map(no_samples));
    for round in 0..usize::from(options.rounds) {
        for row in &mut rows {
            for index in (0..servers.len()).map(|turn| (round + turn) % servers.len()) {
                let _pause = with_core(index)?;
                row.samples[index].push(perf.measure(
                    &servers[index],
                    row.cell,
                    options.seconds,
                )?);
            }
        }
    }
    Ok(Results { set, servers: names, rows })
}

fn start_all(stage: &Stage, options: &Options) -> Result<Vec<(String, Server)>> {
    let mut servers = vec![
        (
            "SPDK".to_owned(),
            stage.start_spdk(&options.spdk_program("nvmf_tgt")?, options.tune_spdk)?,
        ),
        ("Ours".to_owned(), stage.start_ours(&sibling("reference-server")?, "ours")?),
    ];
    if matches!(stage.set, Set::Memory | Set::Digests) && !options.no_responder {
        let responder = Server::start(&mut on_core(SERVER_CORE, sibling("bare-responder")?))?;
        servers.push(("the responder".to_owned(), responder));
    }
    for (index, program) in options.also.iter().enumerate() {
        servers
            .push((program.display().to_string(), stage.start_ours(program, &index.to_string())?));
    }
    Ok(servers)
}
