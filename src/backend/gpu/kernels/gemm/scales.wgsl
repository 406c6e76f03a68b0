// What packing leaves for each chunk of each row of A or column of B, in one word: a power of two that
// undoes its scaling when applied twice, and in the last bits how well two halves hold its values.

// The scaled amax is at least 2¹³, and so far below 2¹⁶ that rounding cannot overflow.
const AMAX_EXPONENT = 14;
// The low half of a split value is scaled by this, so that it is about as large as the high half.
const LOW_SCALE = 0x1p11f;

const ALL_ZEROS = 0u;
const ALL_EXACT = 1u;
// Some value is so far below the amax that f16's smallest step cuts off its last bits.
const SOME_UNDERFLOW = 2u;
const STATUS_BITS = 3u;
