//! The loss curve, in block characters.

const COLUMNS: usize = 60;
const ROWS: usize = 8;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A loss can reach zero, which a logarithmic axis cannot show.
const FLOOR: f32 = 1e-8;

/// One loss an epoch, on a logarithmic axis. Without losses there is no curve.
pub fn draw(losses: &[f32]) -> String {
    let Some(highest) = losses.iter().copied().reduce(f32::max) else { return String::new() };
    let top = highest.max(FLOOR).ln();
    let bottom = (0.5 * losses.iter().copied().fold(highest, f32::min)).max(0.5 * FLOOR).ln();
    let height = |column: usize| {
        let loss = losses[column * losses.len() / COLUMNS].max(FLOOR);
        ((loss.ln() - bottom) / (top - bottom) * (8 * ROWS) as f32).ceil() as usize
    };
    let mut lines = vec!["\ntraining loss".to_owned()];
    for row in (0..ROWS).rev() {
        let label = (bottom + (top - bottom) * (row + 1) as f32 / ROWS as f32).exp();
        let bars: String = (0..COLUMNS)
            .map(|column| EIGHTHS[height(column).saturating_sub(8 * row).min(8)])
            .collect();
        lines.push(format!("{label:>8.1e} │{}", bars.trim_end()));
    }
    lines.push(format!("{:8} └{}", "", "─".repeat(COLUMNS)));
    lines.push(format!("{:10}epoch 1{:>width$}\n", "", losses.len(), width = COLUMNS - 7));
    lines.join("\n")
}
