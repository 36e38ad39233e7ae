//! The public interface, as a tool uses it.

use std::time::Duration;

use wavestub::{Debugger, ErrorKind, Event, Variable};
use wavestub_harness::{Node, Sample, enclosing_gpus};

fn value<'a>(variables: &'a [Variable], name: &str) -> &'a str {
    let variable = variables.iter().find(|it| it.name == name);
    variable.unwrap().value.as_ref().unwrap()
}

#[test]
fn a_tool_gets_dispatches_backtraces_values_and_kinds_of_error() {
    if enclosing_gpus().is_none() {
        return Node::default().rerun_test();
    }
    assert_eq!(
        Debugger::attach(i32::MAX as u32).err().unwrap().kind(),
        ErrorKind::NotFound
    );
    let saxpy = Sample::new("saxpy.hip");
    let mut debugger = Debugger::launch([saxpy.build()]).unwrap();
    debugger.break_at(&saxpy.at("y[i] = product")).unwrap();
    let Event::Breakpoint { wave, .. } = debugger.resume(Duration::from_secs(120)).unwrap() else {
        panic!("no wave has stopped");
    };
    let dispatch = debugger.dispatches().remove(0);
    assert_eq!(
        (dispatch.grid, dispatch.workgroup_size),
        ([2, 1, 1], [128, 1, 1])
    );
    assert_eq!(value(&dispatch.arguments, "n"), "256");

    let frame = debugger.backtrace(wave, 5).unwrap().remove(0);
    assert_eq!(frame.function.as_deref(), Some("saxpy"));
    assert_eq!(frame.line.unwrap().1, saxpy.line("y[i] = product"));
    let item: u32 = value(&frame.variables, "i").parse().unwrap();
    assert_eq!(item % 32, 5);
    assert_eq!(
        debugger.evaluate(wave, 6, "i * 2").unwrap(),
        (2 * item + 2).to_string()
    );
    let frames = debugger.thread_backtrace(debugger.threads()[0]).unwrap();
    assert!(
        frames
            .iter()
            .any(|it| it.function.as_deref() == Some("main"))
    );

    let kind = |wave, lane, text| debugger.evaluate(wave, lane, text).unwrap_err().kind();
    assert_eq!(kind(wave + 1000, 0, "i"), ErrorKind::NotFound);
    assert_eq!(kind(wave, 64, "i"), ErrorKind::InvalidInput);
    assert_eq!(kind(wave, 0, "i +"), ErrorKind::InvalidInput);
    assert_eq!(kind(wave, 0, "x[1000000000000]"), ErrorKind::Inaccessible);
}
