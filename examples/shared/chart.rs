//! Line charts, side by side, as SVG.

use std::fmt::Write;

const HEIGHT: f32 = 260.0;
const WIDTH: f32 = 900.0;
const GAP: f32 = 50.0;
const TOP: f32 = 60.0;

#[derive(Clone, Copy)]
#[allow(dead_code, reason = "no one example draws them all")]
pub enum Mark {
    Line,
    Dashes,
    Dots,
    /// The points go round its outline.
    Area,
}

pub struct Series {
    pub name: &'static str,
    pub mark: Mark,
    pub colour: &'static str,
    pub x: Vec<f32>,
    pub y: Vec<f32>,
}

/// The legend is that of the first panel.
pub fn svg(title: &str, panels: &[Vec<Series>]) -> String {
    let (width, height) = (WIDTH + GAP, TOP + HEIGHT + 70.0);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='13' text-anchor='middle'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{}' y='32' font-size='17'>{title}</text>\n",
        width / 2.0
    );
    let pitch = WIDTH / panels.len() as f32;
    for (index, series) in panels.iter().enumerate() {
        _ = writeln!(svg, "<g transform='translate({} {TOP})'>", GAP + index as f32 * pitch);
        panel(&mut svg, series, pitch - GAP);
        svg += "</g>\n";
    }
    for (index, series) in panels[0].iter().enumerate() {
        let (x, y) = (GAP + 200.0 * index as f32, height - 22.0);
        let sample = [(x, y - 5.0), (x + 24.0, y - 5.0), (x + 24.0, y + 5.0), (x, y + 5.0)];
        let line = [(x, y), (x + 24.0, y)];
        draw(&mut svg, series, if matches!(series.mark, Mark::Area) { &sample } else { &line });
        _ = writeln!(
            svg,
            "<text x='{}' y='{}' text-anchor='start'>{}</text>",
            x + 32.0,
            y + 4.0,
            series.name
        );
    }
    svg + "</svg>\n"
}

fn panel(svg: &mut String, all: &[Series], width: f32) {
    let range = |axis: fn(&Series) -> &[f32]| {
        let values = || all.iter().flat_map(axis).copied();
        (values().fold(f32::MAX, f32::min), values().fold(f32::MIN, f32::max))
    };
    let ((left, right), (bottom, top)) = (range(|series| &series.x), range(|series| &series.y));
    for series in all {
        let place = |(x, y): (&f32, &f32)| {
            ((x - left) / (right - left) * width, (top - y) / (top - bottom) * HEIGHT)
        };
        draw(svg, series, &Vec::from_iter(series.x.iter().zip(&series.y).map(place)));
    }
    _ = writeln!(svg, "<rect width='{width}' height='{HEIGHT}' fill='none' stroke='gray'/>");
    let labels = [
        (0.0, HEIGHT + 18.0, left),
        (width, HEIGHT + 18.0, right),
        (-20.0, HEIGHT, bottom),
        (-20.0, 10.0, top),
    ];
    for (x, y, value) in labels {
        _ = writeln!(svg, "<text x='{x}' y='{y}'>{value:.1}</text>");
    }
}

fn draw(svg: &mut String, &Series { mark, colour, .. }: &Series, points: &[(f32, f32)]) {
    let listed = Vec::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
    let line =
        format!("<polyline points='{listed}' fill='none' stroke='{colour}' stroke-width='2'");
    _ = match mark {
        Mark::Line => writeln!(svg, "{line}/>"),
        Mark::Dashes => writeln!(svg, "{line} stroke-dasharray='6 5'/>"),
        Mark::Area => writeln!(svg, "<polygon points='{listed}' fill='{colour}'/>"),
        Mark::Dots => (points.iter()).try_for_each(|(x, y)| {
            writeln!(svg, "<circle cx='{x:.1}' cy='{y:.1}' r='2' fill='{colour}'/>")
        }),
    };
}
