//! What instructions do to registers, for prologue analysis.
