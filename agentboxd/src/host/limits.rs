//! Limits on what a native sandbox may use. A container's are its engine's to set.

use std::{fs, path::Path};

use agentbox_api::Request;
use anyhow::{Context, Result};

/// The controllers that limits need.
pub const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

const CPU_PERIOD_MICROSECONDS: f64 = 100_000.0;
/// The kernel takes no quota under a millisecond for each period.
const CPUS: std::ops::RangeInclusive<f64> = 0.01..=4096.0;

#[derive(Clone, Copy)]
pub enum Limit {
    Memory(u64),
    Cpus(f64),
    Pids(u64),
}

impl Limit {
    pub fn all_in(request: &Request) -> Result<Vec<Self>, String> {
        if let Some(cpus) = request.cpus.filter(|cpus| !CPUS.contains(cpus)) {
            return Err(format!("{cpus} is no number of processors: give one in {CPUS:?}"));
        }
        let limits = [
            request.memory.map(Self::Memory),
            request.cpus.map(Self::Cpus),
            request.pids.map(Self::Pids),
        ];
        Ok(limits.into_iter().flatten().collect())
    }

    pub fn controller(self) -> &'static str {
        match self {
            Self::Memory(_) => "memory",
            Self::Cpus(_) => "cpu",
            Self::Pids(_) => "pids",
        }
    }

    /// As the properties of a systemd unit.
    pub fn properties(self) -> Vec<(&'static str, u64)> {
        match self {
            Self::Memory(bytes) => vec![("MemoryMax", bytes), ("MemorySwapMax", 0)],
            Self::Cpus(cpus) => vec![("CPUQuotaPerSecUSec", (cpus * 1e6) as u64)],
            Self::Pids(count) => vec![("TasksMax", count)],
        }
    }

    /// Sets it on a cgroup that has its controller.
    pub fn write(self, cgroup: &Path, is_v2: bool) -> Result<()> {
        let write = |file: &str, value: u64| {
            fs::write(cgroup.join(file), value.to_string())
                .with_context(|| format!("cannot set {file} to {value}"))
        };
        // Absent where the kernel does not account for swap.
        let swap = |file: &str, value| {
            if cgroup.join(file).exists() { write(file, value) } else { Ok(()) }
        };
        let quota = |cpus: f64| (cpus * CPU_PERIOD_MICROSECONDS) as u64;
        match (self, is_v2) {
            (Self::Memory(bytes), true) => {
                write("memory.max", bytes).and(swap("memory.swap.max", 0))
            }
            (Self::Memory(bytes), false) => write("memory.limit_in_bytes", bytes)
                .and(swap("memory.memsw.limit_in_bytes", bytes)),
            (Self::Cpus(cpus), true) => write("cpu.max", quota(cpus)),
            (Self::Cpus(cpus), false) => write("cpu.cfs_quota_us", quota(cpus)),
            (Self::Pids(count), _) => write("pids.max", count),
        }
    }
}
