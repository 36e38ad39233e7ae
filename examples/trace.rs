//! Runs a program, and prints each wave that passes a place: trace PLACE PROGRAM [ARGS]...

use std::error::Error;
use std::time::Duration;

use wavestub::{Debugger, Event};

fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args().skip(1);
    let place = words.next().ok_or("usage: trace PLACE PROGRAM [ARGS]...")?;
    let mut debugger = Debugger::launch(words)?;
    for agent in debugger.agents() {
        println!("GPU {}: {} ({})", agent.index, agent.name, agent.target);
    }
    debugger.break_at(&place)?;
    loop {
        match debugger.resume(Duration::MAX)? {
            Event::Breakpoint { wave, .. } => {
                let wave = debugger.wave(wave)?;
                let (group, active) = (wave.workgroup.unwrap_or_default(), wave.exec.count_ones());
                println!(
                    "wave {} of workgroup {group:?}: {active} lanes active",
                    wave.id
                );
            }
            Event::Fault { cause, .. } => println!("fault: {cause}"),
            Event::Exited { status } => std::process::exit(status),
            _ => {}
        }
    }
}
