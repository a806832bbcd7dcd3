//! Has the init find the process that met a denial, and write its line. The init lives among hostile
//! processes, so its answers are taken only as a name, a number and a yes or no.

use std::{io, time::Duration};

use agentbox_api::{gvisor::Network, log::Kind};
use agentbox_ebpf::Process;
use agentbox_init::{
    link::{Answer, Order, Socket},
    receive_message, send_message,
};
use tokio::{
    io::Interest,
    time::{sleep, timeout},
};

use crate::{
    denial::{Denial, Recipient},
    sandbox::{Link, Sandbox},
};

const TIMEOUT: Duration = Duration::from_secs(2);
/// The pause after an answer that nobody waits for, so that a flood of them costs little.
const PAUSE: Duration = Duration::from_millis(10);
const DNS_PORT: u16 = 53;

/// Returns when the link has ended.
pub async fn serve(sandbox: &Sandbox, link: &Link) {
    let mut init = Init { link, number: 0 };
    loop {
        tokio::select! {
            denial = sandbox.guest.oldest() => explain(sandbox, &mut init, &denial).await,
            stray = init.receive() => match stray {
                Ok(_) => sleep(PAUSE).await,
                Err(_) => return,
            },
        }
    }
}

async fn explain(sandbox: &Sandbox, init: &mut Init<'_>, denial: &Denial) {
    let network = sandbox.record.lock().gvisor.map(|it| it.network);
    let mut owner = None;
    if let Some(socket) = network.and_then(|network| socket_of(denial, network))
        && let Some(Answer::Owner(found)) = init.ask(Order::Identify(socket)).await
    {
        owner = found.filter(|(pid, _)| *pid > 0);
    }
    // The sandbox's removal may have logged it meanwhile.
    let Some(denial) = sandbox.guest.take_oldest() else { return };
    let process = owner.as_ref().map(|(pid, name)| process(*pid, name));
    let line = sandbox.log_inside(denial, process);
    let mut pending = PendingLine { sandbox, line: line.map(|line| (Recipient::Sandbox, line)) };
    if let Some((recipient, line)) = &mut pending.line
        && let order = Order::Tell(owner.map(|(pid, _)| pid), line.clone())
        && let Some(Answer::Told(true)) = init.ask(order).await
    {
        *recipient = Recipient::Nobody;
    }
}

/// Goes to the holder even if the task is ended while it waits for the init.
struct PendingLine<'a> {
    sandbox: &'a Sandbox,
    line: Option<(Recipient, String)>,
}

impl Drop for PendingLine<'_> {
    fn drop(&mut self) {
        self.sandbox.notices.push_expected(self.line.take());
    }
}

/// The translator has ports of its own, so behind it only the other end tells sockets apart.
fn socket_of(denial: &Denial, network: Network) -> Option<Socket> {
    match (denial.kind, network, denial.source_port) {
        // In audit mode nothing waits, and another process may be connecting by now.
        (Kind::Connect, ..) if !denial.enforced || denial.port.is_none() => None,
        (Kind::Connect, Network::Hostinet, _) => Some(Socket::Held),
        (Kind::Connect, Network::Netstack, _) => Some(Socket::Connecting),
        (_, Network::Hostinet, Some(port)) => Some(Socket::From(port)),
        (Kind::Dns, ..) => Some(Socket::To(DNS_PORT)),
        _ => denial.port.map(Socket::To),
    }
}

fn process(pid: i32, name: &[u8]) -> Process {
    let mut process = Process { pid: pid.unsigned_abs().into(), ..Process::default() };
    process.name.iter_mut().zip(name).for_each(|(place, byte)| *place = *byte);
    process
}

struct Init<'a> {
    link: &'a Link,
    /// That of the latest order.
    number: u32,
}

impl Init<'_> {
    async fn ask(&mut self, order: Order) -> Option<Answer> {
        self.number = self.number.wrapping_add(1);
        send_message(self.link.get_ref(), &(self.number, order), None).ok()?;
        let answer = async {
            loop {
                match self.receive().await.ok()? {
                    (number, answer) if number == self.number => return Some(answer),
                    _ => sleep(PAUSE).await,
                }
            }
        };
        timeout(TIMEOUT, answer).await.ok()?
    }

    async fn receive(&self) -> io::Result<(u32, Answer)> {
        Ok(self.link.async_io(Interest::READABLE, |link| receive_message(link)).await?.0)
    }
}
