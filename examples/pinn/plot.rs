//! Heat maps of the unit square, side by side, as SVG.

use std::fmt::Write;

const PANEL: usize = 256;
const GAP: usize = 40;
const TOP: usize = 76;
const LEGEND_STEPS: usize = 32;
const NEGATIVE: [f32; 3] = [33.0, 102.0, 172.0];
const POSITIVE: [f32; 3] = [178.0, 24.0, 43.0];

/// Each panel has a name and `side²` values, in rows from y = 0, and a colour scale of its own.
pub fn heat_maps(title: &str, panels: &[(&str, Vec<f32>)], side: usize) -> String {
    let (width, height) = (GAP + panels.len() * (PANEL + GAP), TOP + PANEL + 84);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='13' text-anchor='middle' shape-rendering='crispEdges'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{}' y='30' font-size='17'>{title}</text>\n",
        width / 2
    );
    for (index, (name, values)) in panels.iter().enumerate() {
        _ = writeln!(svg, "<g transform='translate({} {TOP})'>", GAP + index * (PANEL + GAP));
        panel(&mut svg, name, values, side);
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}

fn panel(svg: &mut String, name: &str, values: &[f32], side: usize) {
    let largest = values.iter().fold(f32::MIN_POSITIVE, |most, value| value.abs().max(most));
    let cell = PANEL as f32 / side as f32;
    for (index, value) in values.iter().enumerate() {
        let corner = [index % side, side - 1 - index / side].map(|cells| cells as f32 * cell);
        rectangle(svg, corner, [cell; 2], value / largest);
    }
    let band = (PANEL / LEGEND_STEPS) as f32;
    for step in 0..LEGEND_STEPS {
        let level = 2.0 * (step as f32 + 0.5) / LEGEND_STEPS as f32 - 1.0;
        rectangle(svg, [step as f32 * band, PANEL as f32 + 32.0], [band, 12.0], level);
    }
    _ = writeln!(svg, "<rect width='{PANEL}' height='{PANEL}' fill='none' stroke='gray'/>");

    let (end, middle) = (PANEL as i32, PANEL as i32 / 2);
    let axes = [
        (-8, end + 14, "0"),
        (middle, end + 16, "x"),
        (end, end + 16, "1"),
        (-10, middle, "y"),
        (-10, 9, "1"),
    ];
    let [low, high] = [-largest, largest].map(|value| format!("{value:.1e}"));
    let legend = [(22, end + 60, &*low), (middle, end + 60, "0"), (end - 22, end + 60, &*high)];
    for (x, y, text) in axes.into_iter().chain(legend).chain([(middle, -10, name)]) {
        _ = writeln!(svg, "<text x='{x}' y='{y}'>{text}</text>");
    }
}

/// Blue at a `level` of −1, white at 0 and red at 1.
fn rectangle(svg: &mut String, [x, y]: [f32; 2], [width, height]: [f32; 2], level: f32) {
    let tint = if level < 0.0 { NEGATIVE } else { POSITIVE };
    let [red, green, blue] = tint.map(|full| (255.0 + level.abs() * (full - 255.0)).round() as u8);
    _ = writeln!(
        svg,
        "<rect x='{x}' y='{y}' width='{width}' height='{height}' fill='#{red:02x}{green:02x}{blue:02x}'/>"
    );
}
