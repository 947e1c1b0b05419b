//! Draws a summary as one SVG: a band for each workload, a column for each figure, and a bar for
//! each series. Every bar starts at zero and carries its value, and a line across it is the spread.

use super::summary::{Row, Spread, Summary};
use super::{escape_markup, percent, short};
use crate::append;

/// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS: [&str; 7] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555"];
const COLUMN_WIDTH: f64 = 250.0;
const BAR_WIDTH: f64 = 180.0;
const BAR_PITCH: f64 = 15.0;
const LETTER_WIDTH: f64 = 7.0;
const MARGIN: f64 = 16.0;

struct Column {
    title: &'static str,
    figure: fn(&Row) -> Option<Spread>,
    show: fn(f64) -> String,
    /// The value of a full bar, if it is the same in every band.
    full: Option<f64>,
}

const COLUMNS: [Column; 4] = [
    Column {
        title: "Cancelled by conflict",
        figure: |row| row.conflict_rate,
        show: percent,
        full: Some(1.0),
    },
    Column { title: "Commits a second", figure: |row| row.per_second, show: short, full: None },
    Column { title: "p99 latency, ms", figure: |row| row.p99_ms, show: short, full: None },
    Column {
        title: "Server CPU, µs a commit",
        figure: |row| row.server_cpu_us,
        show: short,
        full: None,
    },
];

pub fn svg(summary: &Summary) -> String {
    let has_figures = |column: &&Column| {
        summary.rows.iter().filter_map(column.figure).any(|spread| spread.most > 0.0)
    };
    let columns: Vec<&Column> = COLUMNS.iter().filter(has_figures).collect();
    let letters = |text: &str| text.chars().count() as f64 * LETTER_WIDTH;
    let left =
        2.0 * MARGIN + summary.rows.iter().map(|row| letters(&row.setting)).fold(40.0, f64::max);
    let column_x = |index: usize| left + index as f64 * COLUMN_WIDTH;
    let colour = |label: &str| {
        COLOURS[summary.labels.iter().position(|other| other == label).unwrap_or(0) % COLOURS.len()]
    };

    let mut body = String::new();
    let mut x = MARGIN;
    for label in &summary.labels {
        append!(body, r#"<rect x="{x}" y="14" width="12" height="12" fill="{}"/>"#, colour(label));
        text(&mut body, x + 17.0, 24.0, "", label);
        x += letters(label) + 36.0;
    }
    text(&mut body, MARGIN, 44.0, r##"fill="#666""##, &summary.shared);
    let width = column_x(columns.len()).max(x).max(2.0 * MARGIN + letters(&summary.shared));
    for (index, column) in columns.iter().enumerate() {
        text(&mut body, column_x(index), 70.0, r#"font-weight="bold""#, column.title);
    }

    let mut y = 78.0;
    for band in summary.rows.chunk_by(|a, b| a.workload == b.workload) {
        append!(body, r##"<path d="M{MARGIN} {y}H{}" stroke="#ddd"/>"##, width - MARGIN);
        text(&mut body, MARGIN, y + 16.0, r#"font-weight="bold""#, &band[0].workload);
        y += 24.0;
        for group in band.chunk_by(|a, b| a.setting == b.setting) {
            let middle = y + group.len() as f64 * BAR_PITCH / 2.0 + 3.0;
            text(&mut body, left - 10.0, middle, r#"text-anchor="end""#, &group[0].setting);
            for row in group {
                for (index, column) in columns.iter().enumerate() {
                    let most = band
                        .iter()
                        .filter_map(column.figure)
                        .fold(f64::MIN_POSITIVE, |most, spread| spread.most.max(most));
                    if let Some(spread) = (column.figure)(row) {
                        bar(
                            &mut body,
                            (column_x(index), y),
                            spread,
                            column.full.unwrap_or(most),
                            colour(&row.label),
                            column.show,
                        );
                    }
                }
                y += BAR_PITCH;
            }
            y += 7.0;
        }
    }
    let height = y + 8.0;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="12" fill="#222">
<title>Load test results</title><rect width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##
    )
}

fn bar(
    body: &mut String,
    (x, y): (f64, f64),
    spread: Spread,
    full: f64,
    colour: &str,
    show: fn(f64) -> String,
) {
    let length = |value: f64| value / full * BAR_WIDTH;
    // A sliver is left at zero, so that the figure can be matched to its series.
    append!(
        body,
        r#"<rect x="{x}" y="{y}" width="{:.1}" height="13" fill="{colour}"/>"#,
        length(spread.median).max(1.5)
    );
    if spread.least < spread.most {
        append!(
            body,
            r##"<path d="M{:.1} {}H{:.1}" stroke="#222"/>"##,
            x + length(spread.least),
            y + 6.5,
            x + length(spread.most)
        );
    }
    text(body, x + length(spread.most) + 6.0, y + 10.5, r#"font-size="11""#, &show(spread.median));
}

fn text(body: &mut String, x: f64, y: f64, style: &str, words: &str) {
    append!(body, "<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{}</text>\n", escape_markup(words));
}
