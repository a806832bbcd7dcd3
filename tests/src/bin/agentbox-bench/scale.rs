//! A thousand sandboxes at once, and ten thousand one after another.

use std::thread;
use std::time::{Duration, Instant};

use agentbox_api::Request;
use agentbox_lab::prelude::*;
use agentbox_lab::sandbox::running;
use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use procfs::{Current, Meminfo};

use crate::subjects::{CROWD, crowd};

const STARTS: usize = 10_000;
const RESTARTS: usize = 5;

pub fn measure() -> Result<()> {
    let lab = Lab::start(Backend::Native);
    lab.packets.stop();
    lab.daemon.start();
    let daemon = || Process::new(lab.daemon.pid().as_raw());
    let resident = || anyhow::Ok(daemon()?.status()?.vmrss.context("no VmRSS")? as f64);
    let row = |what: &str, figure: String| println!("| {what} | {figure} |");
    let each = |now: f64, before: f64| format!("{:.0} KiB", (now - before) / CROWD as f64);

    println!("\n| With 1,000 native sandboxes | |\n|---|--:|");
    let idle = resident()?;
    row("The daemon's resident memory before the first", format!("{:.1} MiB", idle / 1024.0));
    let (before, armed) = arm_empty_sandboxes()?;
    row("Kernel memory for each, armed and still empty", each(armed, before));

    lab.daemon.start();
    let before = (resident()?, kernel_memory()?);
    let mut probe = lab.sandbox("--allow allowed.test");
    let others = crowd(&lab, CROWD - 1);
    ensure!(running(ALICE).len() == CROWD);
    row("The same with its four processes and their mounts", each(kernel_memory()?, before.1));
    row("The daemon's memory for each", each(resident()?, before.0));

    let (busy, period) =
        (|| anyhow::Ok(daemon()?.schedstat()?.sum_exec_runtime as f64), Duration::from_secs(20));
    let before = busy()?;
    thread::sleep(period);
    let share = (busy()? - before) / period.as_nanos() as f64;
    row("The daemon's share of a core while they idle", format!("{:.2}%", 100.0 * share));

    let mut restart = |_| {
        lab.daemon.kill();
        let killed = Instant::now();
        lab.daemon.start();
        probe.dig("+short allowed.test").prints(A);
        let taken = killed.elapsed();
        // The holders are still connecting again.
        thread::sleep(Duration::from_secs(3));
        taken.as_secs_f64()
    };
    let seconds = crate::report::median((0..RESTARTS).map(&mut restart));
    row("Restart, until a lookup is answered (median of 5)", format!("{seconds:.2} s"));
    drop((probe, others));
    lab.expect_no_leftovers();

    // The killed holders' connections are closed by now, so the counts are at rest.
    agentbox_lab::churn::run(&lab, STARTS);
    row("Descriptors, pins, map entries, rules and cgroups left by 10,000 runs", "0".into());
    Ok(())
}

/// The kernel's memory before them, and with them.
#[tokio::main(flavor = "current_thread")]
async fn arm_empty_sandboxes() -> Result<(f64, f64)> {
    let request = Request {
        inspect: None,
        trusted_files: None,
        policy_source: None,
        name: None,
        policy: "network: {allow: [allowed.test, 192.0.2.1]}".into(),
        backend: agentbox_api::Backend::Native,
        engine_resolver: None,
        memory: None,
        cpus: None,
        pids: Some(4096),
        broker: None,
    };
    let (daemon, before, mut leases) = (agentbox_api::connect().await?, kernel_memory()?, vec![]);
    for _ in 0..CROWD {
        leases.push(daemon.create(&request).await?);
    }
    let armed = kernel_memory()?;
    for lease in leases {
        daemon.remove(lease.id.as_str()).await?;
    }
    Ok((before, armed))
}

/// The kernel's objects and the files of tmpfs, in KiB, once deferred frees have happened.
pub fn kernel_memory() -> Result<f64> {
    thread::sleep(Duration::from_secs(5));
    let Meminfo { slab, per_cpu, vmalloc_used, kernel_stack, page_tables, shmem, .. } =
        Meminfo::current()?;
    let others: Option<u64> = [per_cpu, kernel_stack, page_tables, shmem].into_iter().sum();
    Ok((slab + vmalloc_used + others.context("/proc/meminfo lacks a field")?) as f64 / 1024.0)
}
