//! Waves and their events, in words.

use std::fmt::Write;

use super::Thread;
use super::image::Image;
use crate::gpu::{Wave, WaveId};
use crate::symbols::shortened;

pub struct Describer<'a>(pub(super) &'a Image);

impl Describer<'_> {
    /// Its id, kernel, workgroup and position in that, as in `wave 7 saxpy (1,0,0)/2`.
    pub fn wave_name(&self, wave: &Wave) -> String {
        let mut name = format!("wave {}", wave.id().0);
        if let Some(kernel) = wave
            .dispatch()
            .and_then(|dispatch| self.0.catalog.function_name(dispatch.entry))
        {
            let _ = write!(name, " {}", shortened(kernel));
        }
        if let (Some([x, y, z]), Some(position)) = (wave.workgroup(), wave.position()) {
            let _ = write!(name, " ({x},{y},{z})/{position}");
        }
        let agents = self.0.gpu.as_ref().map_or(&[][..], |gpu| gpu.agents());
        if let (Some(agent), [_, _, ..]) = (agents.iter().find(|a| a.id == wave.agent()), agents) {
            let _ = write!(name, " on GPU {}", agent.index);
        }
        name
    }

    /// The lane in focus, as in `lane 5, work-item (69,0,0)`.
    pub fn focus_name(&self, wave: &Wave) -> String {
        let lane = self.0.focus_of(wave);
        let work_item = wave
            .work_item(lane)
            .map(|[x, y, z]| format!(", work-item ({x},{y},{z})"));
        format!("lane {}{}", lane.0, work_item.unwrap_or_default())
    }

    /// ` in`, the wave and its focus lane; nothing for a host thread.
    pub fn whereabouts(&self, thread: Thread) -> String {
        match thread.wave().and_then(|wave| self.0.wave(wave)) {
            Some(wave) => format!(" in {}, {}", self.wave_name(wave), self.focus_name(wave)),
            None => String::new(),
        }
    }

    /// The line of the instruction that stopped a wave, where the wave is shown past it.
    pub fn cause_line(&self, wave: &Wave) -> Option<String> {
        let instruction = wave
            .stop()?
            .instruction
            .filter(|address| *address != wave.pc())?;
        let line = self
            .0
            .catalog
            .places(instruction)
            .into_iter()
            .next()?
            .line?;
        let file = line.file.rsplit('/').next()?.replace(char::is_control, " ");
        (line.line != 0).then(|| format!("{file}:{}", line.line))
    }

    /// If a wave's stop leaves something unknown, a sentence that says why and how to learn it.
    pub fn advice(&self, wave: WaveId) -> Option<String> {
        let advice = self.0.gpu.as_ref()?.precision_advice(wave)?;
        Some(
            match self.0.unverified.as_ref().filter(|(id, _)| *id == wave) {
                Some((_, why)) => format!("{advice}; a replay could not tell, because {why}"),
                None => advice,
            },
        )
    }

    fn origin(&self, wave: &Wave) -> Option<String> {
        let hedge = if wave.stop()?.exact { "" } else { "probably " };
        Some(format!(", {hedge}at {}", self.cause_line(wave)?))
    }

    /// What the cause of a wave's stop leaves out: the message of `__builtin_verbose_trap`, or the size of its stack.
    fn detail(&self, wave: &Wave) -> Option<String> {
        let stop = wave.stop()?;
        if stop.bad_access().is_some_and(|it| it.is_private) {
            let size = self.0.gpu.as_ref()?.private_size(wave.id()).ok()?;
            return Some(format!(", with a stack of {size} bytes,"));
        }
        let place = self
            .0
            .catalog
            .places(stop.instruction.unwrap_or(wave.pc()))
            .into_iter()
            .next()?;
        let (category, message) = place
            .function
            .strip_prefix("__clang_trap_msg$")?
            .split_once('$')?;
        Some(format!(" ({category}: {message})").replace(char::is_control, " "))
    }

    /// One line on a GPU event: its cause, its kernel and work-item, and how exact its place is.
    pub fn explain(&self, thread: Thread, cause: &str) -> String {
        let advice = thread.wave().and_then(|wave| self.advice(wave));
        let advice = advice.map(|text| format!("; {text}")).unwrap_or_default();
        let wave = thread.wave().and_then(|wave| self.0.wave(wave));
        let origin = wave.and_then(|wave| self.origin(wave)).unwrap_or_default();
        let advice = origin + &advice;
        let cause = [
            cause,
            &wave.and_then(|wave| self.detail(wave)).unwrap_or_default(),
        ]
        .concat();
        // Naming the lane in focus would blame it.
        let blameless = |wave: &&Wave| wave.stop().is_some_and(|stop| stop.lane.is_none());
        match wave.filter(blameless) {
            Some(wave) => format!(
                "{cause} in {}, lane not known{advice}",
                self.wave_name(wave)
            ),
            None => format!("{cause}{}{advice}", self.whereabouts(thread)),
        }
    }
}
