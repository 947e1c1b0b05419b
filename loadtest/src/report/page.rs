//! Writes a summary to files: a page that needs nothing else, its plot alone, and a Markdown table.

use std::path::PathBuf;

use anyhow::Result;

use super::{Summary, escape_markup, plot};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Outputs {
    /// Write one self-contained page with the plots and the table
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the plots alone
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Write the table alone
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
}

impl Outputs {
    pub fn write(&self, summary: &Summary) -> Result<()> {
        type Render = fn(&Summary) -> String;
        let files: [(_, Render); 3] =
            [(&self.html, html), (&self.svg, plot::svg), (&self.markdown, Summary::markdown)];
        files.iter().try_for_each(|(path, render)| {
            path.iter().try_for_each(|path| crate::write_text(path, &render(summary)))
        })
    }
}

impl Summary {
    pub fn markdown(&self) -> String {
        let escape = |cell: &String| {
            let special = ["\\", "|", "*", "_", "`", "["];
            special
                .iter()
                .fold(escape_markup(cell), |cell, sign| cell.replace(sign, &format!("\\{sign}")))
        };
        let table = self.table();
        let mut lines: Vec<_> = table
            .iter()
            .map(|row| format!("| {} |\n", row.iter().map(escape).collect::<Vec<_>>().join(" | ")))
            .collect();
        lines.insert(1, format!("{}|\n", "|---".repeat(table[0].len())));
        lines.concat()
    }
}

fn html(summary: &Summary) -> String {
    let row = |(index, cells): (usize, &Vec<String>)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells: Vec<_> =
            cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape_markup(cell))).collect();
        format!("<tr>{}</tr>\n", cells.concat())
    };
    let rows: String = summary.table().iter().enumerate().map(row).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Load test results</title>
<style>
body {{ font: 14px/1.4 sans-serif; color: #222; background: #fff; max-width: 1180px; margin: 2em auto; padding: 0 1em }}
svg {{ max-width: 100%; height: auto }}
div {{ overflow-x: auto; margin-top: 2em }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: 4px 10px; border-bottom: 1px solid #ddd; text-align: right }}
td {{ white-space: nowrap }}
th:first-child, td:first-child {{ text-align: left }}
</style>
<h1>Load test results</h1>
<p>Where a run was repeated, a bar is the median and the line across it runs from the least to the most.
Each workload has its own scale. Latencies are of the calls that committed.</p>
{}<div><table>
{rows}</table></div>
</html>
"#,
        plot::svg(summary)
    )
}
