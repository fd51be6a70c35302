import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

// The agent mostly waits for the disk and for programs, so it trades the speed of its own code for memory.
const FLAGS = ["--semi-space-growth-factor=1", "--no-turbofan", "--no-maglev", "--expose-gc"];
// Compiling the same code again after each collection would cost a fifth of an apply, to save 2 MB.
const KEEP_CODE = ["--no-flush-bytecode", "--no-flush-baseline-code"];
// The HTTP client's parser is WebAssembly, and optimising it would cost 10 MB.
const WASM_FLAGS = ["--liftoff-only", "--no-wasm-tier-up", "--no-wasm-dynamic-tiering"];
const LOOK_EVERY_MS = 3000;
const QUIET_BYTES = 64 * 1024;
const WORTH_COLLECTING_BYTES = 1024 * 1024;

/** For a process that stays resident. V8 collects only as it allocates, so an idle one would keep its last garbage. */
export function keepHeapSmall(): void {
  for (const flag of [...FLAGS, ...KEEP_CODE, ...WASM_FLAGS]) setFlagsFromString(flag);
  const collect = runInNewContext("globalThis.gc") as (() => void) | undefined;
  let last = 0;
  let collected = 0;
  setInterval(() => {
    const now = bytesInUse();
    if (Math.abs(now - last) < QUIET_BYTES && Math.abs(now - collected) > WORTH_COLLECTING_BYTES) {
      collect?.();
      collected = bytesInUse();
    }
    last = bytesInUse();
  }, LOOK_EVERY_MS).unref();
}

function bytesInUse(): number {
  const { used_heap_size: heap, external_memory: buffers } = getHeapStatistics();
  return heap + buffers;
}
