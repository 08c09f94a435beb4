//! Fits sentences and tables into the width of a terminal.

use console::{Alignment, measure_text_width, pad_str, style};
use slurm_nsys_protocol::text::clean;

/// In a longer table, names are not compared with each other.
const MAX_COMPARED: usize = 200;
const MIN_FIGURE_WIDTH: usize = 7;
/// Optional columns are left out until the names have this much room.
const MIN_NAME_WIDTH: usize = 30;

/// Shortens a text to `width` columns. It cuts in the middle, since the names of kernels and files
/// often differ only at their ends.
pub fn fit(text: &str, width: usize) -> String {
    let text = clean(text, usize::MAX);
    if measure_text_width(&text) <= width {
        return text;
    }
    let backwards = |text: &str| text.chars().rev().collect::<String>();
    let end = backwards(&console::truncate_str(&backwards(&text), width / 4, ""));
    console::truncate_str(&text, width - measure_text_width(&end), "..").into_owned() + &end
}

/// Shortens the name at `index` like [`fit`]. If another name would then look the same, it shows
/// the part in which the two begin to differ instead.
fn fit_apart(names: &[String], index: usize, width: usize) -> String {
    let fit_name = |name: &str| match name.split_once('<').filter(|_| name.ends_with('>')) {
        // A kernel's template arguments say more than the end of its function's name.
        Some((function, arguments)) if function.len() > width / 3 => {
            let room = width.saturating_sub(arguments.len() + 1).max(width / 3);
            fit(
                &format!(
                    "{}<{arguments}",
                    console::truncate_str(function, room, "..")
                ),
                width,
            )
        }
        _ => fit(name, width),
    };
    let (name, fitted) = (&names[index], fit_name(&names[index]));
    if fitted.len() == name.len() || names.len() > MAX_COMPARED {
        return fitted;
    }
    let twins = names
        .iter()
        .filter(|other| *other != name && fit_name(other) == fitted);
    let common = |other: &String| {
        name.chars()
            .zip(other.chars())
            .take_while(|(a, b)| a == b)
            .count()
    };
    let (Some(first), Some(last)) = (twins.clone().map(common).min(), twins.map(common).max())
    else {
        return fitted;
    };
    let (head, room) = (width / 4, width - width / 4 - 4);
    let from = first
        .saturating_sub(room / 3)
        .max((last + room / 4).saturating_sub(room));
    let part = |skip: usize, take: usize| String::from_iter(name.chars().skip(skip).take(take));
    fit(&format!("{}..{}..", part(0, head), part(from, room)), width)
}

/// Joins the words with `gap` into lines of `width` columns, and indents all lines but the first.
pub fn wrap<'a>(words: impl IntoIterator<Item = &'a str>, gap: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line)
                if measure_text_width(line) + gap.len() + measure_text_width(word) <= width =>
            {
                *line += &format!("{gap}{word}")
            }
            Some(_) => lines.push(format!("  {word}")),
            None => lines.push(word.into()),
        }
    }
    lines
}

pub fn sentence(text: &str, width: usize) -> Vec<String> {
    wrap(clean(text, 1000).split(' '), " ", width)
}

/// Breaks a shell's command in front of its options, so that it can still be copied.
pub fn command(text: &str, width: usize) -> Vec<String> {
    let parts = Vec::from_iter(text.split(" --").enumerate().map(|(at, part)| {
        if at == 0 {
            part.into()
        } else {
            format!("--{part}")
        }
    }));
    let lines = wrap(parts.iter().map(String::as_str), " ", width - 4);
    let last = lines.len() - 1;
    lines
        .iter()
        .enumerate()
        .map(|(at, line)| format!("  {line}{}", if at < last { " \\" } else { "" }))
        .collect()
}

pub struct Column {
    title: &'static str,
    cells: Vec<String>,
    is_optional: bool,
}

impl Column {
    pub fn new<T>(title: &'static str, rows: &[T], cell: impl Fn(&T) -> String) -> Column {
        Column {
            title,
            cells: rows.iter().map(cell).collect(),
            is_optional: false,
        }
    }

    pub fn optional(self) -> Column {
        Column {
            is_optional: true,
            ..self
        }
    }

    /// Returns the width with the gap in front of the column.
    fn width(&self) -> usize {
        let widths = self.cells.iter().map(|cell| measure_text_width(cell));
        widths.fold(self.title.len().max(MIN_FIGURE_WIDTH), usize::max) + 2
    }
}

/// Lays out a heading and a line for each name. A column that has only empty cells is left out.
pub fn table(title: &str, names: &[String], mut columns: Vec<Column>, width: usize) -> Vec<String> {
    columns.retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
    let name_width =
        |columns: &[Column]| width.saturating_sub(columns.iter().map(Column::width).sum());
    while let Some(last) = columns
        .iter()
        .rposition(|column| column.is_optional)
        .filter(|_| name_width(&columns) < MIN_NAME_WIDTH)
    {
        columns.remove(last);
    }
    let name_width = name_width(&columns).max(MIN_NAME_WIDTH / 2);
    let line = |name: &str, row: Option<usize>| {
        let mut line = pad_str(name, name_width, Alignment::Left, None).into_owned();
        for column in &columns {
            let cell = row.map_or(column.title, |row| &column.cells[row]);
            line += &pad_str(cell, column.width(), Alignment::Right, None);
        }
        line.trim_end().to_owned()
    };
    let rows = (0..names.len()).map(|row| {
        line(
            &format!("  {}", fit_apart(names, row, name_width - 2)),
            Some(row),
        )
    });
    [style(line(&fit(title, name_width), None))
        .bold()
        .to_string()]
    .into_iter()
    .chain(rows)
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_in_the_middle_are_told_apart() {
        let name = |tile| {
            format!(
                "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize{tile}_stage3_execute_kernel__5x_cublas"
            )
        };
        let lines = table(
            "Kernels",
            &["64x256x8", "64x128x8"].map(name),
            Vec::new(),
            40,
        );
        assert!(
            lines[1].contains("64x256x8") && lines[2].contains("64x128x8"),
            "{lines:?}"
        );
        assert!(lines.iter().all(|line| measure_text_width(line) <= 40));
    }
}
