//! The init's loop: serves clients, passes signals on to the main command, and reaps.
//!
//! It has one thread, so it goes on working when the sandbox is at its limit of processes.

use std::{
    io::{self, ErrorKind},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    process, thread,
    time::Duration,
};

use agentbox_init::{
    Command, Event, Failure, Request, Task, Terminal, receive_request, send_event,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, ioctl_fionbio},
    net::{SocketFlags, accept_with},
    process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, wait},
    stdio::stdin,
    termios::tcsetwinsize,
};

use crate::{
    account, files,
    gvisor::Gvisor,
    oom::OomScore,
    refusals::Refusals,
    spawn::{self, Child},
    sys::{self, Signals},
};

/// The exit status when agentbox itself fails.
pub const FAILURE: u8 = 125;
/// Keeps an init that is out of descriptors or memory from spinning.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub struct Server {
    signals: Signals,
    listener: Option<OwnedFd>,
    /// It brings the clients in place of a listener.
    gvisor: Option<Gvisor>,
    refusals: Option<Refusals>,
    clients: Vec<Client>,
    /// Added to the init's own for every command.
    variables: Vec<(String, String)>,
    has_started: bool,
    main: Option<Pid>,
    /// Without a main command, the status to exit with once the added ones have ended.
    ending: Option<u8>,
    was_stopped: bool,
    oom_score: OomScore,
}

struct Client {
    socket: OwnedFd,
    role: Role,
    /// Its process, until that has executed its program. Requests wait meanwhile.
    starting: Option<Child>,
}

impl Client {
    fn new(socket: OwnedFd, role: Role) -> Self {
        Self { socket, role, starting: None }
    }

    fn awaited(&self) -> BorrowedFd<'_> {
        self.starting.as_ref().map_or(self.socket.as_fd(), AsFd::as_fd)
    }

    /// Says how the start went. It must be known, or this blocks.
    fn report_start(&mut self) {
        let _ = match self.starting.take().map(Child::started) {
            Some(Ok(terminal)) => {
                send_event(&self.socket, &Event::Started, terminal.as_ref().map(AsFd::as_fd))
            }
            Some(Err(failure)) => send_event(&self.socket, &Event::Failed(failure), None),
            None => Ok(()),
        };
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Stands for the main command. The sandbox ends when it hangs up.
    Holder,
    /// Stands for the main command.
    Visitor,
    /// Stands for an added process.
    Process(Pid),
}

