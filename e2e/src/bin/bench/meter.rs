//! What a process has used, from `/proc`.

use std::fs;

/// The CPU time of each of its threads, in microseconds, by thread name.
pub fn threads(process: u32) -> Vec<(String, f64)> {
    let read_thread = |task: fs::DirEntry| {
        let nanoseconds: f64 =
            fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()?;
        Some((fs::read_to_string(task.path().join("comm")).ok()?.trim().to_owned(), nanoseconds / 1000.0))
    };
    fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten().filter_map(read_thread).collect()
}

pub fn cpu(process: u32) -> f64 {
    threads(process).iter().map(|(_, used)| used).sum()
}

/// Unlike [`cpu`], this never falls when a thread ends, but it moves in steps of 10 ms.
pub fn cpu_with_ended_threads(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit(") ").next().unwrap();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() * 10_000.0).sum()
}

/// The value that this share of `values` is at or below.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
}
