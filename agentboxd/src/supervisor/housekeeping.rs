//! What the daemon does every second.

use std::{sync::Arc, time::Duration};

use sd_notify::NotifyState;
use tokio::time::sleep;

use super::{
    allowed::{self, Occasion},
    change::PolicyEditor,
    parts::Supervisor,
    pods,
    remove::sweep,
    time_limit,
};
use crate::{
    clock,
    health::{Health, Subject},
    host::{addresses::HostAddresses, systemd::notify},
    kernel::Kernel,
};

/// A sweep lists every sandbox's folders, so it waits one more second for each so many.
const SANDBOXES_A_SWEEP: usize = 50;
/// A client asks for A and AAAA together.
const KEPT_QUERY_SOCKETS: usize = 2;
/// How often a SandboxPolicy that could not be put in force is tried again.
const POD_RETRY_SECONDS: usize = 10;

pub async fn run(supervisor: Arc<Supervisor>) {
    let Supervisor { kernel, health, .. } = &*supervisor;
    let mut known_addresses = Arc::default();
    for second in 0.. {
        if let HostAddresses::Known(addresses) = supervisor.host_network.addresses()
            && addresses != known_addresses
        {
            match kernel.maps.lock().set_host_addresses(&addresses) {
                Ok(()) => known_addresses = addresses,
                Err(error) => log::debug!("cannot tell the hooks the host's addresses: {error:#}"),
            }
        }
        let count = refresh_sandboxes(&supervisor);
        repair_tables(kernel, health);
        for namespace in kernel.namespaces.all() {
            namespace.query_sockets.trim(if count == 0 { 0 } else { KEPT_QUERY_SOCKETS });
        }
        kernel.update_tunnels().await;
        if second % (1 + count / SANDBOXES_A_SWEEP) == 0 {
            sweep(&supervisor);
        }
        if second % POD_RETRY_SECONDS == POD_RETRY_SECONDS - 1 {
            // Each failure is a problem of its sandbox.
            let _ = pods::reload(&supervisor, |_| true);
        }
        notify(&[NotifyState::Watchdog]);
        // Wakes on the second, which is when deadlines fall.
        let past_the_second = Duration::from_nanos(clock::since_boot().subsec_nanos().into());
        sleep(Duration::from_secs(1) - past_the_second).await;
    }
}

/// Returns how many there are.
fn refresh_sandboxes(supervisor: &Supervisor) -> usize {
    let sandboxes = supervisor.registry.lock().all();
    let hosts = supervisor.host_network.hosts();
    for sandbox in &sandboxes {
        sandbox.denials.lock().reset_rate_limit();
        sandbox.firewall.lock().close_evicted();
        PolicyEditor::new(sandbox, &supervisor.config, &supervisor.health).refresh(&hosts);
        time_limit::enforce(sandbox);
        allowed::write_log(&supervisor.kernel, sandbox, Occasion::EachSecond);
    }
    supervisor.events.count_losses(&sandboxes);
    let running = || sandboxes.iter().map(|sandbox| sandbox.id.clone()).collect();
    supervisor.denial_sinks.archive.lock().flush_and_prune(running);
    sandboxes.len()
}

fn repair_tables(kernel: &Kernel, health: &Health) {
    let mut failure = None;
    for namespace in kernel.namespaces.all() {
        match namespace.repair() {
            Ok(repaired) => health.counters.repairs.add(repaired.into()),
            Err(error) => failure = Some(format!("only the eBPF hooks are in force: {error:#}")),
        }
    }
    match failure {
        Some(problem) => health.set_problem(Subject::Nftables, problem),
        None => health.clear_problem(Subject::Nftables),
    }
}