impl Server {
    pub fn new(mut variables: Vec<(String, String)>) -> io::Result<Self> {
        variables.extend(account::variables(&variables));
        let oom_score = OomScore::open();
        // The workload has our uid. This keeps it from tracing us and from opening our descriptors.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(Self {
            signals: Signals::block()?,
            listener: None,
            gvisor: None,
            refusals: None,
            clients: Vec::new(),
            variables,
            has_started: false,
            main: None,
            ending: None,
            was_stopped: false,
            oom_score,
        })
    }

    pub fn listen(self, listener: Option<OwnedFd>) -> Self {
        Self { listener: listener.filter(|it| ioctl_fionbio(it, true).is_ok()), ..self }
    }

    pub fn under(self, gvisor: Gvisor) -> Self {
        Self { gvisor: Some(gvisor), ..self }
    }

    pub fn explain(self, refusals: Option<Refusals>) -> Self {
        Self { refusals, ..self }
    }

    pub fn add_holder(&mut self, socket: OwnedFd) {
        self.clients.push(Client::new(socket, Role::Holder));
    }

    pub fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    /// Starts the main command, if there is one. Clients that are already waiting come first, so
    /// that they hear how it went and its terminal has its size.
    pub fn start_main(
        &mut self,
        command: Option<Command>,
        streams: Vec<OwnedFd>,
    ) -> Result<(), Failure> {
        self.accept();
        self.serve_ready(Some(&Timespec::default()));
        let start = || command.map(|it| spawn::command(it, &self.variables, streams));
        let child = self.oom_score.raised(1, start).transpose()?;
        (self.has_started, self.main) = (true, child.as_ref().map(|child| child.pid));
        let terminal = child.map(Child::started).transpose()?.flatten();
        for Client { socket, role, .. } in self.main_clients() {
            let terminal = terminal.as_ref().filter(|_| *role == Role::Holder);
            let _ = send_event(socket, &Event::Started, terminal.map(AsFd::as_fd));
        }
        Ok(())
    }

    /// Tells the clients that the main command did not start, and returns the exit status for that.
    pub fn fail(self, failure: Failure) -> u8 {
        let status = match failure {
            Failure::Program(libc::ENOENT) => 127,
            Failure::Program(_) => 126,
            _ => FAILURE,
        };
        self.broadcast(&Event::Failed(failure));
        status
    }

    pub fn run(mut self) -> ! {
        loop {
            self.serve_ready(self.gvisor.as_ref().and_then(Gvisor::timeout));
        }
    }

    fn serve_ready(&mut self, timeout: Option<&Timespec>) {
        let sockets = self.clients.iter().map(Client::awaited);
        let all = sockets
            .chain(self.refusals.iter().map(AsFd::as_fd))
            .chain([self.signals.as_fd()])
            .chain(self.listener.iter().map(AsFd::as_fd));
        let mut polled = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        let own = polled.len();
        polled.extend(self.gvisor.iter().flat_map(Gvisor::awaited));
        match poll(&mut polled, timeout) {
            Ok(_) => {}
            Err(Errno::INTR | Errno::NOMEM) => return thread::sleep(RETRY_INTERVAL),
            // The workload has lowered our limit of descriptors, and we can serve no one.
            Err(_) => self.exit(FAILURE),
        }
        let is_ready = |index: &usize| !polled[*index].revents().is_empty();
        let is_refusing = polled[self.clients.len()].revents().contains(PollFlags::IN);
        let relayed = (own..polled.len()).filter(is_ready).map(|it| polled[it].as_fd().as_raw_fd());
        let relayed = Vec::from_iter(relayed);
        // Backwards, since serving a client may remove it.
        for index in Vec::from_iter((0..self.clients.len()).rev().filter(is_ready)) {
            self.serve(index);
        }
        self.refusals.iter_mut().filter(|_| is_refusing).for_each(Refusals::answer);
        self.gvisor.iter_mut().for_each(|gvisor| gvisor.relay(&relayed));
        self.accept();
        while let Some(signal) = self.signals.next() {
            if signal.number == libc::SIGCHLD {
                self.reap();
            } else {
                self.was_stopped |= signal.is_from_outside;
                self.signal_main(signal.number);
            }
        }
        if let Some(status) = self.ending.filter(|_| self.added().next().is_none()) {
            self.exit(status);
        }
    }

    fn accept(&mut self) {
        while let Some(socket) = self.next_client() {
            if self.has_started {
                let _ = send_event(&socket, &Event::Started, None);
            }
            self.clients.push(Client::new(socket, Role::Visitor));
        }
    }

    fn next_client(&mut self) -> Option<OwnedFd> {
        let Some(listener) = &self.listener else { return self.gvisor.as_mut()?.next_client() };
        let accepted = accept_with(listener, SocketFlags::CLOEXEC);
        if accepted.as_ref().is_err_and(|&error| error != Errno::AGAIN) {
            thread::sleep(RETRY_INTERVAL);
        }
        accepted.ok()
    }

    fn serve(&mut self, index: usize) {
        if self.clients[index].starting.is_some() {
            return self.clients[index].report_start();
        }
        let Client { socket, role, .. } = &self.clients[index];
        let (role, received) = (*role, receive_request(socket));
        match (received, role) {
            (Ok((Some(Request::Start(task)), descriptors)), _) => self.start(task, descriptors),
            (Ok((Some(Request::Signal(number)), _)), Role::Process(pid)) => {
                sys::kill(-pid.as_raw_pid(), number);
            }
            (Ok((Some(Request::Signal(number)), _)), _) => self.signal_main(number),
            (Ok((Some(Request::Resize(size)), _)), Role::Process(pid)) => {
                self.gvisor.iter().for_each(|gvisor| gvisor.terminals.resize(pid, size));
            }
            (Ok((Some(Request::Resize(size)), _)), _) => drop(tcsetwinsize(stdin(), size.into())),
            (Ok((None, descriptors)), _) => {
                let refusal = Event::Failed(Failure::UnknownRequest);
                let _ = descriptors.first().map(|socket| send_event(socket, &refusal, None));
            }
            (Err(error), Role::Holder) if error.kind() == ErrorKind::UnexpectedEof => {
                self.exit(killed_by(libc::SIGKILL));
            }
            (Err(_), Role::Holder) => {}
            (Err(_), _) => drop(self.clients.remove(index)),
        }
    }

    fn start(&mut self, task: Task, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(socket) = descriptors.next() else { return };
        let has_terminal = matches!(task, Task::Run(Command { terminal: Terminal::New(_), .. }));
        let terminals_socket = has_terminal.then(|| descriptors.next()).flatten();
        let streams = Vec::from_iter(descriptors);
        let is_command = self.gvisor.is_some() && matches!(task, Task::Run(_));
        let stderr = streams.get(2).filter(|_| is_command).and_then(|it| it.try_clone().ok());
        let child = self.oom_score.raised(2, || match task {
            Task::Run(command) => spawn::command(command, &self.variables, streams),
            Task::File(task) => spawn::function(streams, || files::serve(&task)),
        });
        match child {
            // The workload could stop the child before it executes, so that is not waited for.
            Ok(mut child) => {
                if let Some(gvisor) = self.gvisor.as_mut().filter(|_| is_command) {
                    gvisor.commands.add(child.pid, stderr);
                    if let Some((master, client)) = child.terminal.take().zip(terminals_socket) {
                        gvisor.terminals.add(child.pid, master, client);
                    }
                }
                self.clients.push(Client {
                    socket,
                    role: Role::Process(child.pid),
                    starting: Some(child),
                });
            }
            Err(failure) => drop(send_event(&socket, &Event::Failed(failure), None)),
        }
    }

    fn signal_main(&mut self, number: i32) {
        use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
        match (self.main, number) {
            // Ctrl-Z stopped its whole group, if it has one of its own.
            (Some(main), libc::SIGCONT) => {
                [-1, 1].into_iter().for_each(|sign| sys::kill(sign * main.as_raw_pid(), number))
            }
            (Some(main), _) => sys::kill(main.as_raw_pid(), number),
            (None, SIGKILL) => self.exit(killed_by(number)),
            (None, SIGHUP | SIGINT | SIGQUIT | SIGTERM) => {
                self.ending = Some(killed_by(number));
                self.added().for_each(|pid| sys::kill(-pid.as_raw_pid(), number));
            }
            (None, _) => {}
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, ending))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if ending.stopped() {
                if self.main == Some(pid) {
                    self.broadcast(&Event::Stopped);
                }
                continue;
            }
            let code = ending.exit_status().unwrap_or_default() as u8;
            let status = ending.terminating_signal().map_or(code, killed_by);
            if self.main == Some(pid) {
                self.exit(status);
            }
            self.gvisor.iter_mut().for_each(|gvisor| gvisor.commands.remove(pid));
            for mut client in
                self.clients.extract_if(.., |client| client.role == Role::Process(pid))
            {
                client.report_start();
                let exited =
                    Event::Exited { status, was_stopped: false, was_killed: ending.signaled() };
                match &mut self.gvisor {
                    Some(gvisor) => gvisor.terminals.end(pid, client.socket, exited),
                    None => drop(send_event(client.socket, &exited, None)),
                }
            }
        }
    }

    /// The kernel then kills all that is left in the sandbox.
    fn exit(&mut self, status: u8) -> ! {
        self.gvisor.iter_mut().for_each(Gvisor::drain);
        self.broadcast(&Event::Exited { status, was_stopped: self.was_stopped, was_killed: false });
        process::exit(status.into())
    }

    fn broadcast(&self, event: &Event) {
        self.main_clients().for_each(|client| drop(send_event(&client.socket, event, None)));
    }

    fn added(&self) -> impl Iterator<Item = Pid> {
        let roles = self.clients.iter().map(|client| client.role);
        roles.filter_map(|role| if let Role::Process(pid) = role { Some(pid) } else { None })
    }

    fn main_clients(&self) -> impl Iterator<Item = &Client> {
        self.clients.iter().filter(|client| !matches!(client.role, Role::Process(_)))
    }
}

fn killed_by(signal: i32) -> u8 {
    128 + signal as u8
}
