//! A command that lasts only while the host attends to it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use outrigger_model::Exit;
use rustix::fs::{Uid, fchown};
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::OnceCell;

use crate::command::Command;
use crate::error::{Context, Result};
use crate::launch::{Link, Order};
use crate::records;
use crate::shared::record::{End, Slot};
use crate::shared::request::{Key, Role};
use crate::terminal::{Terminal, TerminalSize};

type Input = Box<dyn AsyncWrite + Send + Unpin>;
type Output = Box<dyn AsyncRead + Send + Unpin>;

/// A command run beside a task. Its parts may be moved apart.
pub struct ExecSession {
    /// Dropping it is the end of input. On a terminal, Ctrl-D is.
    pub stdin: Input,
    pub stdout: Output,
    /// Empty with a terminal.
    pub stderr: Output,
    pub process: ExecProcess,
}

/// Dropping it kills the command and its descendants.
pub struct ExecProcess {
    link: Arc<Link>,
    terminal: Option<Terminal>,
    exit: OnceCell<Exit>,
}

impl ExecProcess {
    /// Does nothing without a terminal.
    pub fn resize(&self, size: TerminalSize) -> Result<()> {
        let resized = self.terminal.as_ref().map_or(Ok(()), |terminal| terminal.resize(size));
        resized.cannot("resize the terminal")
    }

    /// Returns once the command and its descendants are dead. Output may remain to be read.
    pub async fn wait(&self) -> Exit {
        let hear = || async {
            let message = self.link.receive().await.unwrap_or_default();
            End::decode(&message)
                .map_or_else(|_| Exit::unknown("its keeper was killed"), records::exit)
        };
        self.exit.get_or_init(hear).await.clone()
    }

    pub(crate) fn link(&self) -> Weak<Link> {
        Arc::downgrade(&self.link)
    }

    pub(crate) fn kill(&self) {
        self.link.hang_up();
    }
}

impl Drop for ExecProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) async fn start(
    mut order: Order,
    command: &Command,
    size: Option<TerminalSize>,
    label: &[&str],
) -> Result<ExecSession> {
    let user = command.describe(&mut order).await?;
    let wiring = size.map_or_else(Wiring::pipes, Wiring::terminal);
    let Wiring { stdin, stdout, stderr, terminal, theirs } =
        wiring.cannot("connect the command's input and output")?;
    for (role, end) in [Role::Stdin, Role::Stdout, Role::Stderr].into_iter().zip(theirs) {
        if let Some(user) = &user {
            // Or it could not open /dev/stdout. Where this is refused, so is the change of user.
            let _ = fchown(&end, Some(Uid::from_raw(user.uid)), None);
        }
        order.pass(role, end);
    }
    if terminal.is_some() {
        order.flag(Key::Terminal);
    }
    let link = Arc::new(order.launch(label).await?);
    let process = ExecProcess { link, terminal, exit: OnceCell::new() };
    Ok(ExecSession { stdin, stdout, stderr, process })
}

struct Wiring {
    stdin: Input,
    stdout: Output,
    stderr: Output,
    terminal: Option<Terminal>,
    theirs: [Arc<OwnedFd>; 3],
}

impl Wiring {
    fn pipes() -> io::Result<Self> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let (input, output, errors) = (pipe()?, pipe()?, pipe()?);
        Ok(Self {
            stdin: Box::new(Sender::from_owned_fd(input.1)?),
            stdout: Box::new(Receiver::from_owned_fd(output.0)?),
            stderr: Box::new(Receiver::from_owned_fd(errors.0)?),
            terminal: None,
            theirs: [input.0, output.1, errors.1].map(Arc::new),
        })
    }

    fn terminal(size: TerminalSize) -> io::Result<Self> {
        let (terminal, theirs) = Terminal::open(size)?;
        let theirs = Arc::new(theirs);
        Ok(Self {
            stdin: Box::new(terminal.clone()),
            stdout: Box::new(terminal.clone()),
            stderr: Box::new(tokio::io::empty()),
            terminal: Some(terminal),
            theirs: [Arc::clone(&theirs), Arc::clone(&theirs), theirs],
        })
    }
}
