use std::process::ExitCode;

use clap::Parser;
use sextant_loadtest::{Command, Status};

fn main() -> ExitCode {
    let status = Command::parse().run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Status::Failed
    });
    ExitCode::from(status as u8)
}
