//! Line charts as SVG.

use itertools::Itertools;

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 220.0;
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];

pub struct Chart {
    pub title: String,
    pub x_label: String,
    pub y_label: String,
    /// The x values are powers of two, and are spaced by their exponents.
    pub doubling: bool,
    /// One for each run.
    pub lines: Vec<Vec<(f64, f64)>>,
}

pub fn colour(run: usize) -> &'static str {
    COLOURS[run % COLOURS.len()]
}

/// Round values from zero to at least `most`.
fn ticks(most: f64) -> Vec<f64> {
    let most = if most > 0.0 { most } else { 1.0 };
    let power = 10_f64.powf((most / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|step| most / step <= 6.0);
    let step = step.unwrap_or(10.0 * power);
    (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
}

fn spell(value: f64) -> String {
    ((value * 1e6).round() / 1e6).to_string()
}

impl Chart {
    pub fn svg(&self) -> String {
        let along = |x: f64| if self.doubling { x.log2() } else { x };
        let most = |of: &dyn Fn(&(f64, f64)) -> f64| self.lines.iter().flatten().map(of).fold(0.0, f64::max);
        let widest = most(&|point| along(point.0));
        let (xs, ys) = (ticks(if self.doubling { widest.max(4.0) } else { widest }), ticks(most(&|point| point.1)));
        let x = |value: f64| value / xs[xs.len() - 1] * WIDTH;
        let y = |value: f64| HEIGHT - value / ys[ys.len() - 1] * HEIGHT;

        let Self { title, x_label, y_label, .. } = self;
        let mut parts = vec![
            format!(
                r#"<figure><figcaption>{title}</figcaption><svg role="img" viewBox="-64 -10 {} {}">"#,
                WIDTH + 84.0,
                HEIGHT + 54.0
            ),
            format!(r#"<title>{title}</title><text x="{}" y="{}">{x_label}</text>"#, WIDTH / 2.0, HEIGHT + 38.0),
            format!(r#"<text transform="rotate(-90)" x="{}" y="-50">{y_label}</text>"#, -HEIGHT / 2.0),
        ];
        for &tick in &xs {
            let label = spell(if self.doubling { tick.exp2() } else { tick });
            parts.push(format!(r#"<text x="{:.1}" y="{}">{label}</text>"#, x(tick), HEIGHT + 18.0));
        }
        for &tick in &ys {
            let (at, label) = (y(tick), spell(tick));
            parts.push(format!(r#"<path class="grid" d="M0 {at:.1}H{WIDTH}"/>"#));
            parts.push(format!(r#"<text class="y" x="-6" y="{:.1}">{label}</text>"#, at + 4.0));
        }
        for (run, line) in self.lines.iter().enumerate() {
            let points = line.iter().map(|point| format!("{:.1},{:.1}", x(along(point.0)), y(point.1))).collect_vec();
            // With its first point twice, a line of one point shows as a dot.
            let points = points.first().into_iter().chain(&points).join(" ");
            parts.push(format!(r#"<polyline stroke="{}" points="{points}"/>"#, colour(run)));
        }
        parts.join("\n") + "</svg></figure>"
    }
}
