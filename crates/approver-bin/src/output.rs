//! Results on stdout.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use approver_core::text::printable;
use clap::ValueEnum;
use serde::Serialize;

#[derive(clap::Args)]
pub(crate) struct OutputArgs {
    /// How to print the result
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl OutputArgs {
    pub(crate) fn is_table(&self) -> bool {
        matches!(self.output, Format::Table)
    }

    /// Prints `rows` as a JSON array, or as the table that `cells` makes of each.
    pub(crate) fn print<R: Serialize, const N: usize>(
        &self,
        rows: &[R],
        headings: [&str; N],
        cells: impl Fn(&R) -> Vec<[&str; N]>,
    ) -> Result<()> {
        match self.output {
            Format::Json => print(serde_json::to_string_pretty(rows)? + "\n"),
            Format::Table => print(table(headings, rows.iter().flat_map(cells))),
        }
    }
}

/// Aligned columns, with every cell escaped and bounded.
fn table<'a, const N: usize>(headings: [&'a str; N], rows: impl Iterator<Item = [&'a str; N]>) -> String {
    let limit = |column: usize| if column + 1 == N { 2000 } else { 253 };
    let escape = |row: [&str; N]| std::array::from_fn::<_, N, _>(|column| printable(row[column], limit(column)));
    let rows: Vec<[String; N]> = std::iter::once(headings).chain(rows).map(escape).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        padded.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A reader that has had enough, as `head` does, is no error.
pub(crate) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("could not write the result"),
    }
}
