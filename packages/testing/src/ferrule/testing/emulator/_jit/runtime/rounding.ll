; Conversions to narrow floats in integer arithmetic, so that they are the same on every host.

; The bits of %x in a format with %digits fraction bits and %range exponent bits.
; %mode is 0 for nearest even, 1 toward zero, 2 down and 3 up.
define i64 @ferrule.narrow(double %x, i64 %digits, i64 %range, i64 %mode) {
  %bits = bitcast double %x to i64
  %negative = icmp slt i64 %bits, 0
  %magnitude = and i64 %bits, 9223372036854775807
  %exponent = lshr i64 %magnitude, 52
  %fraction = and i64 %bits, 4503599627370495
  %is_normal = icmp ne i64 %exponent, 0
  %hidden = select i1 %is_normal, i64 4503599627370496, i64 0
  %significand = or i64 %fraction, %hidden

  %exponents = shl i64 1, %range
  %half_range = lshr i64 %exponents, 1
  %rebased = add i64 %exponent, %half_range
  ; One less than the new exponent field, since adding the significand carries the hidden bit in.
  %scale = sub i64 %rebased, 1025
  %tiny = icmp slt i64 %scale, 0
  %lost = select i1 %tiny, i64 %scale, i64 0
  %kept_scale = sub i64 %scale, %lost
  %usual_shift = sub i64 52, %digits
  %full_shift = sub i64 %usual_shift, %lost
  %vanishes = icmp ugt i64 %full_shift, 60
  %shift = select i1 %vanishes, i64 60, i64 %full_shift

  %unit = shl i64 1, %shift
  %almost_unit = sub i64 %unit, 1
  %almost_half = lshr i64 %almost_unit, 1
  %truncated = lshr i64 %significand, %shift
  %odd = and i64 %truncated, 1
  %to_even = add i64 %almost_half, %odd
  %nearest = icmp eq i64 %mode, 0
  %outward_mode = select i1 %negative, i64 2, i64 3
  %outward = icmp eq i64 %mode, %outward_mode
  %directed = select i1 %outward, i64 %almost_unit, i64 0
  %nudge = select i1 %nearest, i64 %to_even, i64 %directed
  %nudged = add i64 %significand, %nudge
  %rounded = lshr i64 %nudged, %shift
  %placed = shl i64 %kept_scale, %digits
  %finite = add i64 %placed, %rounded

  %top = sub i64 %exponents, 1
  %infinity = shl i64 %top, %digits
  %largest = sub i64 %infinity, 1
  %is_infinite = icmp eq i64 %exponent, 2047
  %away = or i1 %nearest, %outward
  %overflows = or i1 %away, %is_infinite
  %limit = select i1 %overflows, i64 %infinity, i64 %largest
  %too_big = icmp ugt i64 %finite, %limit
  %unsigned = select i1 %too_big, i64 %limit, i64 %finite
  %sign_bit = shl i64 %exponents, %digits
  %sign = select i1 %negative, i64 %sign_bit, i64 0
  %number = or i64 %sign, %unsigned
  %is_nan = fcmp uno double %x, %x
  %nan = sub i64 %sign_bit, 1
  %result = select i1 %is_nan, i64 %nan, i64 %number
  ret i64 %result
}

; LLVM calls these where the processor has no instruction, and Python's process need not have them.

define half @__truncdfhf2(double %x) {
  %bits = call i64 @ferrule.narrow(double %x, i64 10, i64 5, i64 0)
  %short = trunc i64 %bits to i16
  %result = bitcast i16 %short to half
  ret half %result
}

define half @__truncsfhf2(float %x) {
  %wide = fpext float %x to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}

define float @__extendhfsf2(half %x) {
  %short = bitcast half %x to i16
  %bits = sext i16 %short to i32
  %moved = shl i32 %bits, 13
  ; The sign, five exponent bits and the fraction.
  %placed = and i32 %moved, -1879056384
  %small = bitcast i32 %placed to float
  %finite = fmul float %small, 0x46F0000000000000
  %exponent = and i32 %bits, 31744
  %is_special = icmp eq i32 %exponent, 31744
  %filled = or i32 %placed, 2139095040
  %special = bitcast i32 %filled to float
  %result = select i1 %is_special, float %special, float %finite
  ret float %result
}
