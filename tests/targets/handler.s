// A trap handler for gfx1250, for which no runtime at hand has one. It keeps the contract of
// ROCr's: the causes go to the queue's doorbell, the trap id to ttmp11[31:28], the program's halt
// bit to ttmp6[29], and the wave halts where it is, with ttmp6[30] set.
//
// On entry ttmp[0:1] holds the pc, with the trap id on top, and ttmp12 holds STATE_PRIV.

.set ABORT, 1 << 10
.set TRAP, 1 << 11
.set MATH_ERROR, 1 << 12
.set ILLEGAL_INSTRUCTION, 1 << 13
.set MEMORY_VIOLATION, 1 << 14
.set APERTURE_VIOLATION, 1 << 15

// Makes `cause` the one to report, if `flags` has a bit of `mask`.
.macro cause_if flags, mask, cause
  s_and_b32 ttmp13, \flags, \mask
  s_cselect_b32 ttmp3, \cause, ttmp3
.endm

  s_and_b32 ttmp2, ttmp1, 0xf0000000
  s_cselect_b32 ttmp3, 4, 0
  s_add_co_u32 ttmp0, ttmp0, ttmp3
  s_add_co_ci_u32 ttmp1, ttmp1, 0
  s_and_b32 ttmp1, ttmp1, 0x01ffffff
  s_and_b32 ttmp11, ttmp11, 0x0fffffff
  s_or_b32 ttmp11, ttmp11, ttmp2

  s_mov_b32 ttmp3, TRAP
  s_cmp_eq_u32 ttmp2, 2 << 28
  s_cselect_b32 ttmp3, ABORT, ttmp3
  s_getreg_b32 ttmp2, hwreg(HW_REG_WAVE_EXCP_FLAG_USER, 0, 7)
  s_getreg_b32 ttmp13, hwreg(HW_REG_WAVE_TRAP_CTRL)
  cause_if ttmp2, ttmp13, MATH_ERROR
  s_getreg_b32 ttmp2, hwreg(HW_REG_WAVE_EXCP_FLAG_PRIV)
  cause_if ttmp2, 0x40, ILLEGAL_INSTRUCTION
  cause_if ttmp2, 0x10, APERTURE_VIOLATION
  cause_if ttmp2, 0x1000, MEMORY_VIOLATION

  s_sendmsg_rtn_b32 ttmp2, sendmsg(MSG_RTN_GET_DOORBELL)
  s_wait_kmcnt 0
  s_and_b32 ttmp2, ttmp2, 0x3ff
  s_mov_b32 ttmp13, m0
  s_or_b32 m0, ttmp2, ttmp3
  s_sendmsg sendmsg(MSG_INTERRUPT)
  s_mov_b32 m0, ttmp13

  s_bitset0_b32 ttmp6, 29
  s_and_b32 ttmp2, ttmp12, 1 << 14
  s_lshl_b32 ttmp2, ttmp2, 29 - 14
  s_or_b32 ttmp6, ttmp6, ttmp2
  s_bitset1_b32 ttmp6, 30

  // A wave that no debugger has seen yet has no id.
  s_bitcmp1_b32 ttmp8, 31
  s_cselect_b64 ttmp[4:5], ttmp[4:5], 0
  s_bitset1_b32 ttmp8, 31

  // Only the bits from SCC to HALT go back: other waves set the flags of barriers.
  s_bitset1_b32 ttmp12, 14
  s_lshr_b32 ttmp12, ttmp12, 9
  s_setreg_b32 hwreg(HW_REG_WAVE_STATE_PRIV, 9, 6), ttmp12
  s_rfe_i64 ttmp[0:1]
