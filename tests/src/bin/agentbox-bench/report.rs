//! The results as Markdown tables.

use crate::subjects::SUBJECTS;
use crate::workloads::WORKLOADS;

/// One subject's nanoseconds in one round, for each workload.
pub type Sample = Vec<f64>;

/// Prints a table for each workload. A round has a sample for each subject.
pub fn print(rounds: &[Vec<Sample>]) {
    for (work, workload) in WORKLOADS.iter().enumerate() {
        println!("\n{} (median of {} rounds)\n", workload.name, rounds.len());
        row(["Subject", "Median µs", "Range µs", "Added µs", "Ratio"].map(str::to_owned));
        println!("|{:-<26}|{}", "", format!("{:->15}|", ":").repeat(4));
        for (index, subject) in SUBJECTS.iter().enumerate() {
            let baseline = SUBJECTS.iter().position(|other| other.backend == subject.backend);
            // Pairing within a round cancels what drifts from one round to the next.
            let sorted = |figure: fn(f64, f64) -> f64| {
                let pair = |round: &Vec<Sample>| {
                    figure(round[index][work], round[baseline.unwrap_or(index)][work])
                };
                let mut figures: Vec<_> = rounds.iter().map(pair).collect();
                figures.sort_by(f64::total_cmp);
                figures
            };
            let middle = rounds.len() / 2;
            let times = sorted(|own, _| own / 1e3);
            row([
                subject.name.to_owned(),
                format!("{:.1}", times[middle]),
                format!("{:.1}-{:.1}", times[0], times[times.len() - 1]),
                format!("{:+.1}", sorted(|own, base| (own - base) / 1e3)[middle]),
                format!("{:.2}", sorted(|own, base| own / base)[middle]),
            ]);
        }
    }
}

fn row([subject, median, range, added, ratio]: [String; 5]) {
    println!("| {subject:<24} | {median:>13} | {range:>13} | {added:>13} | {ratio:>13} |");
}
