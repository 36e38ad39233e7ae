//! The daemon's one event loop.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::Duration;

use super::Listener;
use crate::debuggee::Debuggee;
use crate::host::Signal;
use crate::protocol::Session;

/// A client that takes none of our output for this long is taken to be lost.
const WRITE_LIMIT: Duration = Duration::from_secs(60);

/// Serves clients, one at a time, until no process is left. Returns the signal that cut it short.
pub fn serve(listener: &Listener, debuggee: &mut Debuggee) -> io::Result<Option<Signal>> {
    while debuggee.processes().next().is_some() {
        eprintln!("Listening on port {}", listener.port()?);
        let stream = loop {
            let wakeup = debuggee.sleep(Some(listener.as_fd()));
            if wakeup.signal.is_some() {
                return Ok(wakeup.signal);
            }
            if let Some(stream) = listener.accept() {
                break stream;
            }
        };
        match converse(stream, &mut Session::new(debuggee)) {
            Ok(None) => {}
            Ok(signal) => return Ok(signal),
            Err(error) => log::info!("lost the client: {error}"),
        }
    }
    Ok(None)
}

/// Serves one client until it hangs up, or a signal comes.
fn converse(mut stream: TcpStream, session: &mut Session) -> io::Result<Option<Signal>> {
    stream.set_write_timeout(Some(WRITE_LIMIT))?;
    let mut input = vec![0; 64 * 1024];
    loop {
        let output = session.advance();
        if !output.is_empty() {
            stream.write_all(&output)?;
            continue;
        }
        let wakeup = session.debuggee().sleep(Some(stream.as_fd()));
        if wakeup.signal.is_some() {
            return Ok(wakeup.signal);
        }
        if wakeup.readable {
            match stream.read(&mut input)? {
                0 => return Ok(None),
                length => session.receive(&input[..length]),
            }
        }
    }
}
